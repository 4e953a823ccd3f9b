"""Real `worker` processes on PostgreSQL, checked against the simulator's own tally."""

import asyncio

import pytest
from sqlalchemy import select

from gateway.simulator.control import Answer, Fault
from gateway.simulator.offline import generate_content
from learning.calls.tables import holds, jobs
from learning.evaluations.sidecar.receipts import list_events
from learning.policies.enrolment import enable_learning
from learning.policies.status import read_policy
from ledger.clock import now_ms
from ledger.runs.charges import Decision
from ledger.runs.receipts import list_receipts
from ledger.runs.reconciliation import Selection, reconcile_all
from ledger.runs.verification import verify_ledger
from loadtests.gateway_process import PROGRAM
from loadtests.server import Server
from loadtests.simulator_process import PROVIDER_KEY
from tests.desk import request_of, take_tickets
from tests.gateway.harness import MODEL, OPERATOR
from tests.learning.archive import Archive
from tests.learning.evaluations.bureau import SCORED, Bureau, event_with

SUBCALLS = 7


@pytest.fixture
def database_url(postgres_url):
    return postgres_url


@pytest.fixture
def variables(settings, google, tmp_path):
    return {
        "DHARMA_DATA_DIR": str(tmp_path / "elsewhere"),
        "DHARMA_DATABASE_URL": settings.database_url,
        "DHARMA_MASTER_KEY": settings.master_key,
        "DHARMA_SIGNING_KEY": settings.signing_key,
        "DHARMA_GEMINI_URL": google.base_url,
        "DHARMA_TOKEN_URL": google.token_url,
        "GEMINI_API_KEY": PROVIDER_KEY,
    }


async def until(condition):
    async with asyncio.timeout(60):
        while not await condition():
            await asyncio.sleep(0.05)


async def test_a_worker_killed_in_a_call_is_succeeded_and_nothing_is_paid_for_twice(
    installation, first, google, tmp_path, variables
):
    database, owner = installation.database, first.organization_id
    await database.write(enable_learning, OPERATOR, owner, first.endpoint_id, 10**7, 10**7)
    archive = await Archive.open(installation, first)
    requests = map(request_of, take_tickets(100, "plain"))
    await archive.take(
        *(archive.call(r, lane="learning", reply=generate_content(r, MODEL)) for r in requests)
    )

    async def status():
        return await database.read(read_policy, OPERATOR, owner, archive.policy.id, now_ms())

    async def only_one_hangs():
        return google.tally().received == SUBCALLS and len(await archive.rows(select(holds))) == 1

    async def is_blocked():
        return (await status()).blockers[0].code == "uncertain_call"

    async def is_asked_again():
        return google.tally().received > SUBCALLS

    google.script(Fault("hang"))
    with Server("doomed", [PROGRAM, "worker"], tmp_path, variables) as worker:
        await until(only_one_hangs)
        assert (await status()).costs.daily.outstanding_microusd > 0
        worker.kill()
    # Its lease runs out.
    await database.write(lambda tx: tx.execute(jobs.update().values(due_at_ms=0)))

    with Server("successor", [PROGRAM, "worker"], tmp_path, variables) as worker:
        await until(is_blocked)
        assert google.tally().received == SUBCALLS
        google.script(Answer(delay_seconds=0.5))
        decision = Decision("release", "Not on the invoice.")
        await reconcile_all(database, OPERATOR, owner, Selection(), decision, now_ms())
        await until(is_asked_again)
        # A worker that is asked to stop waits for the answer.
        assert worker.stop() == 0
    assert (await status()).review.reviewed_requests == 100

    receipts = (await database.read(list_receipts, OPERATOR, owner, 500)).runs
    paid, tally = [each for each in receipts if each.category == "evaluation"], google.tally()
    assert len(paid) == tally.received == SUBCALLS + 1
    assert sum(each.usage.input_tokens for each in paid if each.usage) == tally.tokens[MODEL].prompt
    (lost,) = [each.run_id for each in paid if each.status == "interrupted"]
    assert [each.repeats_run_id for each in paid if each.repeats_run_id] == [lost]
    assert (await database.read(verify_ledger, OPERATOR)).ok


async def test_scoring_outlives_a_killed_worker_with_no_second_call_or_charge(
    installation, first, google, tmp_path, variables
):
    bureau = Bureau(installation, first)
    bodies = [event_with(**SCORED) for _ in range(4)]

    async def events():
        return (await bureau.open(list_events, 10, None)).items

    async def are_pending(count):
        return [each.status for each in await events()].count("pending") == count

    async def only_one_hangs():
        return google.tally().received == 3 and await are_pending(1)

    for body in bodies[:3]:
        await bureau.submit(body)
    google.script(Fault("hang"))
    with Server("doomed", [PROGRAM, "worker"], tmp_path, variables) as worker:
        await until(only_one_hangs)
        worker.kill()
    # The sender's outbox delivers them all again, and the lease runs out.
    for body in bodies:
        await bureau.submit(body)
    await bureau.database.write(lambda tx: tx.execute(jobs.update().values(due_at_ms=0)))

    with Server("successor", [PROGRAM, "worker"], tmp_path, variables):
        await until(lambda: are_pending(0))

    ended = await events()
    assert google.tally().received == len(ended) == 4
    (lost,) = [each for each in ended if each.failure]
    assert (lost.failure.code, lost.billing.charged_credits) == ("scoring_interrupted", 0)
    charges = [each.billing.charged_microusd for each in ended if each is not lost]
    assert min(charges) > 0
    assert sum((await bureau.settled()).values()) == sum(charges)
