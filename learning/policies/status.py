"""Where a policy stands. It reads counters and never the evidence, so its time stays flat."""

from collections.abc import Iterator

import msgspec
from sqlalchemy import Connection, select

from learning.calibration.reading import CalibrationStatus, calibration_blockers, read_calibration
from learning.evidence.progress import Progress, read_progress
from learning.policies.acceptance import Phase, read_acceptance
from learning.policies.access import is_study_on_enrolled_endpoint, open_policy
from learning.policies.blockers import Blocker, PolicyFacts, find_blockers
from learning.policies.changes import read_wait
from learning.policies.config import PolicyConfig
from learning.policies.consents import load_consent
from learning.policies.contracts import load_contract
from learning.policies.costs import Costs, read_costs
from learning.policies.policy import Policy
from learning.proofs.proof import find_proof
from learning.proofs.reading import ControlledProof, view_proof
from learning.release.reading import ReleaseCounts, count_releases
from learning.release.waiting import release_blockers
from learning.review.waiting import ReviewProgress, read_review_progress, review_blockers
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import get_organization
from ledger.accounts.tables import bindings, credentials


class PolicyStatus(Policy, frozen=True):
    progress: Progress
    costs: Costs
    blockers: list[Blocker]
    review: ReviewProgress
    releases: ReleaseCounts
    calibration: CalibrationStatus
    acceptance: list[Phase]
    controlled_proof: ControlledProof | None


def read_policy(
    tx: Connection, actor: Actor, organization_id: str, policy_id: str, at_ms: int
) -> PolicyStatus:
    policy = open_policy(tx, actor, organization_id, policy_id, "evals:read")
    facts = PolicyFacts(
        config=policy.config,
        organization=get_organization(tx, actor, organization_id),
        consent=load_consent(tx, organization_id, policy.config.evidence_policy_id),
        contract=load_contract(tx, organization_id, policy.config.evaluation_contract_id),
        is_study_on_enrolled_endpoint=is_study_on_enrolled_endpoint(tx, policy),
        empty_binding_ids=_empty_binding_ids(tx, policy.config),
        costs=read_costs(tx, policy, at_ms),
    )
    review, releases = read_review_progress(tx, policy), count_releases(tx, policy)
    calibration = read_calibration(tx, policy, at_ms)
    proof = view_proof(tx, stored) if (stored := find_proof(tx, policy.id)) else None
    work_blockers = (
        filter(None, [proof.blocker]) if proof else _work_blockers(tx, policy, calibration, at_ms)
    )
    return PolicyStatus(
        **msgspec.structs.asdict(policy),
        progress=read_progress(tx, policy),
        costs=facts.costs,
        blockers=find_blockers(facts, work_blockers),
        review=review,
        releases=releases,
        calibration=calibration,
        acceptance=read_acceptance(tx, actor, policy, review, releases),
        controlled_proof=proof,
    )


def _work_blockers(
    tx: Connection, policy: Policy, calibration: CalibrationStatus, at_ms: int
) -> Iterator[Blocker]:
    if wait := read_wait(tx, policy):
        yield wait
    yield from review_blockers(tx, policy)
    yield from release_blockers(tx, policy, at_ms)
    yield from calibration_blockers(tx, policy, calibration, at_ms)


def _empty_binding_ids(tx: Connection, config: PolicyConfig) -> frozenset[str]:
    """A managed pool can draw on GEMINI_API_KEY, which the database knows nothing of."""
    named = bindings.c.id.in_([config.generation_binding_id, config.evaluation_binding_id])
    held = select(credentials.c.id).where(credentials.c.binding_id == bindings.c.id).exists()
    return frozenset(
        tx.scalars(select(bindings.c.id).filter_by(funding="byok").where(named, ~held))
    )
