"""From a file of cases to a running proof, by the steps that the API takes one at a time."""

from collections.abc import Iterator, Sequence

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import Connection

from learning.calibration.admission import ReferenceSubmission, submit_references
from learning.calibration.manifest import Label, LabelSource, sign_manifest
from learning.calibration.reserved import compose_manifest
from learning.calls.limits import lock_spending
from learning.policies.consents import load_consent
from learning.policies.enrolment import amend_policy
from learning.policies.policy import Policy
from learning.proofs.casefile import CaseFile
from learning.proofs.cases import ProofCase, identify
from learning.proofs.groups import attach_proof
from learning.proofs.lifecycle import cancel_proof
from learning.proofs.loading import CaseError, add_cases, fingerprint_key, require_unspent
from learning.proofs.planning import ProofPlan, create_proof
from ledger.accounts.actors import Actor
from ledger.accounts.vault import MasterKeys
from ledger.clock import DAY_MS, now_ms
from ledger.database.engine import Database
from ledger.errors import ConflictError

# So that no write holds the lock for long.
_BATCH_CASES = 20
_BATCH_BYTES = 2 * 1024 * 1024


class Signatory(msgspec.Struct, frozen=True):
    """Who vouches for the references' labels."""

    authority_id: str
    key: Ed25519PrivateKey
    label_source: LabelSource


class Launch(msgspec.Struct, frozen=True):
    organization_id: str
    plan: ProofPlan
    file: CaseFile
    signatory: Signatory
    group_id: str | None = None


def check_unspent(
    tx: Connection, actor: Actor, keys: MasterKeys, organization_id: str, file: CaseFile
) -> None:
    actor.require_admin(organization_id)
    key = fingerprint_key(tx, keys, organization_id)
    identities = [identify(each, msgspec.json.encode(each.request), key) for each in file.cases]
    try:
        require_unspent(tx, identities)
    except CaseError as error:
        raise ConflictError(f"Line {file.lines[error.case_id]}: {error}", code=error.code) from None


async def launch_proof(database: Database, actor: Actor, keys: MasterKeys, launch: Launch) -> str:
    """Its id. One that cannot be brought to its start is cancelled, which frees its final cases."""
    policy = await database.write(_open, actor, launch)
    try:
        await _fill(database, actor, keys, launch, policy)
    except BaseException:
        await database.write(cancel_proof, actor, launch.organization_id, policy.id)
        raise
    return policy.id


def _open(tx: Connection, actor: Actor, launch: Launch) -> Policy:
    lock_spending(tx, launch.organization_id)
    policy = create_proof(tx, actor, launch.organization_id, launch.plan)
    if launch.group_id:
        attach_proof(tx, actor, launch.organization_id, policy.id, launch.group_id)
    return amend_policy(tx, actor, policy, state="enabled")


async def _fill(
    database: Database, actor: Actor, keys: MasterKeys, launch: Launch, policy: Policy
) -> None:
    named, file, signatory = (launch.organization_id, policy.id), launch.file, launch.signatory
    labelled: dict[str, dict[str, Label]] = {}
    for batch in _batches(file.cases):
        receipt = await add_cases(database, actor, keys, *named, lambda _: None, batch)
        labelled |= {r.trajectory_id: file.labels[i] for i, r in receipt.references.items()}
    consent = await database.read(load_consent, named[0], launch.plan.evidence_policy_id)
    # Binding a set keeps its content until it expires, which must not outlast the consent.
    lifetime_ms = policy.created_at_ms + consent.retention_days * DAY_MS - (at_ms := now_ms())
    terms = signatory.authority_id, labelled, signatory.label_source, lifetime_ms, at_ms
    manifest = await database.read(compose_manifest, keys, policy, *terms)
    signed = sign_manifest(manifest, signatory.key)
    submission = ReferenceSubmission(
        signed.signed_manifest, signed.signature_base64, policy.revision
    )
    admitted = await submit_references(database, actor, keys, *named, None, submission)
    await database.write(
        lambda tx: amend_policy(tx, actor, policy, calibration_set_id=admitted.set_id)
    )


def _batches(cases: Sequence[ProofCase]) -> Iterator[list[ProofCase]]:
    batch, size_bytes = list[ProofCase](), 0
    for case in cases:
        batch.append(case)
        size_bytes += len(msgspec.json.encode(case))
        if len(batch) == _BATCH_CASES or size_bytes >= _BATCH_BYTES or case is cases[-1]:
            yield batch
            batch, size_bytes = [], 0
