"""One round of an endpoint's releases, in the order in which they may spend."""

import msgspec
from sqlalchemy import Connection

from learning.calls.model import BudgetEmptyError, PausedError, WaitingError
from learning.calls.work import Workshop, soonest
from learning.policies.paying import require_running
from learning.policies.policy import Policy
from learning.release.canary_phase import advance_canary, begin_canary, withdraw_canary
from learning.release.candidate import Source
from learning.release.context import Context
from learning.release.endings import end_release, find_consequence, follow_skills
from learning.release.monitoring_phase import advance_monitoring, check_drift
from learning.release.opening import find_opened, open_release
from learning.release.release import (
    Release,
    StaleReleaseError,
    active_release,
    open_candidate,
    release_in_flight,
)
from learning.release.validation_phase import advance_validation
from ledger.clock import DAY_MS

# How long a release waits for traffic under an evidence contract that its policy has left.
STRANDED_MS = DAY_MS


class _Standing(msgspec.Struct, frozen=True):
    in_flight: Release | None
    active: Release | None


async def advance_release(workshop: Workshop, policy: Policy) -> bool:
    """True if there may be more to do at once. Otherwise, raises what it is waiting for."""
    if policy.enrolled_endpoint_id is None:
        return False
    try:
        return await _advance(Context(workshop, policy))
    except StaleReleaseError:
        return True


async def _advance(context: Context) -> bool:
    database, endpoint_id = context.workshop.database, context.policy.endpoint_id
    if await database.read(find_consequence, endpoint_id):
        await context.decide(follow_skills, context.workshop.signer, endpoint_id)
        return True
    now = await database.read(_read_standing, endpoint_id)
    if not (now.in_flight or now.active):
        return False
    try:
        await database.read(require_running, context.policy)
    except PausedError as pause:
        if now.in_flight and now.in_flight.state == "canary":
            await context.decide(
                withdraw_canary, context, now.in_flight, f"It is withdrawn. {pause}"
            )
            return True
        return False

    moved, waits = False, []
    for phase in (_canary, _monitoring, _drift, _validation):
        try:
            moved |= await phase(context, now)
        except WaitingError as wait:
            waits.append(wait)
            # What is left of the budget is not for work that comes later in the order.
            if isinstance(wait, BudgetEmptyError):
                break
        now = await database.read(_read_standing, endpoint_id)
    if waits and not moved:
        raise soonest(waits)
    return moved


def _read_standing(tx: Connection, endpoint_id: str) -> _Standing:
    return _Standing(release_in_flight(tx, endpoint_id), active_release(tx, endpoint_id))


async def _canary(context: Context, now: _Standing) -> bool:
    if (release := now.in_flight) and release.progress.arms:
        return await advance_canary(context, release, release.progress.arms)
    return False


async def _monitoring(context: Context, now: _Standing) -> bool:
    if (release := now.active) and release.progress.watching:
        return await advance_monitoring(context, release, release.progress.watching)
    return False


async def _drift(context: Context, now: _Standing) -> bool:
    release = now.active
    if now.in_flight or release is None or release.progress.watching is None:
        return False
    if _names_another_model(context.policy, release):
        return await _revalidate_for_model(context, release)
    return await check_drift(context, release, release.progress.watching)


async def _validation(context: Context, now: _Standing) -> bool:
    """A new candidate comes before the revalidation of the skill that it would replace."""
    release = now.in_flight
    if release is None:
        if now.active and now.active.progress.proving:
            return await advance_validation(context, now.active)
        return False
    if release.state == "canary":
        return False
    idle_ms = context.workshop.now_ms() - release.changed_at_ms
    if release.progress.proof:
        moved = await begin_canary(context, release, release.progress.proof)
    else:
        moved = await advance_validation(context, release)
    is_left = context.policy.config.validation_evidence_contract != release.terms.evidence_contract
    if not moved and idle_ms > STRANDED_MS and is_left:
        reason = "The policy has another evidence contract, and this one has too little traffic."
        await context.decide(end_release, release, "cancellation", reason, "cancelled")
        return True
    return moved


def _names_another_model(policy: Policy, release: Release) -> bool:
    contract = policy.config.validation_evidence_contract
    return contract is not None and contract.model != release.terms.evidence_contract.model


async def _revalidate_for_model(context: Context, release: Release) -> bool:
    """The skill's signature binds its model, so for another it is a candidate again."""
    workshop, policy, source = context.workshop, context.policy, Source("revalidation", release.id)
    if await workshop.database.read(find_opened, policy, source, release.skill_hash):
        return False
    candidate = msgspec.structs.replace(
        await workshop.database.read(open_candidate, workshop.keys, release),
        source=source,
        baseline_revision=release.skill_revision,
    )
    await workshop.database.write(
        open_release,
        *(workshop.keys, workshop.trusted, policy, candidate),
        release.terms.grader,
        workshop.now_ms(),
    )
    return True
