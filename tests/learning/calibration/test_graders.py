"""From a suggestion in the Atlas to the grader in force."""

import itertools

import pytest
from sqlalchemy import update

from learning.calibration.driver import advance_calibration
from learning.calibration.reading import list_grader_events, list_grader_revisions
from learning.calibration.revisions import load_revisions
from learning.calibration.tables import events
from learning.calls.model import BudgetEmptyError, PausedError, UncertainCallError, WaitingError
from learning.judges.judge import Grader
from learning.policies.status import read_policy
from learning.release.records import AlteredRecordError
from learning.release.release import release_in_flight
from learning.review.checkpoints import find_head
from ledger.clock import now_ms
from tests.desk import simulated
from tests.learning.archive import embedded
from tests.learning.calibration.panel import Panel
from tests.learning.review.bench import edited
from tests.learning.workshop import open_workshop
from tests.ledger.books import OPERATOR

BETTER = "Fail an answer that states a figure and omits its unit."
LENIENT = "Give answers the benefit of the doubt."


async def calibrate(bench):
    """Each time in a new workshop, as after a restart."""
    workshop = open_workshop(bench.installation, bench.models, bench.clock)
    return await advance_calibration(workshop, bench.policy)


async def suggest(bench, guidance, kind="missing_field"):
    """Have a window's review suggest this guidance, and propose no rule."""
    bench.stand_ins["proposer"] = lambda call: edited(
        call, lambda written: written.update(graderGuidance=guidance, ruleEdits=[])
    )
    # An alarm, such as a new kind of traffic, need not be waited for.
    await bench.database.write(lambda tx: tx.exec_driver_sql("DELETE FROM review_paces").close())
    await bench.review(kind, share=0.2)


async def status(bench):
    place = bench.policy.organization_id, bench.policy.id
    return await bench.database.read(read_policy, OPERATOR, *place, now_ms())


async def revisions(bench):
    return (await bench.database.read(load_revisions, bench.policy.id))[::-1]


async def events_of(bench, revision):
    place = bench.archive.keys, revision.organization_id, revision.policy_id, revision.id
    return [each.record for each in await bench.database.read(list_grader_events, OPERATOR, *place)]


def blocked(found):
    return {each.code for each in found.blockers if each.stage == "calibration"}


# The gateway's test goes from a rejection to an acceptance on SQLite.
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_lenient_grader_is_rejected_and_a_better_one_judges_later_windows(bench, panel):
    await bench.archive.change(rubric_learning="calibrated_automatic")
    await suggest(bench, LENIENT)
    await panel.submit()
    assert not await calibrate(bench)
    assert (bench.sent("grader"), blocked(await status(bench))) == ([], {"calibration_set_missing"})

    await panel.bind()
    assert [await calibrate(bench) for _ in range(3)] == [True, True, False]
    plain, lenient = await revisions(bench)
    assert (plain.state, plain.reason) == (
        "rejected",
        "In source-support it found 2 of 3 failures.",
    )
    assert (lenient.state, lenient.grader.guidance) == ("rejected", LENIENT)
    assert "In evidence-coverage it found 1 of 3 failures." in lenient.reason
    found = await status(bench)
    assert (found.calibration.grader, found.calibration.attempts_left) == (Grader(), 2)
    assert blocked(found) == {"grader_below_bar"}

    # This window proposes both a skill and the guidance that would reward it.
    bench.stand_ins["proposer"] = lambda call: edited(
        call, lambda w: w.update(graderGuidance=BETTER)
    )
    await bench.database.write(lambda tx: tx.exec_driver_sql("DELETE FROM review_paces").close())
    await bench.review("missing_field")
    assert await calibrate(bench)
    found, better = await status(bench), Grader(guidance=BETTER)
    assert (found.calibration.grader, found.calibration.calibrated) == (better, True)
    assert not blocked(found)
    assert {each.name: each.complete for each in found.acceptance}["calibration"]

    async def standards():
        place = bench.policy.organization_id, bench.policy.id
        terms = (await bench.database.read(release_in_flight, bench.policy.endpoint_id)).terms
        head = await bench.database.read(find_head, *place)
        return head.grader_hash, terms.grader, terms.grader_calibrated

    assert await standards() == (Grader().hash, Grader(), False)
    await bench.reject()
    await bench.review("missing_field")
    assert await standards() == (better.hash, better, True)

    accepted = (await revisions(bench))[-1]
    assert [(e.state, e.cost_microusd) for e in await events_of(bench, accepted)] == [
        ("proposed", 0),
        ("calibrating", None),
        ("accepted", 10 * bench.models.cost_microusd),
    ]
    altered = update(events).values(record=events.c.record + " ")
    await bench.database.write(lambda tx: tx.execute(altered).close())
    with pytest.raises(AlteredRecordError):
        await events_of(bench, accepted)

    for change, expected in [
        ({"calibration_set_id": None}, better),
        ({"grader_model": "gemini-2.5-pro"}, Grader("gemini-2.5-pro")),
        ({"grader_model": better.model, "rubric_learning": "off"}, Grader()),
        ({"rubric_learning": "calibrated_automatic"}, better),
    ]:
        await bench.archive.change(**change)
        found = (await status(bench)).calibration
        assert (found.grader, found.calibrated) == (expected, False)
    await panel.revoke()
    assert (await status(bench)).calibration.grader == Grader()


