"""When a proof starts and ends, and what may change in between."""

from msgspec.structs import replace
from sqlalchemy import Connection, select

from learning.calls.leases import wake
from learning.calls.limits import lock_spending
from learning.calls.steps import forget
from learning.policies.policy import Policy
from learning.proofs.cases import SET_SIZES
from learning.proofs.membership import count_cases
from learning.proofs.proof import (
    PROOF_JOB,
    Ending,
    Proof,
    State,
    find_proof,
    move_proof,
    open_proof,
)
from learning.proofs.tables import proofs
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import begin_change
from ledger.clock import now_ms
from ledger.database.rows import View
from ledger.errors import ConflictError


def follow_policy(tx: Connection, before: Policy, after: Policy, at_ms: int) -> None:
    """Called after any policy changes. It refuses a change to a proof's plan, and resumes one."""
    proof = find_proof(tx, after.id) if after.config.study_scope else None
    if proof is None:
        return
    planned = before.config
    if proof.state == "loading":
        planned = replace(planned, calibration_set_id=after.config.calibration_set_id)
    if planned.differs_in_substance(after.config):
        raise ConflictError(
            "Of a proof's policy only `state`, `name` and the caps can change, and "
            "`calibrationSetId` until it starts. Create another version of the study.",
            code="proof_plan_immutable",
        )
    start_if_ready(tx, proof, after, at_ms)


def start_if_ready(tx: Connection, proof: Proof, policy: Policy, at_ms: int) -> None:
    """Start or resume it, if it is enabled and has its cases and its references."""
    if proof.ending or policy.config.state == "paused" or not policy.config.calibration_set_id:
        return
    if proof.state == "loading":
        loaded = count_cases(tx, proof.id)
        # The references may have come as calibration captures.
        if any(loaded[name] < SET_SIZES[name] for name in ("development", "final")):
            return
        move_proof(tx, proof, "calibrating")
    wake(tx, PROOF_JOB, proof.id, at_ms)


def cancel_proof(tx: Connection, actor: Actor, organization_id: str, proof_id: str) -> Ending:
    """One that has ended keeps its ending."""
    lock_spending(tx, organization_id)
    begin_change(tx, actor, organization_id)
    ending = Ending("cancelled", "An admin cancelled it.", now_ms())
    # Its job may move it on between the read and the write.
    while (proof := open_proof(tx, actor, organization_id, proof_id, "evals:run")).ending is None:
        end_proof(tx, proof, "cancelled", ending)
    return proof.ending


def end_proof(
    tx: Connection, /, proof: Proof, state: State, ending: Ending, **records: View
) -> bool:
    """Its answers are erased, and its runs stay. False if it has moved since it was read."""
    lock_spending(tx, proof.organization_id)
    if not move_proof(tx, proof, state, ending=ending, **records):
        return False
    forget(tx, proof.calibration_job_id)
    forget(tx, proof.job_id)
    if proof.group_id:
        # They may be waiting for what it had earmarked.
        running = proofs.c.ending.is_(None), proofs.c.state != "loading"
        others = select(proofs.c.id).filter_by(group_id=proof.group_id).where(*running)
        for other_id in sorted(tx.scalars(others)):
            wake(tx, PROOF_JOB, other_id, ending.at_ms)
    return True
