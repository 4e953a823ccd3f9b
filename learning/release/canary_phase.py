"""A validated skill's canary: starting it, counting its arms, and acting on their verdict."""

import math

import msgspec
from sqlalchemy import Connection

from learning.calls.limits import earmark
from learning.calls.model import UncertainCallError, WaitingError
from learning.calls.steps import forget
from learning.evidence.members import MissingEvidenceError
from learning.policies.paying import payer_of, require_running
from learning.policies.policy import load_policy
from learning.release import canary
from learning.release.canary import Arrival, CanaryVerdict, judge_canary
from learning.release.context import Context
from learning.release.endings import (
    find_consequence,
    follow_skills,
    remember_harm,
    revoke,
    roll_back,
)
from learning.release.monitoring import start_monitor
from learning.release.paid_trials import require_generation_binding
from learning.release.progress import Arms, Lull, Validated, Watching
from learning.release.receipts import Activation, Assignment, PairRecord, Recorder, Signing
from learning.release.release import (
    Release,
    StaleReleaseError,
    open_candidate,
    save_progress,
    save_release,
)
from learning.release.traffic import STRETCH, Traffic, served_of
from learning.skills.canaries import promote_canary, start_canary
from learning.skills.events import GATEWAY_ACTOR
from learning.skills.lineup import CANARY_ONE_IN
from learning.skills.revisions import load_revision
from ledger.clock import HOUR_MS

# One huge conversation could fill the control arm without end.
MAX_CONTROL_REQUESTS = 10_000
# Each judging goes over all the grades so far, so the arm must grow by this share between two.
_GROWTH_TO_JUDGE = 0.2
# Traffic that is just enough would miss the deadline half of the time.
_TRAFFIC_MARGIN = 1.2
# More than one worker's death leaves uncertain. Past this, Google is failing and the canary waits.
MAX_UNGRADED = 16


