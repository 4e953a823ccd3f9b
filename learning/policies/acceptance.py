"""The acceptance checklist: which stages of learning a policy has completed at least once."""

from sqlalchemy import Connection, func, select

from learning.calibration.revisions import find_revision
from learning.calibration.tables import revisions
from learning.evidence.stores import read_store
from learning.evidence.windows import WINDOW_SIZE
from learning.policies.policy import Policy
from learning.release.reading import ReleaseCounts
from learning.release.tables import releases
from learning.review.tables import checkpoints
from learning.review.waiting import ReviewProgress
from ledger.accounts.actors import Actor
from ledger.database.rows import View, total
from ledger.runs.tables import NOT_SERVING, balances


class Phase(View, frozen=True):
    name: str
    complete: bool
    # What counts as proof that it is complete.
    receipt: str


def read_acceptance(
    tx: Connection,
    actor: Actor,
    policy: Policy,
    review: ReviewProgress,
    counts: ReleaseCounts,
) -> list[Phase]:
    ours = select(func.count()).select_from(releases)
    ours = ours.filter_by(endpoint_id=policy.endpoint_id, policy_id=policy.id)
    cohorts = tx.scalar(ours.where(releases.c.progress["cohorts"].as_integer() > 0))
    calibrated = find_revision(tx, policy.id, revisions.c.state == "accepted")
    paid_runs = select(total(balances.c.runs)).where(NOT_SERVING, balances.c.key_id == policy.id)
    # Matching on JSON text is safe here: a checkpoint's hash fixes its exact bytes.
    whole = checkpoints.c.record.contains(f'"coveredRequests":{WINDOW_SIZE},')
    is_covered = tx.scalar(
        select(select(checkpoints).filter_by(atlas_id=policy.id).where(whole).exists())
    )
    # A policy's first request starts its batch, which stays through every window and version.
    has_evidence = policy.id in read_store(tx, policy.organization_id, policy.endpoint_id).batches
    phases = (
        ("member_access", actor.role == "developer", "this read, made with a developer token"),
        ("enrolment", has_evidence, "a request kept in the learning lane"),
        ("coverage", is_covered, f"a checkpoint that covers all {WINDOW_SIZE} of its members"),
        ("lane_boundaries", cohorts, "a held-out cohort, frozen apart from what was reviewed"),
        ("calibration", calibrated, "a grader that cleared the bar on a signed set"),
        ("validation", counts.validated, "a candidate that passed every gate"),
        ("canary", counts.activated, "a canary that passed beside its control"),
        ("signed_adoption", counts.activated, "an activation, which names a run that used it"),
        ("rollback", counts.rolled_back, "a learned skill or a canary that was rolled back"),
        ("costs", tx.scalar(paid_runs), "a run of learning's own in the ledger"),
        ("results", review.atlas_version, "a version of the Failure Atlas"),
    )
    return [Phase(name, bool(found), receipt) for name, found, receipt in phases]
