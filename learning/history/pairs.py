"""A release's compared pairs, each seen as a submission and, if it counted, as a paired receipt."""

import math
import statistics
from typing import Literal

import msgspec

from learning.history.pages import require
from learning.history.selections import EvidenceKind, HistoryStruct
from learning.history.walks import Details, Evidence, RecordedActor, title_of
from learning.release.receipts import ArmResult, PairRecord
from learning.release.records import Entry
from learning.release.release import Release, State
from learning.skills.events import GATEWAY_ACTOR

ProcedureState = Literal["Candidate", "Active", "Rejected", "Suspended"]
TrialPhase = Literal["Qualification", "Monitoring"]
AdmissionReason = Literal["accepted", "incomplete_evidence", "utility_unknown"]

STATES: dict[State, ProcedureState] = {
    "pending": "Candidate",
    "validating": "Candidate",
    "canary": "Candidate",
    "active": "Active",
    "rejected": "Rejected",
    "cancelled": "Rejected",
    "superseded": "Suspended",
    "rolled_back": "Suspended",
}


class Measurements(HistoryStruct, frozen=True):
    case_id: str
    phase: TrialPhase
    evidence_ref: str
    baseline_utility: float | None
    candidate_utility: float | None
    # In micro-USD.
    candidate_cost_units: int | None
    candidate_latency_ms: int | None


class PairedEvaluation(Measurements, frozen=True):
    evaluator_id: str
    evaluation_contract: str


class PairedReceipt(HistoryStruct, frozen=True):
    """`original` is the stored record, with each dimension's score and the ids of its runs."""

    evaluation: PairedEvaluation
    state_after: ProcedureState
    recorded_at_millis: int
    original: Entry[PairRecord]


class TrialSubmission(Measurements, frozen=True):
    policy_id: str
    context_id: str
    baseline_revision: str
    status: Literal["complete", "incomplete"]
    detail: str


class AdmissionReceipt(HistoryStruct, frozen=True, kw_only=True):
    """Accepted means that the pair was counted, and not that it was won or the skill released."""

    schema_version: Literal[1] = 1
    tenant: str
    namespace: str
    procedure_id: str
    actor: RecordedActor
    submission: TrialSubmission
    outcome: Literal["accepted", "incomplete"]
    reason: AdmissionReason
    state_after: ProcedureState
    evaluation: PairedReceipt | None
    recorded_at_millis: int
    original: Entry[PairRecord]


class SubmissionDetails(Details, frozen=True, tag="evaluation_submission"):
    record: AdmissionReceipt


class PairDetails(Details, frozen=True, tag="paired_evaluation"):
    record: PairedReceipt


def evidence_of(release: Release, kind: EvidenceKind, entry: Entry[PairRecord]) -> Evidence | None:
    """None if a paired receipt is asked of a pair that did not count."""
    admitted = _admission(release, entry)
    given, at_ms = admitted.submission, admitted.recorded_at_millis
    if kind == "evaluation_submission":
        title, details = title_of(given.detail), SubmissionDetails(admitted)
        return Evidence(given.case_id, title, admitted.outcome, None, at_ms, details)
    if admitted.evaluation is None:
        return None
    title, paired = title_of(given.evidence_ref), PairDetails(admitted.evaluation)
    return Evidence(given.case_id, title, given.phase, None, at_ms, paired)


def phase_of(pair: PairRecord) -> TrialPhase:
    """All that follows activation is monitoring, so a release's qualifying pairs come first."""
    is_revalidation = pair.phase == "validation" and pair.state_after in ("active", "rolled_back")
    return "Monitoring" if pair.phase == "monitoring" or is_revalidation else "Qualification"


def _admission(release: Release, entry: Entry[PairRecord]) -> AdmissionReceipt:
    pair, terms = entry.record, release.terms
    for arm in (pair.baseline, pair.candidate):
        _check_arm(release, entry.number, arm)
    measured = msgspec.structs.asdict(_measurements(entry))
    reason, state = _reason(pair), STATES[pair.state_after]
    evaluation = PairedEvaluation(
        **measured, evaluator_id=terms.grader.hash, evaluation_contract=terms.contract_hash
    )
    is_accepted = reason == "accepted"
    return AdmissionReceipt(
        tenant=release.organization_id,
        namespace=release.endpoint_id,
        procedure_id=release.id,
        # Learning's runs are charged to their policy, as an application's are to its key.
        actor=RecordedActor(GATEWAY_ACTOR, release.policy_id),
        submission=TrialSubmission(
            **measured,
            policy_id=release.policy_id,
            context_id=terms.contract_id,
            baseline_revision=terms.baseline_hash or "none",
            status="complete" if is_accepted else "incomplete",
            detail=_detail(pair),
        ),
        outcome="accepted" if is_accepted else "incomplete",
        reason=reason,
        state_after=state,
        evaluation=PairedReceipt(evaluation, state, pair.at_ms, entry) if is_accepted else None,
        recorded_at_millis=pair.at_ms,
        original=entry,
    )


def _measurements(entry: Entry[PairRecord]) -> Measurements:
    pair = entry.record
    return Measurements(
        case_id=f"pair-{entry.number}",
        phase=phase_of(pair),
        evidence_ref=f"{pair.phase}:{pair.member_id}",
        baseline_utility=pair.baseline.utility,
        candidate_utility=pair.candidate.utility,
        candidate_cost_units=pair.candidate.cost_microusd,
        candidate_latency_ms=pair.candidate.latency_ms,
    )


def _check_arm(release: Release, number: int, arm: ArmResult) -> None:
    if arm.scores is None:
        return
    subject = f"Pair {number} of release {release.id}"
    dimensions = {each.id for each in release.terms.contract.dimensions}
    require(arm.scores.keys() == dimensions, subject, "it was scored under another contract")
    if known := [score for score in arm.scores.values() if score is not None]:
        agrees = arm.utility is not None and math.isclose(arm.utility, statistics.fmean(known))
        require(agrees, subject, "its utility is not the mean of its scores")


def _reason(pair: PairRecord) -> AdmissionReason:
    if pair.candidate.scores is None:
        return "incomplete_evidence"
    return "utility_unknown" if pair.outcome == "incomparable" else "accepted"


def _detail(pair: PairRecord) -> str:
    occasion = f"{pair.phase} cohort {pair.cohort}" if pair.cohort else pair.phase
    if pair.draw:
        occasion += f", confirming draw {pair.draw}"
    outcome = pair.outcome.replace("_", " ").capitalize()
    before, after = pair.baseline.utility, pair.candidate.utility
    if before is None or after is None:
        return f"{outcome} in {occasion}"
    return f"{outcome} in {occasion}: baseline {before:.2f}, candidate {after:.2f}"