@embedded
async def test_references_give_three_attempts_however_often_they_are_signed(bench, panel):
    # Each of these models refuses to grade.
    bench.stand_ins["grader"] = lambda _: 400
    await panel.bind()
    for model in ("gemini-3.0-flash", "gemini-3.1-flash", "gemini-3.2-flash", Grader().model):
        await bench.archive.change(grader_model=model)
        assert await calibrate(bench)
    await suggest(bench, BETTER)
    assert not await calibrate(bench)
    await bench.archive.change(grader_model="gemini-3.3-flash")
    await panel.bind(issued_at_ms=panel.manifest.issued_at_ms - 1)
    assert not await calibrate(bench)
    found = await status(bench)
    assert (found.calibration.attempts_left, len(await revisions(bench))) == (0, 4)
    assert blocked(found) == {"calibration_attempts_spent"}

    listing = list_grader_revisions, OPERATOR, bench.policy.organization_id, bench.policy.id, 3
    newest = await bench.database.read(*listing, None)
    rest = await bench.database.read(*listing, newest.next_cursor)
    assert [each.number for each in newest.items + rest.items] == [4, 3, 2, 1]
    assert rest.next_cursor is None


@embedded
async def test_guidance_that_carries_a_users_words_is_refused_unpaid_and_never_stored(
    bench, monkeypatch
):
    await (await Panel.small(bench.archive, monkeypatch, dropped_units=0)).bind()
    assert await calibrate(bench)
    assert (await status(bench)).calibration.calibrated
    for guidance, objection in [
        ("Pass what cites https://example.com/mine.", "address_or_secret"),
        ("I have the order open. How can I help? is always right.", "quotes_evidence"),
    ]:
        await suggest(bench, guidance)
        assert [await calibrate(bench), await calibrate(bench)] == [True, False]
        last = (await revisions(bench))[-1]
        assert (last.state, last.grader) == ("rejected", None)
        assert objection in last.reason
    found = (await status(bench)).calibration
    assert (found.grader, found.attempts_left, len(bench.sent("grader"))) == (Grader(), 3, 10)


@embedded
async def test_no_grader_changes_while_the_window_that_proposed_it_is_open(bench, panel):
    await panel.bind()
    await bench.fill("missing_field")
    bench.stand_ins["replay"] = lambda _: 429
    with pytest.raises(WaitingError):
        await bench.advance()
    assert not await calibrate(bench)
    assert (await revisions(bench), blocked(await status(bench))) == ([], {"calibration_resting"})


@embedded
async def test_a_measurement_stays_under_the_caps_and_pays_for_each_grade_once(bench, panel):
    await panel.bind()
    await bench.archive.change(state="paused")
    with pytest.raises(PausedError):
        await calibrate(bench)
    await bench.archive.change(state="enabled", daily_cap_microusd=1_500)
    with pytest.raises(BudgetEmptyError):
        await calibrate(bench)
    assert 0 < len(bench.models.sent) <= 6
    await bench.archive.change(daily_cap_microusd=10**9)
    assert await calibrate(bench)
    (revision,) = await revisions(bench)
    # The dropped unit is missed, and so graded again.
    card = revision.scorecard
    assert (card.graded, card.votes, len(bench.models.sent)) == (10, 11, 11)


@embedded
async def test_a_withdrawal_cancels_a_measurement_and_a_lost_call_leaves_its_cost_unknown(
    bench, panel
):
    numbers = itertools.count()
    bench.stand_ins["grader"] = lambda call: simulated(call) if next(numbers) else 504
    await panel.bind()
    with pytest.raises(UncertainCallError):
        await calibrate(bench)
    await bench.archive.withdraw(run_id=panel.ids[5])
    assert [await calibrate(bench), await calibrate(bench)] == [True, False]
    (revision,) = await revisions(bench)
    last = (await events_of(bench, revision))[-1]
    assert (last.state, last.cost_microusd) == ("cancelled", None)
    assert last.observed_cost_microusd == (len(bench.models.sent) - 1) * bench.models.cost_microusd
    assert blocked(await status(bench)) == {"calibration_set_withheld"}
