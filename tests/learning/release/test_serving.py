"""A validated skill in production: its canary, its monitoring, and proving it again."""

import msgspec
import pytest
from sqlalchemy import delete, select, update

from learning.calls.model import WaitingError
from learning.calls.tables import earmarks, jobs
from learning.judges.stored import find_manual_text, open_cases
from learning.policies.changes import find_changed, read_mark, save_mark
from learning.policies.consents import withdraw_consent
from learning.release import canary, canary_phase, gates
from learning.release.monitoring import PAGE_SIZE, Audit
from learning.release.monitoring_phase import AUDIT_REST_MS, DRIFT_CHECK_MS
from learning.release.release import active_release, save_progress
from learning.release.rulebook import load_memory
from learning.skills.tables import skills
from ledger.clock import DAY_MS, HOUR_MS
from tests.learning.archive import embedded
from tests.learning.release.rig import CONTRACT, POOR, RICH, SIZE
from wire.errors import error_body

pytestmark = embedded


async def test_a_canary_starts_only_once_its_grading_is_reserved(rig):
    await rig.propose()
    await rig.hold_out()
    await rig.change(daily_cap_microusd=20_000)

    assert await rig.settle() == "daily_cap_reached"
    assert (await rig.states(), (await rig.lineup()).canary) == (["pending"], None)
    assert list(await rig.blockers()) == ["canary_not_started"]

    paid = len(rig.models.sent)
    await rig.change(**RICH)
    await rig.settle()
    assert (await rig.states(), len(rig.models.sent)) == (["canary"], paid)
    # The grades and replays at what they cost in validation, a quarter more, and one worst case.
    expected = (canary.RESERVED_GRADES + canary.RESERVED_REPLAYS) * 125 + 1_000
    assert [row.left_microusd for row in await rig.rows(select(earmarks))] == [expected]


@pytest.mark.parametrize(("treated", "control"), [(SIZE - 1, SIZE), (SIZE, SIZE - 1)])
async def test_each_arm_must_be_full_of_verified_requests_that_are_still_kept(
    rig, treated, control
):
    await rig.to_canary()
    await rig.serve(SIZE)
    await rig.serve_arms(1, 1, status="cancelled")
    for run_id in await rig.serve_arms(1, 1):
        await rig.withdraw(run_id=run_id)
    await rig.serve_arms(treated, control)

    await rig.settle()

    assert await rig.states() == ["canary"]
    waiting = (await rig.blockers())["awaiting_canary_traffic"]
    assert f"has {treated}, and its control {control}." in waiting
    await rig.serve_arms(1, 1)
    await rig.settle()
    assert await rig.states() == ["active"]
    assert await rig.rows(select(earmarks)) == []


async def test_a_skill_is_not_activated_without_a_run_that_proves_its_use(rig):
    release = await rig.to_canary()
    await rig.serve_arms()
    await rig.execute(update(skills).values(first_run_id=None))

    assert await rig.settle() == "adoption_unproven"
    rig.clock.advance(HOUR_MS)
    await rig.settle()

    assert (await rig.lineup()).by_revision() == {}
    last = (await rig.receipts(release))[-1]
    assert (last.to_state, "No run shows" in last.reason) == ("pending", True)


async def test_one_confirmed_severe_answer_rolls_a_canary_back_to_the_last_good_skill(rig):
    good = await rig.to_active()
    bad = await rig.to_canary()
    await rig.serve_arms(1, 0, "Dreadful")
    await rig.settle()
    # The replays did not bear that one out.
    assert await rig.states() == ["active", "canary"]

    rig.effects = dict.fromkeys(rig.effects, "Dreadful")
    (culprit,) = await rig.serve_arms(1, 0, "Dreadful")
    await rig.settle()

    assert await rig.states() == ["active", "rolled_back"]
    assert [each.hash for each in (await rig.lineup()).by_revision().values()] == [good.skill_hash]
    judged, rollback = (await rig.receipts(bad))[-2:]
    assert judged.canary.severe_case == culprit
    assert (rollback.revocation.revision, rollback.revocation.serving_revision) == (2, 1)
    evidence = [(p.member_id, p.outcome) for p in await rig.pairs(bad) if p.phase == "canary"]
    assert evidence == [(culprit, "severe_regression")] * 2
    assert {len(pair.candidate.grade_run_ids) for pair in await rig.pairs(bad)} == {2}
    assert await rig.harmful() == list(bad.terms.new_rule_ids)
    assert "safety" in (await rig.database.read(load_memory, rig.endpoint_id)).debts


