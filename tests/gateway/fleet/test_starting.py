"""Starting a fleet: replicas, workers, keys, and an installation that has moved."""

import asyncio
import contextlib
import json

import pytest

from gateway.installation import open_installation, set_up
from gateway.settings import load_settings
from ledger.accounts.vault import MasterKeys
from ledger.journal.folder import journal_folders
from ledger.replies.store import Claim, make_claim, read_claim
from loadtests.bodies import MODEL
from loadtests.drills.calls import send
from loadtests.drills.deployment import Replica, Tenant, fleet_variables, frozen, together
from loadtests.errors import LoadTestError
from loadtests.gateway_process import PROGRAM
from loadtests.server import Server
from tests.gateway.harness import eventually


@pytest.fixture
def empty_url(fleet):
    url = fleet.postgres.create_database()
    yield url
    fleet.postgres.drop_database(url)


@pytest.fixture
def new_replica(fleet, tmp_path):
    with contextlib.ExitStack() as stack:

        def make(name, variables):
            replica = stack.enter_context(
                Replica(tmp_path / name, fleet.google.base_url, variables)
            )
            stack.callback(lambda: replica.server and replica.server.kill())
            return replica

        yield make


def variables_of(fleet):
    names = fleet_variables("", "")
    return {name: fleet.replicas[0].variables[name] for name in names}


def first_tenant(first):
    ids = first["organizationId"], first["endpointId"], ""
    return Tenant(*ids, first["gatewayKey"], first["adminToken"], MODEL)


def test_replicas_that_start_together_on_an_empty_database_serve_once_it_is_set_up(
    fleet, empty_url, new_replica
):
    variables = fleet_variables(empty_url, fleet.redis.url)
    replicas = [new_replica(name, variables) for name in "ab"]

    def set_up_once_all_wait():
        for each in replicas:
            eventually(lambda e=each: e.server and "Waiting" in e.server.log_path.read_text(), 60)
        return replicas[0].init()

    *_, first = together(lambda step: step(), [*(r.start for r in replicas), set_up_once_all_wait])

    assert all(send(replica, first_tenant(first)).answered for replica in replicas)


def test_a_wrong_master_key_stops_start_up(fleet, new_replica):
    replica = new_replica("a", variables_of(fleet) | {"DHARMA_MASTER_KEY": MasterKeys.generate()})

    with pytest.raises(LoadTestError, match=r"(?s)exited with status 1.*master key") as failure:
        replica.start()

    assert "Traceback" not in failure.value.message


def test_two_workers_share_a_rate_limit_and_a_cap(fleet, new_replica):
    limited, capped = fleet.new_tenant(), fleet.new_tenant()
    fleet.set_limits(limited, requestsPerMinute=5)
    fleet.set_cap(capped, 5000)
    replica = new_replica("a", variables_of(fleet))
    replica.start("--workers", "2")
    eventually(lambda: len(journal_folders(replica.journal_dir)) == 2)

    def from_each_worker(tenant):
        # Only a worker that is running can take a connection.
        calls = []
        for worker in replica.all_serving():
            with frozen(worker):
                calls += [send(replica, tenant) for _ in range(3)]
        return calls

    assert [call.status for call in from_each_worker(limited)] == [200] * 5 + [429]
    paid = together(lambda _: send(replica, capped), range(20))
    assert 3000 < sum(int(call.headers.get("x-dharma-cost-microusd", 0)) for call in paid) <= 5000


async def test_a_worker_alone_does_the_upkeep(fleet, empty_url, new_replica, tmp_path):
    host = new_replica("a", fleet_variables(empty_url, fleet.redis.url))
    settings = load_settings(host.variables)
    await set_up(settings)
    expired = Claim("endpoint", b"key", b"request", "run", None, expires_at_ms=1, sealed=b"reply")
    async with open_installation(settings) as installation:
        assert await installation.database.write(make_claim, expired, 0) == expired

        with Server("worker", [PROGRAM, "worker"], tmp_path, host.variables) as worker:
            async with asyncio.timeout(30):
                while await installation.database.read(read_claim, "endpoint", b"key"):
                    await asyncio.sleep(0.05)
            assert not worker.processes()[0].children()
            assert worker.stop() == 0


def test_a_moved_installation_serves_with_its_keys_replies_and_spending(
    fleet, empty_url, new_replica
):
    embedded, keyed = new_replica("a", {}), {"idempotency-key": "before-the-move"}
    tenant = first_tenant(embedded.init())
    embedded.command("budget", "set", "--daily-usd", "1")
    embedded.start()
    before = send(embedded, tenant, headers=keyed)
    embedded.kill()

    moved = json.loads(
        embedded.command("database", "move-to-postgres", "--to", empty_url, "--json")
    )
    replica = new_replica("b", moved["variables"] | {"DHARMA_DATABASE_URL": empty_url})
    replica.start()

    assert send(replica, tenant, headers=keyed).run_id == before.run_id
    assert send(replica, tenant).answered
    eventually(replica.is_drained)
    [budget] = json.loads(replica.command("budget", "list", "--json"))
    assert budget["settledMicrousd"] == 2 * int(before.headers["x-dharma-cost-microusd"])
