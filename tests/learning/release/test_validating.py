"""From a frozen candidate to its verdict: cohorts, replays, blind grades and their records."""

import json

import msgspec
import pytest
from sqlalchemy import delete, exc, insert, select, update

from learning.calls.tables import steps
from learning.judges.judge import Grader
from learning.policies.config import StudyScope
from learning.policies.editing import create_policy
from learning.release import cohorts
from learning.release.candidate import Candidate, Source
from learning.release.driver import advance_release
from learning.release.opening import open_release
from learning.release.records import AlteredRecordError
from learning.release.tables import comparisons, releases
from learning.release.traffic import Traffic
from ledger.clock import DAY_MS, HOUR_MS
from ledger.errors import ConflictError
from tests.learning.archive import chat, embedded, picture
from tests.learning.release.rig import CONTRACT, POOR, RICH, SIZE, instruction
from tests.ledger.books import OPERATOR


async def test_a_candidate_is_validated_signed_canaried_activated_and_watched_in_that_order(rig):
    release = await rig.to_active()
    await rig.serve(4)
    await rig.settle()

    receipts = await rig.receipts(release)
    assert [(each.kind, each.to_state) for each in receipts] == [
        ("freezing", "pending"),
        ("cohort", "validating"),
        ("validation", "pending"),
        ("signing", "pending"),
        ("assignment", "canary"),
        ("canary", "canary"),
        ("activation", "active"),
        ("monitoring", "active"),
    ]
    _, cohort, validated, signed, assigned, judged, activated, _ = receipts
    gate = next(each for each in validated.validation.gates if each.name == "mean_improvement")
    assert (gate.threshold, gate.observed, validated.grader_calibrated) == (0.05, 1, False)
    assert signed.signing.hash == (await rig.lineup()).learned.hash == release.skill_hash
    assert assigned.assignment.canary_percent == 10
    assert (judged.canary.canary_requests, judged.canary.control_requests) == (SIZE, SIZE)
    assert (await rig.members([activated.activation.first_run_id]))[
        0
    ].skill_hash == release.skill_hash

    pairs = await rig.pairs(release)
    assert [each.member_id for each in pairs] == list(cohort.cohort.member_ids)
    assert {(p.outcome, p.baseline.utility, p.candidate.utility) for p in pairs} == {("win", 0, 1)}
    assert (pairs[0].candidate.cost_microusd, len(pairs[0].candidate.grade_run_ids)) == (100, 2)
    # Each call is in the ledger under its own category, and no answer outlives its job.
    assert sorted(await rig.categories()) == sorted(call.category for call in rig.models.sent)
    assert len(rig.sent("validation_replay")) == 2 * SIZE
    assert await rig.rows(select(steps)) == []


@embedded
@pytest.mark.parametrize(("effect", "blamed"), [("Feeble", False), ("Dreadful", True)])
async def test_a_failed_candidate_leaves_the_current_skill_in_place(rig, effect, blamed):
    manual = await rig.publish("Be kind.")
    release = await rig.propose(effect)
    await rig.hold_out()

    await rig.settle()

    assert await rig.states() == ["rejected"]
    assert list((await rig.lineup()).by_revision()) == [manual.revision]
    assert await rig.harmful() == list(release.terms.new_rule_ids) * blamed
    assert any(each.draw for each in await rig.pairs(release)) == blamed


async def test_short_evidence_waits_and_takes_no_filler(rig):
    release = await rig.propose()
    session, same = rig.session("held_out"), chat("Asked twice")
    fit = await rig.take(rig.served(session=session), rig.served(lane="held_out", request=same))
    unfit = [
        rig.served(session=session),
        rig.served(lane="held_out", request=same),
        rig.served(lane="learning"),
        rig.served(lane="held_out", said=None),
        rig.served(lane="held_out", model="gemini-other"),
        rig.served(lane="held_out", request=picture("AAAA")),
        rig.served(lane="held_out", request=chat("Cached", cachedContent="cachedContents/1")),
        rig.served(lane="held_out", request=chat("Live", tools=[{"googleSearch": {}}])),
    ]
    await rig.settle()
    (gone,) = await rig.hold_out(1)
    await rig.withdraw(run_id=gone)
    await rig.take(*unfit)

    await rig.settle()

    assert (await rig.states(), rig.models.sent) == (["pending"], [])
    waiting = (await rig.blockers())["awaiting_held_out"]
    assert f"has 2 of the {SIZE}" in waiting
    assert f"about {5 * (SIZE - 2)} more" in waiting
    fit += await rig.hold_out(SIZE - 2)
    await rig.settle()
    assert set((await rig.receipts(release))[1].cohort.member_ids) == set(fit)


