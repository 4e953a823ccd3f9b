"""Budget continuation: more money for a proof that has not begun its review, and nothing else."""

from collections.abc import Iterator
from typing import Annotated

import msgspec
from msgspec import Meta
from sqlalchemy import Connection, insert, select

from learning.calls.blockers import Problem
from learning.calls.leases import is_leased
from learning.calls.limits import Exposure, lock_spending, read_exposure
from learning.evidence.windows import newest_windows
from learning.policies.config import PolicyState
from learning.policies.enrolment import amend_policy
from learning.policies.policy import Policy, load_policy
from learning.proofs.groups import SharedBudget, read_shared_budget
from learning.proofs.membership import membership_hash
from learning.proofs.paying import budget_limit
from learning.proofs.proof import PROOF_JOB, Proof, open_proof
from learning.proofs.tables import supplements
from learning.review.reviews import find_review
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import begin_change
from ledger.clock import now_ms
from ledger.database.rows import View, fetch_all
from ledger.errors import ConflictError, InvalidError
from ledger.money import MAX_MICROUSD, format_usd
from ledger.runs.tables import unresolved
from wire.skill import hash_text


class Supplement(View, frozen=True):
    number: int
    supplemental_microusd: int
    snapshot_hash: str
    granted_by: str
    granted_at_ms: int


class BudgetSnapshot(View, frozen=True):
    # Of all that follows.
    snapshot_hash: str
    policy_revision: int
    model: str
    membership_hash: str
    # The plan's, with every supplement.
    budget_microusd: int
    remaining_microusd: int
    exposure: Exposure
    supplements: list[Supplement]
    shared_budget: SharedBudget | None
    # With none, a continuation is accepted.
    blockers: list[Problem]


class Continuation(View, frozen=True, forbid_unknown_fields=True):
    snapshot_hash: str
    supplemental_microusd: Annotated[int, Meta(ge=1, le=MAX_MICROUSD)]


def read_snapshot(
    tx: Connection, actor: Actor, organization_id: str, proof_id: str
) -> BudgetSnapshot:
    proof = open_proof(tx, actor, organization_id, proof_id, "evals:read")
    policy, limit = load_policy(tx, proof_id), budget_limit(tx, proof)
    exposure = read_exposure(tx, limit)
    shared = read_shared_budget(tx, proof.group_id) if proof.group_id else None
    granted = select(supplements).filter_by(proof_id=proof_id).order_by(supplements.c.number)
    snapshot = BudgetSnapshot(
        snapshot_hash="",
        policy_revision=policy.revision,
        model=proof.grader.model,
        membership_hash=membership_hash(tx, proof_id),
        budget_microusd=limit.cap_microusd,
        remaining_microusd=max(exposure.room_microusd(limit), 0),
        exposure=exposure,
        supplements=fetch_all(tx, granted, Supplement),
        shared_budget=shared,
        blockers=list(_find_blockers(tx, proof, policy, exposure, shared)),
    )
    digest = hash_text(msgspec.json.encode([proof_id, snapshot]).decode())
    return msgspec.structs.replace(snapshot, snapshot_hash=digest)


def continue_budget(
    tx: Connection, actor: Actor, organization_id: str, proof_id: str, asked: Continuation
) -> BudgetSnapshot:
    """The snapshot afterwards, whose last supplement is this one. The proof stays paused."""
    lock_spending(tx, organization_id)
    begin_change(tx, actor, organization_id)
    now = read_snapshot(tx, actor, organization_id, proof_id)
    if now.blockers:
        raise ConflictError(now.blockers[0].message, code=now.blockers[0].code)
    if asked.snapshot_hash != now.snapshot_hash:
        raise ConflictError(
            "The budget has changed since that snapshot. Read it again, and decide afresh.",
            code="snapshot_stale",
        )
    if not 0 < asked.supplemental_microusd <= MAX_MICROUSD - now.budget_microusd:
        raise InvalidError("A supplement is above zero, and keeps the budget under $1 billion.")
    if now.shared_budget and asked.supplemental_microusd > now.shared_budget.remaining_microusd:
        raise ConflictError(
            f"The shared budget has {format_usd(now.shared_budget.remaining_microusd)} left, and "
            "its ceiling never rises.",
            code="shared_budget_reached",
        )
    number = len(now.supplements) + 1
    granted = number, asked.supplemental_microusd, now.snapshot_hash, actor.name, now_ms()
    tx.execute(insert(supplements).values((proof_id, *granted)))
    return read_snapshot(tx, actor, organization_id, proof_id)


def pause_for_top_up(
    tx: Connection, actor: Actor, organization_id: str, proof_id: str
) -> PolicyState:
    """Gives the state that it was in. Raises if pausing would not be enough."""
    for each in read_snapshot(tx, actor, organization_id, proof_id).blockers:
        if each.code not in ("study_not_paused", "study_not_idle"):
            raise ConflictError(each.message, code=each.code)
    policy = load_policy(tx, proof_id)
    amend_policy(tx, actor, policy, state="paused")
    return policy.config.state


def top_up(
    tx: Connection, actor: Actor, organization_id: str, proof_id: str, microusd: int
) -> bool:
    """Add to a paused proof's budget and its policy's caps, and resume it. False if not idle."""
    asked = Continuation(
        read_snapshot(tx, actor, organization_id, proof_id).snapshot_hash, microusd
    )
    try:
        continue_budget(tx, actor, organization_id, proof_id, asked)
    except ConflictError as refusal:
        if refusal.code == "study_not_idle":
            return False
        raise
    policy = load_policy(tx, proof_id)
    amend_policy(
        tx,
        actor,
        policy,
        state="enabled",
        daily_cap_microusd=policy.config.daily_cap_microusd + microusd,
        monthly_cap_microusd=policy.config.monthly_cap_microusd + microusd,
    )
    return True


def _find_blockers(
    tx: Connection, proof: Proof, policy: Policy, exposure: Exposure, shared: SharedBudget | None
) -> Iterator[Problem]:
    """Those that will never go come first."""
    if proof.ending:
        yield Problem("proof_ended", f"The proof is over: it is {proof.state}.")
    if find_review(tx, proof.id) or newest_windows(tx, proof.id, 1):
        yield Problem(
            "review_started",
            "Its review has begun, so more money could follow its results. Run another version.",
        )
    if shared and shared.reservation_overrun:
        yield Problem("reservation_overrun", "An overage has stopped its budget group.")
    doubtful = select(unresolved).filter_by(organization_id=proof.organization_id, key_id=proof.id)
    if tx.scalar(select(doubtful.exists())):
        yield Problem("uncertain_charges", "It has uncertain runs. Reconcile them first.")
    if policy.config.state != "paused":
        yield Problem("study_not_paused", "Pause the proof first.")
    if is_leased(tx, PROOF_JOB, proof.id) or exposure.outstanding_microusd:
        yield Problem("study_not_idle", "Its work is still under way. Wait until that ends.")