async def test_a_canary_whose_calls_fail_is_rolled_back_before_any_grade_is_bought(
    rig, monkeypatch
):
    await rig.to_canary()
    monkeypatch.setattr(canary, "ARM_SIZE", 100)
    paid, lineup = len(rig.models.sent), await rig.lineup()
    arms = [(lineup.canary, None)] * 20 + [(None, "Splendid")] * 20
    await rig.take(*(rig.served(*arm, canary_revision=1) for arm in arms))

    await rig.settle()

    assert (await rig.states(), len(rig.models.sent)) == (["rolled_back"], paid)


async def test_low_traffic_sends_a_canary_back_to_pending_and_never_pays_again(rig):
    release = await rig.to_canary()
    await rig.serve_arms(1, 1)
    for _ in range(3):
        rig.clock.advance(HOUR_MS + 1)
        await rig.hold_out()
        await rig.settle()
        assert (await rig.states(), (await rig.lineup()).canary) == (["pending"], None)
    assert f"after {12 * SIZE} requests in a 1-hour period" in (await rig.blockers())["low_traffic"]
    assert (await rig.receipts(release))[-1].canary.outcome == "expired"

    await rig.fill(12 * SIZE)
    await rig.settle()

    assert (await rig.lineup()).canary.revision == 2
    assert len(rig.sent("validation_replay")) == 2 * SIZE


async def test_a_canary_that_nothing_reached_is_tried_again_as_the_periods_pass(rig):
    await rig.to_canary()
    await rig.fill(10 * SIZE)
    rig.clock.advance(HOUR_MS)
    await rig.settle()
    assert f"after {36 * SIZE} requests" in (await rig.blockers())["low_traffic"]

    for needed in (18 * SIZE, 12 * SIZE, 12 * SIZE):
        rig.clock.advance(HOUR_MS + 1)
        await rig.settle()
        assert f"after {needed} requests" in (await rig.blockers())["low_traffic"]


async def test_a_canary_whose_grading_is_held_up_stops_at_its_deadline_and_is_tried_again(
    rig, monkeypatch
):
    monkeypatch.setattr(canary_phase, "MAX_UNGRADED", SIZE - 1)
    await rig.to_canary()
    await rig.serve_arms()
    rig.intercept = lambda call: 504
    assert await rig.settle() == "uncertain_call"

    # What comes once its arms are full says nothing of how much traffic it needs.
    await rig.fill(20 * SIZE)
    rig.clock.advance(HOUR_MS)
    await rig.settle()

    assert (await rig.states(), (await rig.lineup()).canary) == (["pending"], None)
    assert f"after {12 * SIZE} requests" in (await rig.blockers())["low_traffic"]


@pytest.mark.parametrize(("said", "state"), [("Splendid", "active"), ("Dreadful", "rolled_back")])
async def test_one_uncertain_grade_holds_up_no_canary_and_is_not_repeated(rig, said, state):
    await rig.to_canary()
    (unlucky,) = await rig.serve_arms(1, 0)
    rig.intercept = lambda call: call.member_ids == (unlucky,) and 504
    await rig.settle()

    rig.effects = dict.fromkeys(rig.effects, said)
    await rig.serve_arms(said=said)
    await rig.settle()

    assert await rig.states() == [state]
    assert [call.member_ids for call in rig.models.sent].count((unlucky,)) == 1


async def test_a_canary_that_the_grader_refuses_is_neither_activated_nor_blamed(rig):
    release = await rig.to_canary()
    await rig.serve_arms()
    rig.intercept = lambda call: (400, error_body(400, "No."))
    await rig.settle()

    assert (await rig.states(), await rig.harmful()) == (["rolled_back"], [])
    assert "graded_answers is 0" in (await rig.receipts(release))[-1].reason