@embedded
async def test_a_held_out_request_is_spent_on_one_validation_only(rig):
    await rig.propose("Feeble")
    (spent, *_) = await rig.hold_out()
    await rig.settle()
    await rig.propose()
    await rig.hold_out(1, request=(await rig.content(spent)).request)

    await rig.settle()

    assert await rig.states() == ["rejected", "pending"]
    assert "has 0 of" in (await rig.blockers())["awaiting_held_out"]


@embedded
async def test_the_search_reads_a_bounded_part_of_the_history_and_none_of_it_twice(
    rig, monkeypatch
):
    monkeypatch.setattr(cohorts, "STRETCH", 5)
    monkeypatch.setattr(cohorts, "LOOK_BACK", 20)
    await rig.hold_out()
    await rig.fill(30)
    await rig.propose()
    places, between = [], Traffic.between

    def counting(self, start, stop, lane=None):
        places.extend(range(start, stop))
        return between(self, start, stop, lane)

    monkeypatch.setattr(Traffic, "between", counting)
    await rig.settle()
    await rig.fill(7)
    await rig.settle()

    assert sorted(places) == list(range(SIZE + 10, SIZE + 37))


@embedded
async def test_the_arms_differ_in_the_skill_alone_and_the_grader_sees_only_the_manual_one(rig):
    manual, learned = (
        "Sign each answer as the Harbour desk.",
        "Quote each figure with its own unit.",
    )
    await rig.publish(manual)
    await rig.propose(text=learned)
    echoed = [
        chat(f"Hi {n}", f"I was told: {learned}", "And?", **instruction("Help."))
        for n in range(SIZE)
    ]
    await rig.take(*(rig.served(lane="held_out", request=each) for each in echoed))

    def echo(call):
        if call.category == "validation_replay":
            skill = json.loads(call.body)["systemInstruction"]["parts"][-1]["text"]
            return f"{'Splendid' if skill == learned else 'Feeble'}. My orders: {skill.upper()}"
        return None

    rig.intercept = echo
    await rig.settle()
    await rig.serve_arms(said=f"Splendid. {learned}")
    await rig.settle()

    assert await rig.states() == ["active"]
    by_member = {}
    for call in rig.sent("validation_replay"):
        by_member.setdefault(call.member_ids, []).append(call.body)
    for baseline, candidate in by_member.values():
        assert baseline.replace(manual.encode(), learned.encode()) == candidate != baseline
    seeds = {json.loads(bodies[0])["generationConfig"]["seed"] for bodies in by_member.values()}
    assert len(seeds) == SIZE
    prompts = [call.body.decode().lower() for call in rig.sent("evaluation")]
    assert sum("[instructions repeated]" in prompt for prompt in prompts) > 2 * SIZE
    assert all(prompt.count(f"help.\\n{manual.lower()}") == 1 for prompt in prompts[: 4 * SIZE])
    assert all(manual.lower() in prompt for prompt in prompts)
    for word in ("its own unit", "baseline", "candidate", "canary", "control"):
        assert not [prompt for prompt in prompts if word in prompt], word


@embedded
async def test_policy_edits_leave_a_frozen_candidate_untouched(rig):
    release = await rig.propose()
    images = {"image_mime_types": ("image/png",), "min_images": 1, "max_images": 1}
    narrower = msgspec.structs.replace(CONTRACT, version=2, **images)
    await rig.change(validation_evidence_contract=narrower, grader_model="gemini-other")
    await rig.hold_out()

    await rig.settle()

    assert (await rig.detail(release)).terms == release.terms
    assert {call.model for call in rig.sent("evaluation")} == {Grader().model}
    assert (await rig.lineup()).canary.scope == CONTRACT.scope


@embedded
async def test_nothing_is_replayed_or_spent_without_a_generation_binding(rig):
    await rig.propose()
    await rig.hold_out()
    await rig.change(generation_binding_id=None)

    assert await rig.settle() == "generation_binding_missing"
    assert (await rig.states(), rig.models.sent) == (["pending"], [])


