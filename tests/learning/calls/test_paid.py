import asyncio

import pytest
from sqlalchemy import select

from learning.calls.leases import LEASE_MS, LeaseLostError, claim, wake
from learning.calls.limits import Limit, Payer, earmark
from learning.calls.model import (
    BudgetEmptyError,
    PausedError,
    ProviderBusyError,
    UncertainCallError,
    WaitingError,
)
from learning.calls.steps import KEPT_MS, expire_steps, forget
from learning.calls.tables import steps
from learning.calls.work import gather
from learning.evidence.members import MissingEvidenceError
from learning.policies.consents import withdraw_consent
from ledger.accounts.tables import organizations
from ledger.clock import DAY_MS
from ledger.runs.charges import Decision
from ledger.runs.receipts import get_receipt
from ledger.runs.reconciliation import reconcile
from ledger.runs.verification import verify_ledger
from tests.learning.archive import embedded
from tests.ledger.books import OPERATOR
from wire.errors import error_body


async def receipt(desk, run_id):
    place = desk.archive.organization_id, run_id, desk.clock()
    return await desk.database.read(get_receipt, OPERATOR, *place)


async def release(desk, error):
    run_id = error.message.split("run ")[1][:36]
    decision = Decision("release", "Not on the invoice.")
    await desk.database.write(reconcile, OPERATOR, None, [run_id], decision, desk.clock())
    return run_id


def hold_back(desk):
    """Make the model wait for the second event, having set the first."""
    arrived, go_on = asyncio.Event(), asyncio.Event()

    async def respond(_):
        arrived.set()
        await go_on.wait()
        return b"late"

    desk.models.respond = respond
    return arrived, go_on


async def test_a_step_is_paid_for_once_and_is_an_ordinary_run(desk):
    members = await desk.archive.fill(1)
    for step, carried in (("plain", ()), ("quoting", members)):
        first, twin = await asyncio.gather(*(desk.ask(step, members=carried) for _ in "ab"))
        again = await desk.ask(step, members=carried, workshop=desk.restarted())
        assert first == twin == again
        assert first.body == b"answer to " + step.encode()
    assert len(desk.models.sent) == 2
    assert b"answer to" not in repr(await desk.archive.rows(select(steps))).encode()
    found = await receipt(desk, first.run_id)
    assert (found.category, found.cost_microusd) == ("evaluation", 100)
    assert (found.key_id, found.evidence_status) == (desk.archive.policy.id, "not_enrolled")
    assert (await desk.database.read(verify_ledger, OPERATOR)).ok

    assert (await desk.ask("plain", body=b"changed")).body == b"answer to changed"


async def test_racing_workers_fill_a_cap_and_never_pass_it(desk):
    desk.models.hold_microusd, desk.models.cost_microusd = 3_000, 1_000
    peak = 0

    async def respond(_):
        nonlocal peak
        now = await desk.exposure()
        peak = max(peak, now.settled_microusd + now.outstanding_microusd)
        return b"{}"

    desk.models.respond = respond
    workshops = [desk.restarted() for _ in range(3)]
    asked = (desk.ask(f"step {n}", workshop=workshops[n % 3]) for n in range(12))
    results = await asyncio.gather(*asked, return_exceptions=True)

    refusals = [each for each in results if isinstance(each, BudgetEmptyError)]
    assert (len(desk.models.sent), len(refusals)) == (8, 4)
    assert peak == 10_000
    assert refusals[0].code == "daily_cap_reached"
    desk.clock.ahead_ms = refusals[0].retry_at_ms - desk.clock()
    await desk.ask("tomorrow")


@embedded
async def test_an_uncertain_call_blocks_its_own_step_until_it_is_reconciled(desk):
    desk.models.respond = lambda call: 504 if call.body == b"b" else b"{}"
    for _ in range(2):
        with pytest.raises(UncertainCallError) as blocked:
            await gather(desk.ask(step) for step in "abc")
    assert sorted(call.body for call in desk.models.sent) == [b"a", b"b", b"c"]
    assert (await desk.exposure()).uncertain_microusd == 1_000
    with pytest.raises(UncertainCallError):
        await desk.ask("b", body=b"reworded")

    run_id = await release(desk, blocked.value)
    desk.models.respond = lambda _: 503
    with pytest.raises(ProviderBusyError):
        await desk.ask("b")
    desk.models.respond = lambda _: b"{}"
    answer = await desk.ask("b", workshop=desk.restarted())
    assert (await receipt(desk, answer.run_id)).repeats_run_id == run_id
    assert (await desk.database.read(verify_ledger, OPERATOR)).ok


@embedded
async def test_an_unbilled_refusal_is_waited_out_unless_the_request_is_at_fault(desk):
    bad_key = 400, error_body(400, "API key not valid.", reason="API_KEY_INVALID")
    no_billing = 400, error_body(400, "Enable billing.", reason="X", status="FAILED_PRECONDITION")
    for count, reply in enumerate([429, 503, 401, 403, 404, bad_key, no_billing], 1):
        desk.models.respond = lambda _, reply=reply: reply
        for step in ("step", "another"):
            with pytest.raises(ProviderBusyError) as busy:
                await desk.ask(step)
        assert len(desk.models.sent) == count
        desk.clock.advance(busy.value.retry_at_ms - desk.clock())

    desk.models.respond = lambda _: 400
    assert await desk.ask("step") == await desk.ask("step")
    assert (await desk.ask("step")).http_status == 400
    now = await desk.exposure()
    assert (now.settled_microusd, now.uncertain_microusd, len(desk.models.sent)) == (0, 0, 8)