async def test_an_empty_budget_suspends_monitoring_visibly_and_holds_back_validation(rig):
    release = await rig.to_active()
    await rig.propose()
    await rig.hold_out()
    await rig.serve(4)
    await rig.change(**POOR)

    assert [await rig.settle(), await rig.settle()] == ["monthly_cap_reached"] * 2
    assert await rig.states() == ["active", "pending"]
    assert "keeps serving, unwatched" in (await rig.blockers())["monitoring_suspended"]
    assert (await rig.detail(release)).monitoring.state == "suspended"

    await rig.change(**RICH)
    paid = len(rig.models.sent)
    await rig.settle()
    assert rig.models.sent[paid].category == "evaluation"
    suspended, resumed = (await rig.receipts(release))[-2:]
    assert ("suspended" in suspended.reason, "resumed" in resumed.reason) == (True, True)
    assert "monitoring_suspended" not in await rig.blockers()


async def test_one_uncertain_grade_does_not_end_the_watch(rig):
    release = await rig.to_active()
    rig.intercept = lambda call: 504
    await rig.serve(2)
    await rig.settle()
    rig.intercept, rig.effects = lambda call: None, dict.fromkeys(rig.effects, "Dreadful")

    await rig.serve(2, "Dreadful")
    await rig.settle()

    assert await rig.states() == ["rolled_back"]
    assert (await rig.pairs(release))[-1].phase == "monitoring"


async def test_an_uncertain_replay_only_delays_an_audit_and_is_not_repeated(rig):
    def raise_alarm(tx):
        release = active_release(tx, rig.endpoint_id)
        watching = release.progress.watching
        monitor = msgspec.structs.replace(watching.monitor, audit=Audit(("safety",)))
        save_progress(tx, release, watching=msgspec.structs.replace(watching, monitor=monitor))

    def is_lost(call):
        return call.member_ids == (unlucky,) and b"house custom" in call.body

    await rig.to_active()
    await rig.database.write(raise_alarm)
    rig.effects = dict.fromkeys(rig.effects, "Dreadful")
    (unlucky,) = await rig.serve(1)
    rig.intercept = lambda call: is_lost(call) and 504
    assert await rig.settle() == "uncertain_call"

    rig.clock.advance(AUDIT_REST_MS)
    await rig.serve(PAGE_SIZE)
    await rig.settle()

    assert await rig.states() == ["rolled_back"]
    assert sum(map(is_lost, rig.models.sent)) == 1


@pytest.mark.parametrize(
    ("change", "effect", "state"),
    [
        ({"instructed": "Answer in French."}, "Splendid", "active"),
        ({"model_version": "gemini-test-002"}, "Feeble", "rolled_back"),
    ],
)
async def test_new_instructions_or_a_new_model_version_are_validated_again(
    rig, change, effect, state
):
    release = await rig.to_active()
    rig.effects = dict.fromkeys(rig.effects, effect)
    await rig.serve(SIZE, **change)
    rig.clock.advance(DRIFT_CHECK_MS)
    await rig.settle()
    assert (await rig.detail(release)).monitoring.state == "revalidating"

    later = await rig.serve(SIZE, lane="held_out", **change)
    await rig.settle()

    assert (await rig.states(), await rig.harmful()) == ([state], [])
    assert [each.member_id for each in await rig.pairs(release) if each.cohort == 2] == sorted(
        later
    )


async def test_an_active_skill_that_only_just_misses_a_gate_stays_after_three_cohorts(
    rig, monkeypatch
):
    release = await rig.to_active()
    await rig.serve(SIZE, instructed="Answer in French.")
    rig.clock.advance(DRIFT_CHECK_MS)
    await rig.settle()

    monkeypatch.setattr(gates, "MIN_NET_WINS", SIZE + 1)
    for _ in range(3):
        await rig.serve(SIZE, lane="held_out", instructed="Answer in French.")
        await rig.settle()

    verdicts = [each.validation.outcome for each in await rig.receipts(release) if each.validation]
    assert verdicts == ["passed", "near_miss", "near_miss", "passed"]
    assert (await rig.states(), await rig.blockers()) == (["active"], {})


async def test_another_model_in_the_contract_makes_the_skill_a_candidate_again_once(rig):
    first = await rig.to_active()
    moved = msgspec.structs.replace(CONTRACT, version=2, model="gemini-next")
    await rig.change(validation_evidence_contract=moved)
    await rig.hold_out(model="gemini-next")
    await rig.settle()

    lineup = await rig.lineup()
    assert (lineup.canary.hash, lineup.canary.scope.model) == (first.skill_hash, "gemini-next")
    await rig.roll_back(2)
    await rig.settle()
    assert await rig.states() == ["active", "rolled_back"]


