"""Proving a skill on held-out cohorts: a candidate before its canary, or an active skill again."""

import msgspec

from learning.calls.model import UncertainCallError
from learning.calls.steps import forget
from learning.evidence.members import MissingEvidenceError, read_members, require_readable
from learning.release import canary
from learning.release.cohorts import begin_search, search_on, spend
from learning.release.context import Context
from learning.release.endings import end_release, roll_back
from learning.release.paid_trials import PaidTrials, require_generation_binding
from learning.release.progress import Proving, Setting, Validated
from learning.release.receipts import Cohort, PairRecord, Recorder
from learning.release.release import Release, State, save_progress, save_release
from learning.release.rulebook import load_memory, save_memory
from learning.release.traffic import Traffic
from learning.release.validation import MAX_COHORTS, Validation, revalidate, validate
from ledger.clock import DAY_MS
from wire.skill import hash_text

# Nobody may ever reconcile a call, so its cohort waits no longer than this.
RECONCILING_MS = DAY_MS


async def advance_validation(context: Context, release: Release) -> bool:
    require_generation_binding(context.policy.config.generation_binding_id)
    proving = release.progress.proving
    if proving is None:
        proving = Proving(await context.read_traffic(lambda traffic: begin_search(traffic.end)))
    if not proving.cohort:
        return await _gather(context, release, proving)
    try:
        await _judge(context, release, proving)
    except MissingEvidenceError as missing:
        await context.decide(_abandon, release, proving, f"a request is {missing.limitation}")
    except UncertainCallError as doubt:
        if context.workshop.now_ms() < doubt.asked_at_ms + RECONCILING_MS:
            raise
        await context.decide(_abandon, release, proving, "a call is still uncertain after a day")
    return True


async def _gather(context: Context, release: Release, proving: Proving) -> bool:
    found = await context.read_traffic(
        search_on, release.terms.evidence_contract.scope, proving.search
    )
    proving = msgspec.structs.replace(proving, search=found.search)
    if found.setting:
        await context.decide(_freeze, release, proving, found.setting)
    elif proving != release.progress.proving:
        await context.workshop.database.write(save_progress, release, proving=proving)
    return not found.exhausted


def _freeze(recorder: Recorder, release: Release, proving: Proving, setting: Setting) -> None:
    member_ids = tuple(sorted(pick.member_id for pick in proving.search.picks))
    cohort = Cohort(release.progress.cohorts + 1, member_ids, hash_text("\n".join(member_ids)))
    search = msgspec.structs.replace(proving.search, picks=())
    frozen = msgspec.structs.replace(proving, search=search, cohort=member_ids)
    release = save_progress(
        recorder.tx, release, cohorts=cohort.number, proving=frozen, setting=setting
    )
    spend(recorder.tx, proving.search.picks)
    reason = f"Cohort {cohort.number} is {len(member_ids)} held-out requests."
    to: State | None = None if release.state == "active" else "validating"
    recorder.decide(release, "cohort", reason, to, cohort=cohort)


async def _judge(context: Context, release: Release, proving: Proving) -> None:
    await context.read_traffic(_require_whole, proving.cohort)
    trials = await context.trials(release, "validation")
    if release.state == "active":
        verdict = await revalidate(trials, proving.cohort, proving.near_misses)
    else:
        memory = await context.workshop.database.read(load_memory, release.endpoint_id)
        verdict = await validate(trials, proving.cohort, proving.near_misses, memory)
    pairs = await trials.records("validation", graded=verdict.comparison.graded)
    proof = await _proof(context, trials, verdict) if verdict.outcome == "passed" else None

    def conclude(recorder: Recorder) -> None:
        _require_whole(context.traffic(recorder.tx), proving.cohort)
        if release.state != "active":
            save_memory(recorder.tx, release.endpoint_id, verdict.memory)
        _conclude(recorder, context, release, proving, verdict, pairs, proof)

    await context.decide(conclude)


def _conclude(
    recorder: Recorder,
    context: Context,
    release: Release,
    proving: Proving,
    verdict: Validation,
    pairs: list[PairRecord],
    proof: Validated | None,
) -> None:
    tx, is_active = recorder.tx, release.state == "active"
    if verdict.outcome == "rejected" and not is_active:
        release = save_progress(tx, release, blamed=bool(verdict.harmed))
        release = end_release(
            recorder, release, "validation", verdict.reason, "rejected", validation=verdict
        )
    elif verdict.outcome == "rejected":
        release = recorder.decide(release, "validation", verdict.reason, validation=verdict)
        reason = "It failed revalidation, so it is no longer proven."
        signer = context.workshop.signer
        release = roll_back(recorder, signer, release, reason, blamed=bool(verdict.harmed))
    else:
        if proof:
            release = save_progress(tx, release, proving=None, proof=proof)
            release = save_release(tx, release, validated_at_ms=recorder.now_ms)
        else:
            near_misses = (*proving.near_misses, verdict.comparison)
            again = msgspec.structs.replace(proving, cohort=(), near_misses=near_misses)
            release = save_progress(tx, release, proving=again)
        to: State | None = None if is_active else "pending"
        release = recorder.decide(release, "validation", verdict.reason, to, validation=verdict)
        forget(tx, release.job_id("validation"))
    recorder.file_pairs(release, pairs)


def _abandon(recorder: Recorder, release: Release, proving: Proving, why: str) -> None:
    """Nothing takes a lost request's place, and the rest of its cohort stays spent."""
    reason = f"Cohort {release.progress.cohorts} is given up: {why}."
    again = msgspec.structs.replace(proving, cohort=(), abandoned=proving.abandoned + 1)
    is_active, may_retry = release.state == "active", again.abandoned < MAX_COHORTS
    if may_retry or is_active:
        release = save_progress(recorder.tx, release, proving=again if may_retry else None)
        recorder.decide(release, "cohort", reason, None if is_active else "pending")
        forget(recorder.tx, release.job_id("validation"))
    else:
        end_release(recorder, release, "cancellation", f"{reason} No more are tried.", "cancelled")


def _require_whole(traffic: Traffic, cohort: tuple[str, ...]) -> None:
    require_readable(read_members(traffic.tx, traffic.store, cohort, traffic.now_ms))


async def _proof(context: Context, trials: PaidTrials, verdict: Validation) -> Validated:
    """A canary's calls can go one at a time, so only one needs room for its worst case."""
    comparison, owner = verdict.comparison, context.policy.organization_id
    replay_microusd = comparison.candidate.cost_microusd / comparison.requests
    quote = context.workshop.calls.worst_case_microusd
    worst_microusd = max([await quote(owner, call) for call in trials.largest_calls.values()])
    reserve_microusd = canary.reserve_microusd(
        trials.mean_grade_microusd(), replay_microusd, worst_microusd
    )
    return Validated(comparison, reserve_microusd, replay_microusd)
