"""The API on a loopback socket, with a client for each role."""

import asyncio
import contextlib
import socket
import time
import uuid

import httpx
import msgspec
import pytest
import uvicorn

from gateway.api.app import create_api
from gateway.limits.limiter import LocalLimiter
from ledger.accounts.onboarding import NewTenant
from ledger.clock import now_ms
from ledger.runs.ids import new_run_id
from ledger.runs.run import Attempt, Run, encode_run
from ledger.runs.store import store_runs
from tests.gateway.api.customer import Customer
from tests.gateway.api.studio import Studio
from tests.gateway.api.templates import CONFIG, fill
from wire.usage import Usage


class Api:
    def __init__(self, app, installation, listener, http):
        limiter = LocalLimiter(time.monotonic)
        app.state.update(installation=installation, on_change=self._changed, limiter=limiter)
        self.app = app
        self.address = listener.getsockname()
        self.http = http
        self.changes = 0
        self.on_change = None

    async def _changed(self):
        if self.on_change:
            await self.on_change()
        self.changes += 1

    def client(self, token, prefix=""):
        return Client(self.http, token, "/api/v1" + prefix)


class Client:
    def __init__(self, http, token, prefix):
        self._http, self.token, self.prefix = http, token, prefix

    async def send(self, method, path="", body=None, key=..., **options):
        """`key` is the Idempotency-Key: a new one unless it is given, and None for none."""
        headers = {"authorization": f"Bearer {self.token}"} if self.token else {}
        if key is not None:
            headers["idempotency-key"] = str(uuid.uuid4()) if key is ... else key
        url = path if path.startswith("/api/") else self.prefix + path
        return await self._http.request(method, url, json=body, headers=headers, **options)

    async def ok(self, method, path="", body=None, **options):
        reply = await self.send(method, path, body, **options)
        assert reply.is_success, reply.text
        return reply.json() if reply.content else None

    async def items(self, path, **params):
        return (await self.ok("GET", path, params=params))["items"]

    async def refused(self, status, method, path="", body=None, **options):
        """The error of a reply that must have this status, and the shape of every error."""
        reply = await self.send(method, path, body, **options)
        assert reply.status_code == status, f"{method} {path}: {reply.text}"
        assert reply.headers["cache-control"] == "no-store"
        error = reply.json()["error"]
        assert reply.json() == {"ok": False, "error": error}
        assert error.keys() == {"code", "message", "correlationId"}
        return error


class _Server(uvicorn.Server):
    def capture_signals(self):
        return contextlib.nullcontext()


@pytest.fixture(scope="session")
def shared_app():
    """Its routes are slow to build, and all that a test changes is in its state."""
    return create_api(None, None)


@pytest.fixture
async def api(shared_app, installation):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = "http://{}:{}".format(*listener.getsockname())
        # Plain HTTP has no use for the CA bundle, which is slow to load.
        http = httpx.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=30)
        api = Api(shared_app, installation, listener, http)
        server = _Server(uvicorn.Config(api.app, lifespan="off", ws="none", log_config=None))
        serving = asyncio.create_task(server.serve([listener]))
        async with http:
            yield api
        server.should_exit = True
        await serving


@pytest.fixture
def root(api, first):
    """The operator's client."""
    return api.client(first.operator_token)


@pytest.fixture
def admin(api, first):
    """The first organization's admin, with paths that start inside it."""
    return api.client(first.admin_token, f"/orgs/{first.organization_id}")


@pytest.fixture
def store_run(database, first):
    """Puts a run in the ledger: one that cost 120 micro-USD, or one that may have cost 900."""

    async def store_run(*, uncertain=False, tenant=first, funding="managed", model="gemini-x"):
        at_ms = now_ms()
        attempt = Attempt(at_ms, "credential", "developer", "v1beta", 900, False)
        run = Run(
            *(new_run_id(tenant.organization_id, at_ms), tenant.organization_id),
            *(tenant.endpoint_id, "key", "generation", funding, "generateContent", model),
            *("developer", "v1beta", at_ms, "1.0", [attempt]),
        )
        if uncertain:
            run.uncertain_microusd = 900
        else:
            attempt.outcome, attempt.http_status = "answered", 200
            run.status, run.cost_basis, run.settled_microusd = "completed", "exact", 120
            run.usage = Usage(input_tokens=10, output_tokens=5)
        await database.write(store_runs, [(run, encode_run(run))])
        return run.id

    return store_run


@pytest.fixture
def furnish(root, store_run):
    """Makes an organization with one of everything, and gives its ids by their names in paths."""

    async def furnish(name):
        made = await root.ok("POST", "/orgs", {"name": name, "funding": "byok"})
        tenant = msgspec.convert(made, NewTenant)
        org = f"/orgs/{tenant.organization_id}"

        async def add(path, **body):
            return (await root.ok("POST", path, body))["id"]

        price = {"inputMicrousdPerMtok": 1, "outputMicrousdPerMtok": 2}
        binding_id = (await root.items(f"{org}/bindings"))[0]["id"]
        await root.ok("POST", f"{org}/endpoints/{tenant.endpoint_id}/skills", {"text": "Be kind."})
        await root.ok("POST", f"{org}/resources", {"name": f"files/{name}"})
        await root.ok("PATCH", f"{org}/budget", {"dailyMicrousd": 5000})
        await root.ok("PATCH", org, {"learningGranted": True})
        fabric = f"{org}/agent-fabric"
        spare_id = await add(f"{org}/endpoints", name="spare", bindingId=binding_id)
        learning = {
            "contractId": await add(f"{fabric}/evaluation-contracts/starter"),
            "evidencePolicyId": await add(f"{fabric}/evidence-policies"),
            "consentId": await add(f"{fabric}/evidence-policies"),
            "spareEndpointId": spare_id,
            "agentId": await add(
                f"{fabric}/managed-agents", name="a", endpointId=spare_id, dedicatedEndpoint=True
            ),
        }
        config = fill(
            CONFIG, learning | {"endpointId": tenant.endpoint_id, "bindingId": binding_id}
        )
        policy = await root.ok("POST", f"{fabric}/learning-policies", {"config": config})
        skill = f"{fabric}/learning-policies/{policy['policyId']}/skill"
        return tenant, learning | {
            "policyId": policy["policyId"],
            "pinId": (await root.ok("POST", skill, {"requestId": "pinned"}))["pinId"],
            "orgId": tenant.organization_id,
            "endpointId": tenant.endpoint_id,
            "bindingId": binding_id,
            "credentialId": await add(f"{org}/bindings/{binding_id}/credentials", secret="own-key"),
            "keyId": await add(f"{org}/keys", name="spare", endpointId=tenant.endpoint_id),
            "tokenId": await add(f"{org}/tokens", name="spare", role="admin"),
            "runId": await store_run(tenant=tenant, funding="byok", uncertain=True),
            "managedRunId": await store_run(tenant=tenant, uncertain=True),
            "overrideId": await add(
                "/price-overrides", model=name, price=price, organizationId=tenant.organization_id
            ),
            "pool": name,
            "poolCredentialId": await add(f"/pools/{name}/credentials", secret="pooled-key"),
            "operatorTokenId": await add("/operator-tokens", name="spare"),
        }

    return furnish


@pytest.fixture
async def studio(api, root, furnish):
    return Studio(api, root, *await furnish("studio"))


@pytest.fixture
async def customer(studio, installation):
    return Customer(studio, await studio.developer("learning:ingest", "evals:read"), installation)