@pytest.mark.parametrize("change", [{"model": "gemini-next"}, {"request_shape": "multi_turn"}])
async def test_a_release_for_traffic_that_was_left_behind_does_not_wait_for_ever(rig, change):
    await rig.propose()
    moved = msgspec.structs.replace(CONTRACT, version=2, **change)
    await rig.change(validation_evidence_contract=moved)
    await rig.settle()
    assert await rig.states() == ["pending"]

    rig.clock.advance(DAY_MS + 1)
    await rig.settle()

    assert await rig.states() == ["cancelled"]


async def test_a_skill_whose_signature_fails_ends_no_release_and_is_not_built_on(rig):
    manual = await rig.publish("Be kind.")
    await rig.to_active()
    await rig.execute(update(skills).filter_by(origin="validated").values(signature_base64="AA=="))

    await rig.settle()

    assert (await rig.states(), (await rig.lineup()).newest.hash) == (["active"], manual.hash)
    with pytest.raises(WaitingError, match="signature does not match"):
        await rig.propose()


async def test_a_persons_own_skill_wakes_a_policy_that_has_a_release(rig):
    await rig.propose()
    await rig.fill(1)
    await rig.execute(delete(jobs))
    await rig.database.write(save_mark, await rig.database.read(read_mark, rig.policy.id), 0, None)
    assert await rig.database.read(find_changed, rig.clock()) == []

    await rig.publish("Mine.")

    assert await rig.database.read(find_changed, rig.clock()) == [rig.policy.id]


async def test_a_superseded_release_is_rolled_back_with_its_revision(rig):
    release = await rig.to_active()
    await rig.publish("Mine.")
    await rig.settle()

    await rig.roll_back_skill(to=0)
    await rig.settle()

    last = (await rig.receipts(release))[-1]
    assert (last.from_state, last.to_state, last.actor) == ("superseded", "rolled_back", "admin")


async def test_a_stored_request_keeps_the_manual_skill_that_it_had_and_no_learned_rule(rig):
    ids = await rig.serve(1)
    await rig.publish("Be kind.")
    ids += await rig.serve(1)
    await rig.to_active(text="Be kind.\n\nBe exact.")
    ids += await rig.serve(1)
    await rig.roll_back_skill(to=0)
    await rig.to_active()
    ids += await rig.serve(1)
    await rig.publish("Be brief.")

    batch = await rig.database.read(open_cases, rig.workshop, rig.organization_id, ids)

    assert [case.manual_text for case in batch.cases] == ["", "Be kind.", "Be kind.", ""]
    place = rig.workshop.trusted, rig.organization_id, ids[2], rig.clock()
    assert await rig.database.read(find_manual_text, *place) == "Be kind."


@pytest.mark.parametrize(("state", "after"), [("canary", "cancelled"), ("active", "active")])
async def test_withdrawing_a_rules_evidence_stops_a_canary_and_not_an_active_skill(
    rig, state, after
):
    reach = rig.to_canary if state == "canary" else rig.to_active
    await reach(supporters=(tuple(await rig.fill(3)),))

    await rig.withdraw(everything=True)
    await rig.settle()

    assert await rig.states() == [after]
    assert bool((await rig.lineup()).by_revision()) == (after == "active")


async def test_withdrawing_the_consent_cancels_a_canary(rig):
    await rig.to_canary()
    consent = rig.organization_id, rig.policy.config.evidence_policy_id
    await rig.database.write(withdraw_consent, rig.admin, *consent)

    await rig.settle()

    assert (await rig.states(), (await rig.lineup()).canary) == (["cancelled"], None)


@pytest.mark.parametrize("act", ["publish", "roll_back", "pause"])
async def test_a_person_who_acts_while_a_canary_is_being_graded_has_the_last_word(rig, act):
    await rig.to_canary()
    await rig.serve_arms()
    last = len(rig.models.sent) + 2 * SIZE
    acts = {
        "publish": (lambda: rig.publish("Mine."), "cancelled"),
        "roll_back": (lambda: rig.roll_back(1), "rolled_back"),
        "pause": (lambda: rig.change(state="paused"), "pending"),
    }

    async def meddle():
        await acts[act][0]()

    rig.intercept = lambda call: len(rig.models.sent) == last and meddle()
    await rig.settle()
    await rig.settle()

    lineup = await rig.lineup()
    assert (await rig.states(), lineup.learned, lineup.canary) == ([acts[act][1]], None, None)
