"""Freezing a candidate. Every release begins here, whoever proposed it."""

import msgspec
from sqlalchemy import Connection, insert

from learning.calibration.standing import is_calibrated
from learning.calls.leases import wake
from learning.judges.judge import Grader
from learning.policies.changes import POLICY_JOB
from learning.policies.contracts import load_contract
from learning.policies.policy import Policy
from learning.release.candidate import Candidate, Source
from learning.release.progress import Progress
from learning.release.receipts import Recorder
from learning.release.release import Release, Terms, find_release, load_releases, release_in_flight
from learning.release.rulebook import Baseline, load_baseline
from learning.release.tables import releases
from learning.skills.publishing import checked_text
from ledger.accounts.revision import raise_revision
from ledger.accounts.vault import MasterKeys, load_cipher
from ledger.database.rows import new_id
from ledger.errors import ConflictError
from wire.skill import TrustedKeys, hash_text


def open_release(
    tx: Connection,
    keys: MasterKeys,
    trusted: TrustedKeys,
    policy: Policy,
    candidate: Candidate,
    grader: Grader,
    now_ms: int,
    supporters: tuple[tuple[str, ...], ...] = (),
) -> Release:
    """The caller has screened the candidate. The same one again gives the same release."""
    if policy.enrolled_endpoint_id is None:
        raise ConflictError(
            "A study never releases a skill. Use the endpoint's own policy.",
            code="study_not_releasable",
        )
    candidate = msgspec.structs.replace(candidate, text=checked_text(candidate.text))
    skill_hash = hash_text(candidate.text)
    # In the order in which a worker takes these two locks.
    wake(tx, POLICY_JOB, policy.id, now_ms)
    raise_revision(tx, policy.organization_id)
    if same := find_opened(tx, policy, candidate.source, skill_hash):
        return same
    if other := release_in_flight(tx, policy.endpoint_id):
        raise ConflictError(
            f"Release {other.number} is in flight, and an endpoint has one at a time.",
            code="release_in_flight",
        )
    baseline = load_baseline(tx, keys, trusted, policy, now_ms)
    latest, release_id = find_release(tx, policy.endpoint_id), new_id()
    cipher = load_cipher(tx, keys, policy.organization_id)
    release = Release(
        id=release_id,
        organization_id=policy.organization_id,
        endpoint_id=policy.endpoint_id,
        policy_id=policy.id,
        number=latest.number + 1 if latest else 1,
        state="pending",
        skill_hash=skill_hash,
        source=candidate.source,
        terms=_terms(tx, policy, candidate, baseline, grader, now_ms),
        sealed_candidate=cipher.seal(msgspec.json.encode(candidate), release_id),
        progress=Progress(supporters=supporters),
        created_at_ms=now_ms,
        changed_at_ms=now_ms,
    )
    tx.execute(insert(releases).values(msgspec.to_builtins(release, builtin_types=[bytes])))
    reason = f"The candidate of {candidate.source.kind} {candidate.source.id} is frozen."
    return Recorder(tx, keys, now_ms).decide(release, "freezing", reason)


def find_opened(tx: Connection, policy: Policy, source: Source, skill_hash: str) -> Release | None:
    """A revalidation is opened once for each evidence contract, and any other just once."""
    contract = policy.config.validation_evidence_contract
    for release in load_releases(tx, policy.endpoint_id, releases.c.skill_hash == skill_hash):
        is_new = source.kind == "revalidation" and release.terms.evidence_contract != contract
        if release.source == source and not is_new:
            return release
    return None


def _terms(
    tx: Connection,
    policy: Policy,
    candidate: Candidate,
    baseline: Baseline,
    grader: Grader,
    now_ms: int,
) -> Terms:
    config = policy.config
    if config.validation_evidence_contract is None:
        raise ConflictError(
            "The policy has no `validationEvidenceContract`, so no cohort can be chosen.",
            code="evidence_contract_missing",
        )
    if candidate.baseline_revision != baseline.revision:
        raise ConflictError(
            "The endpoint's skill has changed since the candidate was written.",
            code="baseline_changed",
        )
    contract = load_contract(tx, policy.organization_id, config.evaluation_contract_id)
    contract.require_active()
    known = {rule.text for rule in baseline.rules}
    return Terms(
        policy_revision=policy.revision,
        policy_version=policy.version,
        consent_id=config.evidence_policy_id,
        baseline_revision=baseline.revision,
        baseline_hash=baseline.hash,
        contract_id=contract.id,
        contract_hash=contract.hash,
        contract=contract.definition,
        grader=grader,
        grader_calibrated=is_calibrated(tx, policy, grader, now_ms),
        evidence_contract=config.validation_evidence_contract,
        new_rule_ids=tuple(rule.id for rule in candidate.rules if rule.text not in known),
    )