async def begin_canary(context: Context, release: Release, proof: Validated) -> bool:
    """Its validation stands, however often a canary has been withdrawn."""
    require_generation_binding(context.policy.config.generation_binding_id)
    database, at_ms = context.workshop.database, context.workshop.now_ms()
    if lull := release.progress.lull:
        end = await context.read_traffic(lambda traffic: traffic.end)
        periods = max(1, (at_ms - lull.since_ms) / (context.policy.config.canary_hours * HOUR_MS))
        if end - lull.start < lull.requests_needed * periods:
            if periods > 1:
                # More of the traffic may be in scope by now, which only a canary can find out.
                needed = max(lull.requests_needed // 2, _with_margin(0))
                await database.write(save_progress, release, lull=Lull(needed, end, at_ms))
            return False
    await database.write(_start, context, release, proof)
    return True


async def advance_canary(context: Context, release: Release, arms: Arms) -> bool:
    arms, is_behind = await context.read_traffic(_count_on, release, arms)
    if arms != release.progress.arms:
        release = await context.workshop.database.write(save_progress, release, arms=arms)
    is_late = context.workshop.now_ms() >= arms.deadline_ms and not is_behind
    has_grown = len(arms.canary) > arms.judged * (1 + _GROWTH_TO_JUDGE)
    if not (is_late or has_grown or _is_full(arms)):
        return is_behind
    try:
        return await _judge(context, release, arms, is_late=is_late) or is_behind
    except WaitingError as waiting:
        if is_late:
            # It must not go on serving ungraded.
            await context.decide(withdraw_canary, context, release, f"Its time ran out. {waiting}")
        elif not is_behind:
            raise
        return True


def withdraw_canary(
    recorder: Recorder,
    context: Context,
    release: Release,
    reason: str,
    verdict: CanaryVerdict | None = None,
) -> Release:
    """Back to pending. After too little traffic, the next canary waits for more."""
    _require_current(recorder.tx, release)
    revoke(recorder, context.workshop.signer, release, reason, GATEWAY_ACTOR)
    lull, end = None, context.traffic(recorder.tx).end
    if (arms := release.progress.arms) and recorder.now_ms >= arms.deadline_ms:
        lull = Lull(_requests_needed(arms), end, recorder.now_ms)
    release = save_progress(recorder.tx, release, arms=None, lull=lull)
    release = recorder.decide(release, "canary", reason, "pending", canary=verdict)
    forget(recorder.tx, release.job_id("canary"))
    return release


def _start(tx: Connection, context: Context, release: Release, proof: Validated) -> None:
    workshop, reserve_microusd = context.workshop, proof.canary_reserve_microusd
    payer, config = payer_of(context.policy), context.policy.config
    binding_ids = config.generation_binding_id, config.evaluation_binding_id
    earmark(tx, payer, release.job_id("canary"), reserve_microusd, workshop.now_ms(), binding_ids)
    recorder = context.recorder(tx)
    require_running(tx, load_policy(tx, release.policy_id))
    _require_current(tx, release)
    skill = start_canary(
        tx,
        workshop.signer,
        release.organization_id,
        release.endpoint_id,
        open_candidate(tx, workshop.keys, release).text,
        release.terms.evidence_contract.scope,
        f"release {release.number}",
        recorder.now_ms,
    )
    end = context.traffic(tx).end
    arms = Arms(end, end, recorder.now_ms + context.policy.config.canary_hours * HOUR_MS)
    release = save_release(tx, release, skill_revision=skill.revision)
    release = save_progress(tx, release, arms=arms, lull=None)
    key_id = load_revision(tx, release.endpoint_id, skill.revision).key_id
    signing = Signing(skill.revision, skill.hash, key_id, skill.expires_at_ms)
    release = recorder.decide(
        release, "signing", f"It is revision {skill.revision}.", signing=signing
    )
    percent = 100 // CANARY_ONE_IN
    assignment = Assignment(skill.revision, percent, arms.deadline_ms, reserve_microusd)
    reason = f"It goes to {percent}% of the conversations in its scope."
    recorder.decide(release, "assignment", reason, "canary", assignment=assignment)


def _count_on(traffic: Traffic, release: Release, arms: Arms) -> tuple[Arms, bool]:
    """Through one more stretch. Say too whether there are more."""
    if _is_full(arms):
        return arms, False
    cursor = min(arms.cursor + STRETCH, traffic.end)
    treated, control = list(arms.canary), list(arms.control)
    for member in traffic.between(arms.cursor, cursor):
        in_time = member.completed_at_ms <= arms.deadline_ms
        if member.canary_revision == release.skill_revision and in_time and served_of(member):
            (treated if member.skill_hash == release.skill_hash else control).append(
                member.sequence
            )
    counted = {"canary": tuple(treated), "control": tuple(control[:MAX_CONTROL_REQUESTS])}
    return msgspec.structs.replace(arms, cursor=cursor, **counted), cursor < traffic.end


async def _judge(context: Context, release: Release, arms: Arms, *, is_late: bool) -> bool:
    members = await context.read_traffic(Traffic.at, [*arms.canary, *arms.control])
    counted = {member.sequence: served for member in members if (served := served_of(member))}
    treated = set(arms.canary)
    arrivals = [
        Arrival("candidate" if sequence in treated else "baseline", served)
        for sequence, served in counted.items()
    ]
    trials = await context.trials(release, "canary")
    try:
        verdict = await judge_canary(trials, arrivals, deadline_passed=is_late)
    except MissingEvidenceError:
        verdict = None
    except UncertainCallError:
        # Were it to wait, a harmful canary would serve until its deadline.
        if not trials.ungraded or arms.ungraded + len(trials.ungraded) > MAX_UNGRADED:
            raise
        verdict = None
    if verdict and verdict.outcome != "waiting":
        pairs = await trials.records("canary")
        await context.decide(_conclude, context, release, verdict, pairs)
        return True
    # A request whose content has gone, or whose grade never came, counts in neither arm.
    lost = trials.unreadable | trials.ungraded
    kept = [each for each, served in counted.items() if served.case not in lost]
    left = msgspec.structs.replace(
        arms,
        canary=tuple(each for each in kept if each in treated),
        control=tuple(each for each in kept if each not in treated),
        judged=verdict.canary_requests if verdict else 0,
        ungraded=arms.ungraded + len(trials.ungraded),
    )
    await context.workshop.database.write(save_progress, release, arms=left)
    return verdict is None or _is_full(arms)


def _conclude(
    recorder: Recorder,
    context: Context,
    release: Release,
    verdict: CanaryVerdict,
    pairs: list[PairRecord],
) -> None:
    if verdict.outcome == "expired":
        release = withdraw_canary(recorder, context, release, verdict.reason, verdict)
    else:
        release = recorder.decide(release, "canary", verdict.reason, canary=verdict)
    if verdict.outcome == "passed":
        release = _activate(recorder, context, release, verdict)
    elif verdict.outcome == "failed":
        remember_harm(recorder.tx, release, verdict.harmed)
        signer = context.workshop.signer
        release = roll_back(recorder, signer, release, verdict.reason, blamed=bool(verdict.harmed))
    recorder.file_pairs(release, pairs)


def _activate(
    recorder: Recorder, context: Context, release: Release, verdict: CanaryVerdict
) -> Release:
    tx, revision = recorder.tx, release.skill_revision or 0
    require_running(tx, load_policy(tx, release.policy_id))
    _require_current(tx, release)
    first_run_id = load_revision(tx, release.endpoint_id, revision).first_run_id
    if first_run_id is None:
        message = f"No run shows that Google answered with revision {revision}."
        raise WaitingError("adoption_unproven", message)
    promote_canary(tx, release.organization_id, release.endpoint_id, revision)
    proof = release.progress.proof
    monitor = start_monitor(verdict.levels, proof.replay_microusd if proof else 0)
    watching = Watching(context.traffic(tx).end, monitor)
    release = save_progress(tx, release, arms=None, watching=watching, supporters=())
    release = save_release(tx, release, activated_at_ms=recorder.now_ms)
    reason = "It goes to every call in its scope."
    activation = Activation(revision, first_run_id)
    release = recorder.decide(release, "activation", reason, "active", activation=activation)
    forget(tx, release.job_id("canary"))
    follow_skills(recorder, context.workshop.signer, release.endpoint_id)
    return release


def _require_current(tx: Connection, release: Release) -> None:
    """A person may have changed the skills, or withdrawn evidence, since this round began."""
    if find_consequence(tx, release.endpoint_id):
        raise StaleReleaseError("The endpoint's skills or evidence have changed meanwhile.")


def _is_full(arms: Arms) -> bool:
    return min(len(arms.canary), len(arms.control)) >= canary.ARM_SIZE


def _requests_needed(arms: Arms) -> int:
    """Of all the endpoint's requests, going by the share of them that reached the smaller arm."""
    # Counting stops once both arms are full.
    seen, smaller = arms.cursor - arms.start, min(len(arms.canary), len(arms.control))
    is_telling = seen >= canary.ARM_SIZE * CANARY_ONE_IN
    return _with_margin(canary.ARM_SIZE * seen / max(smaller, 1) if is_telling else 0)


def _with_margin(requests: float) -> int:
    """Never less than a canary needs when all of the traffic is in its scope."""
    return math.ceil(max(requests, canary.ARM_SIZE * CANARY_ONE_IN) * _TRAFFIC_MARGIN)
