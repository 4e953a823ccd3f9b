"""A whole installation on loopback: the simulator, its stores, and one replica or two."""

import asyncio
import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import httpx
import msgspec
import psutil

from gateway.installation import open_installation
from ledger.journal.folder import backlog_bytes, journal_folders, writer_is_alive
from loadtests.bodies import MODEL
from loadtests.errors import LoadTestError
from loadtests.gateway_process import GatewayProcess, fleet_variables
from loadtests.server import PATIENCE_SECONDS, wait_for
from loadtests.simulator_process import start_simulator
from loadtests.stores import Postgres, Redis

MODES = ("embedded", "fleet")
# Whole micro-dollars a token, so that a tally is priced with no rounding and no gateway code.
INPUT_MICROUSD_PER_TOKEN = 1
OUTPUT_MICROUSD_PER_TOKEN = 4
LOST_AFTER_SECONDS = 5


def together(function, items):
    items = list(items)
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(function, items))


@contextlib.contextmanager
def frozen(*processes):
    """Stopped, a process keeps its sockets and locks, and answers nothing."""
    try:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()


def price_microusd(input_tokens, output_tokens):
    """At the prices that `Deployment.set_price` gives a model."""
    return input_tokens * INPUT_MICROUSD_PER_TOKEN + output_tokens * OUTPUT_MICROUSD_PER_TOKEN


class Replica(GatewayProcess):
    """A gateway whose processes can be found, and killed."""

    def __init__(self, folder, upstream_url, variables):
        folder.mkdir(parents=True, exist_ok=True)
        defaults = {
            "DHARMA_LOST_AFTER_SECONDS": str(LOST_AFTER_SECONDS),
            # A killed supervisor cannot remove its temporary folder.
            "TMPDIR": str(folder),
        }
        super().__init__(folder, upstream_url, defaults | variables)
        self.data_dir, self.journal_dir = self.settings.data_dir, self.settings.journal_dir

    def serving(self):
        return self.all_serving()[0]

    def all_serving(self):
        return wait_for(lambda: list(self._children_with(".segment", "w")), "a serving process")

    def background(self):
        return wait_for(lambda: list(self._children_with("drain.lock", "r+")), "a drain")[0]

    def processes_by_name(self):
        """With one serving process. Learning is the child that neither serves nor drains."""
        supervisor, serving, background = (
            self.server.processes()[0],
            self.serving(),
            self.background(),
        )
        [learning] = set(supervisor.children()) - {serving, background}
        return {
            "supervisor": supervisor,
            "serving": serving,
            "background": background,
            "learning": learning,
        }

    def kill(self):
        """SIGKILL for the supervisor and its children at once."""
        self.server.kill()
        wait_for(self._has_no_writer, "the killed processes to go")

    def is_drained(self):
        try:
            alive = [writer_is_alive(folder) for folder in journal_folders(self.journal_dir)]
        except FileNotFoundError:
            return False
        return bool(alive) and all(alive) and not backlog_bytes(self.journal_dir)

    def _has_no_writer(self):
        return not any(map(writer_is_alive, journal_folders(self.journal_dir)))

    def _children_with(self, suffix, mode):
        """Those that have such a file open."""
        for child in self.server.processes()[1:]:
            with contextlib.suppress(psutil.NoSuchProcess):
                if any(f.path.endswith(suffix) and f.mode == mode for f in child.open_files()):
                    yield child


class Tenant(msgspec.Struct, frozen=True):
    """Tenants that run side by side call different models, since the tally is by model."""

    id: str
    endpoint_id: str
    key_id: str
    key: str
    admin_token: str
    model: str

    def path(self, scope="organization"):
        below = {"endpoint": f"/endpoints/{self.endpoint_id}", "key": f"/keys/{self.key_id}"}
        return f"/orgs/{self.id}{below.get(scope, '')}"