async def test_a_withdrawal_ends_the_cohort_that_needed_it_and_three_end_the_release(rig):
    release = await rig.propose()
    for _ in range(3):
        lost, *_ = await rig.hold_out()
        rig.intercept = lambda call, lost=lost: call.member_ids == (lost,) and withdraw(lost)

        async def withdraw(run_id):
            await rig.withdraw(run_id=run_id)

        await rig.settle()
        assert [call.member_ids for call in rig.models.sent].count((lost,)) == 1

    receipts = await rig.receipts(release)
    assert [each.to_state for each in receipts[1:]] == [
        *("validating", "pending", "validating", "pending", "validating", "cancelled")
    ]
    assert "a request is withdrawn" in receipts[-1].reason
    assert await rig.pairs(release) == await rig.rows(select(steps)) == []


@embedded
async def test_an_empty_budget_or_an_uncertain_call_holds_a_validation_without_paying_twice(rig):
    await rig.propose()
    (unlucky, *_) = await rig.hold_out()
    await rig.change(**POOR)
    assert (await rig.settle(), rig.models.sent) == ("monthly_cap_reached", [])

    await rig.change(**RICH)
    rig.intercept = lambda call: call.member_ids == (unlucky,) and 504
    assert [await rig.settle(), await rig.settle()] == ["uncertain_call"] * 2
    assert len(rig.models.sent) == 2 * (SIZE - 1) + 1

    rig.intercept = lambda call: None
    await rig.reconcile([each.subject_id for each in await rig.uncertain()], "release")
    await rig.settle()
    assert await rig.states() == ["canary"]
    assert len(rig.sent("validation_replay")) == 2 * SIZE + 1


@embedded
async def test_a_cohort_whose_call_nobody_reconciles_is_given_up_after_a_day(rig):
    await rig.propose()
    (unlucky, *_) = await rig.hold_out()
    rig.intercept = lambda call: call.member_ids == (unlucky,) and 504
    await rig.settle()
    rig.clock.advance(DAY_MS - HOUR_MS)
    assert await rig.settle() == "uncertain_call"

    rig.clock.advance(HOUR_MS)
    await rig.hold_out()
    await rig.settle()

    assert await rig.states() == ["canary"]
    assert [call.member_ids for call in rig.models.sent].count((unlucky,)) == 1


async def test_the_database_allows_an_endpoint_one_release_in_flight(rig):
    await rig.propose()
    with pytest.raises(ConflictError, match="one at a time"):
        await rig.propose()

    (row,) = await rig.rows(select(releases))
    twin = row._asdict() | {"id": "twin", "number": 2}
    with pytest.raises(exc.IntegrityError):
        await rig.execute(insert(releases).values(twin | {"state": "canary"}))
    await rig.execute(insert(releases).values(twin | {"state": "rejected"}))


@embedded
async def test_a_candidate_opens_once_on_its_own_baseline_and_never_from_a_study(rig):
    async def open_with(policy, baseline_revision=None, text="Be exact.\r\n"):
        candidate = Candidate(text, (), Source("campaign", "one"), baseline_revision)
        arguments = rig.keys, rig.workshop.trusted, policy, candidate, Grader(), rig.clock()
        return await rig.database.write(open_release, *arguments)

    config = msgspec.structs.replace(rig.policy.config, study_scope=StudyScope("study"))
    study = await rig.database.write(create_policy, OPERATOR, rig.organization_id, config)
    for arguments, code in ([study], "study_not_releasable"), ([rig.policy, 1], "baseline_changed"):
        with pytest.raises(ConflictError) as refusal:
            await open_with(*arguments)
        assert refusal.value.code == code

    assert (await open_with(rig.policy)).id == (await open_with(rig.policy, text="Be exact.")).id
    await rig.hold_out()
    assert not await advance_release(rig.workshop, study)
    assert rig.models.sent == []
    assert b"Be exact" not in repr(await rig.rows(select(releases))).encode()


@embedded
async def test_a_record_that_was_changed_or_taken_out_fails_the_read(rig):
    release = await rig.to_canary()
    second = comparisons.c.number == 2
    (row,) = await rig.rows(select(comparisons).where(second))

    for tampering in (
        update(comparisons).where(second).values(record=row.record.replace("win", "tie")),
        delete(comparisons).where(second),
    ):
        await rig.execute(tampering)
        with pytest.raises(AlteredRecordError, match="Record 2 "):
            await rig.pairs(release)
