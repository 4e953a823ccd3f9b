import base64

import pytest

from gateway.simulator.offline import generate_content
from learning.calls.model import (
    BudgetEmptyError,
    ProviderBusyError,
    UncertainCallError,
    WaitingError,
)
from ledger.runs.charges import Decision
from ledger.runs.reconciliation import reconcile
from tests.desk import simulated
from tests.learning.archive import chat, embedded, picture
from tests.learning.review.bench import edited
from tests.ledger.books import OPERATOR

IMAGE = base64.b64encode(bytes(range(256)) * 20).decode()


def failing_for(member_id, failure):
    return lambda call: failure if member_id in call.member_ids else simulated(call)


@embedded
async def test_a_review_covers_all_100_members_in_recorded_subcalls(bench):
    with_image = picture(IMAGE)
    ids = await bench.send(
        [with_image, chat("First turn", "Reply", "Last turn"), *bench.requests(97)]
    )
    await bench.archive.give_feedback(ids[5], comment="Too curt.")
    assert not await bench.advance()
    assert bench.models.sent == []

    ids += await bench.send(bench.requests(1))
    (queue,) = await bench.items("receipts")
    assert (queue.status, queue.finished_members) == ("queued", 0)
    assert (await bench.section("atlas")).limitations == {"not_reviewed": 100}
    assert await bench.advance()

    prompts = b"".join(call.body for call in bench.models.sent).decode()
    assert all(each in prompts for each in (IMAGE, "First turn", "Last turn", "Too curt."))
    assert {call.binding_id for call in bench.models.sent} == {
        bench.policy.config.evaluation_binding_id
    }
    queue, checkpoint, *subcalls = await bench.items("receipts")
    assert sorted(each for call in subcalls for each in call.member_ids) == sorted(ids)
    assert len(subcalls) == len(bench.models.sent) == queue.subcalls == 7
    assert (queue.status, queue.covered_members, queue.cost_microusd) == ("reviewed", 100, 700)
    assert checkpoint.membership_hash == (await bench.archive.windows())[0].membership_hash
    assert [(r.member_id, r.outcome) for r in await bench.items("results")] == [
        (each, "passed") for each in ids
    ]
    assert [each.outcome for each in await bench.items("candidates")] == ["no_change"]
    assert (await bench.progress()).reviewed_requests == 100


@embedded
async def test_what_kept_a_member_from_being_judged_is_not_a_finding(bench):
    reply = generate_content(chat("Hello"))
    ids = await bench.archive.take(
        bench.call(chat("long " * 210_000), reply=reply),
        bench.call(chat("Fails"), reply=b'{"promptFeedback": {"blockReason": "SAFETY"}}'),
        *map(bench.call, bench.requests(98)),
    )
    await bench.archive.withdraw(run_id=ids[2])

    def reviewer(call):
        if ids[20] in call.member_ids:
            return edited(call, lambda written: written["reviews"].pop())
        return failing_for(ids[40], 400)(call)

    bench.stand_ins["reviewer"] = reviewer
    assert await bench.advance()

    results = await bench.section("results")
    limited = {
        r.member_id: (r.limitation_kind, r.limitation) for r in results.items if r.limitation
    }
    assert limited == {
        ids[0]: ("preflight_failure", "oversized"),
        ids[1]: ("provider_failure", "no_output"),
        ids[2]: ("missing_evidence", "withdrawn"),
        ids[20]: ("rejected_output", "malformed"),
        ids[40]: ("provider_failure", "refused"),
    }
    assert {r.outcome for r in results.items if r.member_id in limited} == {"limited"}
    assert not any(r.findings for r in results.items)
    assert sum(results.limitations.values()) == 5
    assert {c.rejection for c in (await bench.items("receipts"))[2:]} == {
        None,
        "malformed",
        "refused",
    }
    # The application's own failed call stays in the count.
    assert (await bench.progress()).reviewed_requests == 96
    assert (await bench.atlas()).families == []


async def test_a_review_resumes_where_it_waited_and_counts_only_once_accepted(bench):
    ids = await bench.fill()
    bench.stand_ins["reviewer"] = failing_for(ids[50], 504)
    for _ in range(2):
        with pytest.raises(UncertainCallError) as waiting:
            await bench.advance()
    queue, *subcalls = await bench.items("receipts")
    assert (queue.status, queue.finished_members, queue.covered_members) == ("reviewing", 84, 0)
    assert (len(subcalls), len(bench.models.sent)) == (6, 7)
    assert (await bench.progress()).reviewed_requests == 0
    assert "84 of its 100" in (await bench.blockers())["windows_unreviewed"].message

    # The grader was frozen when the review began.
    frozen = bench.policy.config.grader_model
    await bench.archive.change(grader_model="gemini-2.5-pro")
    run_id = waiting.value.message.split("run ")[1][:36]
    decision = Decision("release", "Not on the invoice.")
    await bench.database.write(reconcile, OPERATOR, None, [run_id], decision, bench.clock())
    bench.stand_ins.clear()
    assert await bench.advance()
    assert [call.model for call in bench.models.sent] == [frozen] * 8
    assert (await bench.progress()).reviewed_requests == 100


@embedded
async def test_a_call_that_nobody_reconciles_is_given_up_and_never_repeated(bench):
    ids = await bench.fill()
    bench.stand_ins["reviewer"] = failing_for(ids[0], 504)
    with pytest.raises(UncertainCallError):
        await bench.advance()
    await bench.archive.fill(400)
    assert await bench.advance()
    assert len(bench.models.sent) == 7
    assert (await bench.section("results", 0)).limitations == {"abandoned": 16}
    assert (await bench.progress()).reviewed_requests == 84


@embedded
async def test_a_window_fails_visibly_if_its_grader_is_refused_and_then_replaced(bench):
    await bench.fill()
    bench.stand_ins["reviewer"] = lambda _: 404
    with pytest.raises(ProviderBusyError):
        await bench.advance()
    await bench.archive.change(grader_model="gemini-2.5-pro")
    assert await bench.advance()
    assert await bench.states() == ["failed"]
    assert (await bench.section("atlas")).limitations == {"abandoned": 100}
    progress = await bench.progress()
    assert (progress.reviewed_requests, progress.atlas_version, progress.failed_windows) == (
        0,
        0,
        1,
    )


@embedded
async def test_an_empty_budget_holds_a_review_until_it_is_raised(bench):
    await bench.archive.change(daily_cap_microusd=1_250)
    await bench.fill()
    with pytest.raises(BudgetEmptyError):
        await bench.advance()
    assert len(bench.models.sent) == 3
    await bench.archive.change(daily_cap_microusd=10**6)
    assert await bench.advance()
    assert len(bench.models.sent) == 7


@embedded
async def test_a_withdrawal_during_the_trial_halts_the_candidate(bench):
    await bench.fill("correction")

    async def withdraw_and_grade(call):
        await bench.archive.withdraw(everything=True)
        return simulated(call)

    bench.stand_ins["grader"] = withdraw_and_grade
    with pytest.raises(WaitingError, match="Evidence went"):
        await bench.advance()
    paid = len(bench.models.sent)
    assert await bench.advance()
    assert len(bench.models.sent) == paid
    assert await bench.candidate() is None
    assert [each.outcome for each in await bench.items("candidates")] == ["evidence_gone"]