@embedded
async def test_a_pause_a_suspension_or_a_withdrawn_consent_stops_paid_work(desk):
    async def code():
        with pytest.raises(PausedError) as paused:
            await desk.ask("step")
        return paused.value.code

    archive = desk.archive
    await archive.change(state="paused")
    assert await code() == "policy_paused"
    consent_id = archive.policy.config.evidence_policy_id
    await desk.database.write(withdraw_consent, OPERATOR, archive.organization_id, consent_id)
    assert await code() == "consent_withdrawn"
    await desk.database.write(lambda tx: tx.execute(organizations.update().values(suspended=True)))
    assert await code() == "organization_suspended"
    assert not desk.models.sent


async def test_an_earmark_is_for_its_own_job_alone(desk):
    await desk.database.write(earmark, desk.payer, "canary", 9_500, desk.clock(), [])
    with pytest.raises(BudgetEmptyError, match=r"\$0.0095 is earmarked"):
        await desk.ask("step", job="review")
    with pytest.raises(BudgetEmptyError):
        await desk.database.write(earmark, desk.payer, "other", 501, desk.clock(), [])
    await desk.ask("step", job="canary")
    assert (await desk.exposure()).earmarked_microusd == 9_400
    await desk.database.write(forget, "canary")
    await desk.ask("step", job="review")


@embedded
async def test_a_lifetime_ceiling_is_shared_and_an_overage_stops_all_who_share_it(desk):
    def study(key_id, carryover_microusd=0):
        ceiling = Limit(
            name="shared ceiling",
            cap_microusd=5_000,
            key_ids=("one", "two"),
            carryover_microusd=carryover_microusd,
            stops_on_overage=True,
        )
        return Payer(*desk.archive.place, key_id, lambda *_: [ceiling])

    await desk.ask("a", payer=study("one"))
    desk.clock.advance(40 * DAY_MS)
    with pytest.raises(BudgetEmptyError, match="carried over") as empty:
        await desk.ask("b", payer=study("two", 3_901))
    assert (empty.value.code, empty.value.retry_at_ms) == ("shared_ceiling_reached", None)
    desk.models.cost_microusd = 1_001
    await desk.ask("b", payer=study("two"))
    with pytest.raises(BudgetEmptyError, match="more than was reserved"):
        await desk.ask("c", payer=study("one"))
    assert (await desk.exposure()).settled_microusd == 0


async def test_answers_go_with_their_job_their_evidence_or_their_age(desk):
    archive = desk.archive
    kept, withdrawn = await archive.fill(2)
    before = (await archive.progress()).kept_bytes
    await desk.ask("step", members=[kept], job="finished")
    assert (await archive.progress()).kept_bytes > before
    await desk.database.write(forget, "finished")
    assert (await archive.progress()).kept_bytes == before

    await desk.ask("asked", members=[kept, withdrawn])
    await archive.withdraw(run_id=withdrawn)
    for step in ("asked", "new"):
        with pytest.raises(MissingEvidenceError):
            await desk.ask(step, members=[kept, withdrawn])
    assert len(desk.models.sent) == 2

    assert await desk.database.write(expire_steps, desk.clock()) == 0
    assert await desk.database.write(expire_steps, desk.clock() + KEPT_MS + 1) == 1


async def test_a_worker_that_lost_its_lease_commits_and_starts_nothing_but_records_its_call(desk):
    async def take_over():
        (lease,) = await desk.database.write(claim, ["kind"], 1, desk.clock())
        return desk.restarted().under(lease)

    await desk.database.write(wake, "kind", "subject", 0)
    stalled = await take_over()
    arrived, go_on = hold_back(desk)
    call = asyncio.create_task(desk.ask("step", workshop=stalled))
    await arrived.wait()
    await desk.workshop.calls.give_up_abandoned()
    with pytest.raises(WaitingError, match="under way"):
        await desk.ask("step")

    desk.clock.advance(LEASE_MS)
    successor = await take_over()
    await successor.calls.give_up_abandoned()
    with pytest.raises(UncertainCallError):
        await desk.ask("step", workshop=successor)
    with pytest.raises(LeaseLostError):
        await desk.ask("next", workshop=stalled)
    with pytest.raises(LeaseLostError):
        await stalled.database.write(forget, "job")

    go_on.set()
    assert await call == await desk.ask("step", workshop=successor)
    now = await desk.exposure()
    assert (now.settled_microusd, now.uncertain_microusd, len(desk.models.sent)) == (100, 0, 1)
    assert (await desk.database.read(verify_ledger, OPERATOR)).ok


@embedded
async def test_a_call_outlives_its_cancelled_job_and_closing_waits_for_it(desk):
    arrived, go_on = hold_back(desk)
    job = asyncio.create_task(desk.ask("step"))
    await arrived.wait()
    job.cancel()
    closing = asyncio.create_task(desk.workshop.calls.close())
    with pytest.raises(PausedError):
        await desk.ask("next")
    assert not closing.done()
    go_on.set()
    await closing
    assert (await desk.ask("step", workshop=desk.restarted())).body == b"late"
    assert len(desk.models.sent) == 1