class Deployment:
    def __init__(self, simulator, replicas, operator_token, postgres, redis):
        self.google = simulator.control
        self.replicas = replicas
        self.postgres = postgres
        self.redis = redis
        self.operator_token = operator_token
        self._names = itertools.count(1)
        self._admin = httpx.Client(
            base_url=f"{replicas[0].url}/api/v1",
            headers={"authorization": f"Bearer {operator_token}"},
            timeout=PATIENCE_SECONDS,
            trust_env=False,
        )

    def close(self):
        self._admin.close()

    def api(self, method, path, body=None, idempotency_key=None, **query):
        """Call the first replica's admin API as the operator."""
        headers = {"idempotency-key": idempotency_key} if idempotency_key else {}
        response = self._admin.request(method, path, json=body, params=query, headers=headers)
        if response.is_error:
            raise LoadTestError(f"{method} {path} got {response.status_code}: {response.text}")
        return response.json() if response.content else None

    def command(self, *arguments):
        return self.replicas[0].json_command(*arguments)

    def read(self, query):
        """The first column of a query, straight from the database."""

        async def read():
            async with open_installation(self.replicas[0].settings) as installation:
                return await installation.database.read(lambda tx: tx.scalars(query).all())

        return asyncio.run(read())

    def new_tenant(self, model=MODEL, funding="managed", **more):
        name = f"tenant-{next(self._names)}"
        made = self.api("POST", "/orgs", {"name": name, "funding": funding, **more})
        owner = made["organizationId"]
        [key] = self.api("GET", f"/orgs/{owner}/keys")["items"]
        self.set_price(model, owner)
        secrets = made["gatewayKey"], made["adminToken"]
        return Tenant(owner, made["endpointId"], key["id"], *secrets, model)

    def set_price(self, model, organization_id):
        price = {
            "inputMicrousdPerMtok": INPUT_MICROUSD_PER_TOKEN * 10**6,
            "outputMicrousdPerMtok": OUTPUT_MICROUSD_PER_TOKEN * 10**6,
        }
        override = {"model": model, "price": price, "organizationId": organization_id}
        self.api("POST", "/price-overrides", override)

    def set_cap(self, tenant, microusd, scope="endpoint", period="daily"):
        self.api("PATCH", f"{tenant.path(scope)}/budget", {f"{period}Microusd": microusd})

    def set_limits(self, tenant, **limits):
        self.api("PUT", f"{tenant.path('key')}/limits", limits)

    def enable_learning(self, tenant):
        self.replicas[0].enable_learning("--org", tenant.id)

    def spread_changes(self):
        """Return once every replica serves all the changes made so far.

        A replica that accepts a new key has read the database since that key was made.
        """
        probe = {"name": f"probe-{next(self._names)}", "funding": "byok"}
        headers = {"x-goog-api-key": self.api("POST", "/orgs", probe)["gatewayKey"]}

        def knows_the_key(replica):
            asked = self._admin.get(f"{replica.url}/v1beta/models", headers=headers)
            return asked.status_code != httpx.codes.UNAUTHORIZED

        wait_for(lambda: all(map(knows_the_key, self.replicas)), "a change to spread")

    def receipts(self, tenant):
        found, query = [], {}
        while True:
            page = self.api("GET", f"{tenant.path()}/runs", limit=500, **query)
            found += page["runs"]
            if not page["nextCursor"]:
                return found
            query = {"cursor": page["nextCursor"]}

    def uncertain(self, tenant):
        return self.api("GET", f"{tenant.path()}/uncertain-runs", limit=500)["items"]

    def wait_until_drained(self):
        wait_for(lambda: all(each.is_drained() for each in self.replicas), "empty journals")


@contextlib.contextmanager
def deploy(mode, folder, *, data_dir=None, fsync=True, variables=()):
    """`data_dir` puts the first replica's data somewhere other than under `folder`."""
    with contextlib.ExitStack() as stack:
        simulator = stack.enter_context(start_simulator(folder))
        postgres, redis, variables = None, None, dict(variables)
        if mode == "fleet":
            postgres = stack.enter_context(Postgres(fsync=fsync))
            redis = stack.enter_context(Redis())
            variables |= fleet_variables(postgres.url, redis.url)
        replicas = [
            stack.enter_context(Replica(folder / f"replica-{number}", simulator.url, variables))
            for number in range(2 if mode == "fleet" else 1)
        ]
        if data_dir is not None:
            replicas[0].data_dir.symlink_to(data_dir)
        first = replicas[0].init()
        together(Replica.start, replicas)
        deployment = Deployment(simulator, replicas, first["operatorToken"], postgres, redis)
        yield stack.enter_context(contextlib.closing(deployment))
