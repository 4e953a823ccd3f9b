"""A real `dharma-gateway serve`, and organizations on it that share nothing with each other."""

import asyncio
import functools
import json
import secrets
import time

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from prometheus_client.parser import text_string_to_metric_families

from gateway.installation import open_installation, set_up
from learning.policies.enrolment import enable_learning
from ledger.accounts.actors import Actor
from loadtests.gateway_process import GatewayProcess
from tests.databases import prepare_data_folder, run_apart

MODEL = "gemini-3.8-flash"
PROMPT = {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]}
OPERATOR = Actor("test", "operator")
# A micro-dollar for an input token, ten for an output token and a tenth for a cached one.
PRICE = {
    "inputMicrousdPerMtok": 1_000_000,
    "cachedMicrousdPerMtok": 100_000,
    "outputMicrousdPerMtok": 10_000_000,
}
CREDENTIAL_KINDS = ("developer_key", "vertex_express_key", "vertex_service_account")


def eventually(condition, seconds=10):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"It did not happen within {seconds} s."
        time.sleep(0.02)
    return value


async def until(condition, seconds=30):
    """`eventually`, for a condition that is awaited."""
    async with asyncio.timeout(seconds):
        while not (value := await condition()):
            await asyncio.sleep(0.02)
    return value


def reason_of(reply):
    """The reason in one of the gateway's own errors."""
    return reply.json()["error"]["details"][0]["reason"]


class Gateway(GatewayProcess):
    """An installation whose every upstream address is the simulator's. An empty variable is unset.

    With `first`, the ids and tokens of a database that is set up already, it is another replica.
    """

    def __init__(self, folder, google, variables=None, first=None):
        folder.mkdir(exist_ok=True)
        super().__init__(folder, google.base_url, variables)
        self.google = google
        if first is None:
            prepare_data_folder(self.settings)
        self.first = first or run_apart(set_up(self.settings))
        self.admin_url = self.url
        self.http = self._client
        self.http.timeout = 30

    def api(self, method, path, body=None):
        """Call the admin API as the operator, and return the JSON of its success."""
        headers = {"authorization": f"Bearer {self.first.operator_token}"}
        url = f"{self.admin_url}/api/v1{path}"
        reply = self.http.request(method, url, json=body, headers=headers)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    def new_tenant(self, kind="developer_key", *, funding="managed", sharing=None):
        """An organization with a credential of its own, or none, or that of tenant `sharing`."""
        name = f"t{secrets.token_hex(6)}"
        pool = (sharing.pool if sharing else name) if funding == "managed" else None
        made = self.api("POST", "/orgs", {"name": name, "funding": funding, "pool": pool})
        tenant = Tenant(self, made, pool)
        if sharing:
            tenant.google_key = sharing.google_key
        elif kind:
            tenant.google_key = tenant.add_credential(kind)
        return tenant

    def transact(self, function, *arguments):
        """Run `function(tx, *arguments)` on the database, behind the running gateway's back."""

        async def write():
            async with open_installation(self.settings) as installation:
                return await installation.database.write(function, *arguments)

        return run_apart(write())

    def metric(self, name, **labels):
        """The sum of the samples that have this name and these labels."""
        text = self.http.get(f"{self.admin_url}/metrics").raise_for_status().text
        return sum(
            sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def log_lines(self):
        lines = self.server.log_path.read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line[0] == "{" and line[-1] == "\n"]


class Tenant:
    def __init__(self, gateway, made, pool):
        self.gateway = gateway
        self.pool = pool
        self.id = made["organizationId"]
        self.endpoint_id = made["endpointId"]
        self.key = made["gatewayKey"]
        self.admin_token = made["adminToken"]
        # What the simulator knows its first credential by: an API key, or an account's email.
        self.google_key = None

    def api(self, method, path="", body=None):
        """Call the admin API as the operator, under this organization's path."""
        return self.gateway.api(method, f"/orgs/{self.id}{path}", body)

    def add_credential(self, kind="developer_key", **fields):
        name = secrets.token_hex(8)
        if kind == "vertex_service_account":
            secret = service_account(f"project-{name}")
            known_as = secret["client_email"]
        else:
            secret = known_as = fields.pop("secret", f"google-key-{name}")
        body = {"secret": secret, "kind": kind, **fields}
        if self.pool:
            self.gateway.api("POST", f"/pools/{self.pool}/credentials", body)
        else:
            binding_id = self.api("GET", f"/endpoints/{self.endpoint_id}")["bindingId"]
            self.api("POST", f"/bindings/{binding_id}/credentials", body)
        return known_as

    def script(self, *steps):
        """Tell the simulator how to answer the coming calls on the first credential."""
        self.gateway.google.script(*steps, key=self.google_key)

    def request(
        self,
        operation="generateContent",
        body=PROMPT,
        *,
        model=MODEL,
        prefix="/v1beta",
        headers=None,
    ):
        """`operation` may carry a query. `body` is JSON, or bytes or chunks to send as they are."""
        return self.gateway.http.build_request(
            "POST",
            f"{prefix}/models/{model}:{operation}",
            headers={"x-goog-api-key": self.key, **(headers or {})},
            **{"json" if isinstance(body, dict) else "content": body},
        )

    def call(self, *arguments, stream=False, **options):
        """Send `request(...)`. With `stream`, the caller reads the reply and closes it."""
        return self.gateway.http.send(self.request(*arguments, **options), stream=stream)

    def get(self, path):
        return self.gateway.http.get(path, headers={"x-goog-api-key": self.key})

    def publish_skill(self, text):
        return self.api("POST", f"/endpoints/{self.endpoint_id}/skills", {"text": text})

    def set_price(self, model=MODEL, price=PRICE):
        override = {"model": model, "price": price, "organizationId": self.id}
        self.gateway.api("POST", "/price-overrides", override)

    def set_cap(self, microusd):
        self.api("PATCH", "/budget", {"dailyMicrousd": microusd})

    def enrol(self, cap_microusd=0):
        """Consent to keep content. It is in force when this returns. With a cap, learning runs."""
        self.api("PATCH", body={"learningGranted": True})
        caps = cap_microusd, cap_microusd
        self.gateway.transact(enable_learning, OPERATOR, self.id, self.endpoint_id, *caps)
        self.catch_up()

    def catch_up(self):
        """A process that makes a change reloads at once, and so sees all earlier changes too."""
        self.api("PATCH", body={})

    def receipt(self, run):
        """The receipt for a reply or a run id, once it has left the journal."""
        run_id = run.headers["x-dharma-run-id"] if isinstance(run, httpx.Response) else run

        def if_drained():
            receipt = self.api("GET", f"/runs/{run_id}")
            return None if receipt["status"] == "pending" else receipt

        return eventually(if_drained)

    def receipts(self):
        """Those that have been drained so far, newest first."""
        return self.api("GET", "/runs?limit=500")["runs"]


def service_account(project):
    return {
        "type": "service_account",
        "project_id": project,
        "client_email": f"caller@{project}.iam.gserviceaccount.com",
        "private_key": _private_key_pem(),
    }


@functools.cache
def _private_key_pem():
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption()).decode()
