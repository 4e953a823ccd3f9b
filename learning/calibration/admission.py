"""Admitting a signed reference set. It calls no model and binds nothing."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict
from sqlalchemy import Connection, insert, select

from learning.calibration.manifest import (
    MAX_LIFETIME_MS,
    Manifest,
    SignedManifest,
    check_members,
    read_manifest,
)
from learning.calibration.sets import (
    StoredSet,
    check_contents,
    check_evidence,
    check_scope,
    select_overlapping_sets,
    verify_manifest,
)
from learning.calibration.tables import authorities, set_groups, sets
from learning.evidence.reports import CLOCK_SKEW_MS
from learning.policies.access import open_policy, require_grant
from learning.policies.contracts import load_contract
from learning.policies.mutations import Mutation, apply_once
from learning.policies.policy import Policy
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import begin_change
from ledger.accounts.vault import MasterKeys
from ledger.clock import DAY_MS, now_ms
from ledger.database.engine import Database
from ledger.database.rows import View, insert_many, new_id
from ledger.errors import UnprocessableError
from wire.skill import hash_text


class ReferenceSubmission(SignedManifest, frozen=True):
    expected_revision: Annotated[int, Meta(ge=1)]


class SetReceipt(View, frozen=True):
    """It shows admission, and says nothing of whether the labels are right."""

    set_id: str
    manifest_hash: str
    replayed: bool


async def submit_references(
    database: Database,
    actor: Actor,
    keys: MasterKeys,
    organization_id: str,
    policy_id: str,
    mutation: Mutation | None,
    submission: ReferenceSubmission,
) -> SetReceipt:
    named = actor, organization_id, policy_id
    policy, manifest = await database.read(_examine, *named, submission)
    if manifest is not None:
        await check_contents(database, keys, policy, manifest, now_ms())
    return await database.write(_admit, *named, mutation, submission)


def _examine(
    tx: Connection,
    actor: Actor,
    organization_id: str,
    policy_id: str,
    submission: ReferenceSubmission,
) -> tuple[Policy, Manifest | None]:
    """Run every check but that of the contents. The manifest is None if it is admitted already."""
    actor.require_admin(organization_id)
    policy = open_policy(tx, actor, organization_id, policy_id, "evals:run")
    require_grant(tx, organization_id)
    manifest, at_ms = verify_manifest(tx, organization_id, submission), now_ms()
    if _find_admitted(tx, policy, submission):
        return policy, None
    policy.require_revision(submission.expected_revision)
    check_scope(tx, policy, manifest, at_ms)
    _check_times(manifest, at_ms)
    contract = load_contract(tx, organization_id, manifest.evaluation_contract_id)
    contract.require_active()
    check_members(manifest, [each.id for each in contract.definition.dimensions])
    check_evidence(tx, policy, manifest, at_ms)
    return policy, manifest


def _admit(
    tx: Connection,
    actor: Actor,
    organization_id: str,
    policy_id: str,
    mutation: Mutation | None,
    submission: ReferenceSubmission,
) -> SetReceipt:
    # The key only binds the request: a manifest is known again by its hash, under any key.
    apply_once(tx, organization_id, mutation, bool, lambda: True)
    begin_change(tx, actor, organization_id)
    policy, manifest = _examine(tx, actor, organization_id, policy_id, submission)
    manifest_hash, at_ms = hash_text(submission.signed_manifest), now_ms()
    if manifest is None:
        return SetReceipt(_find_admitted(tx, policy, submission), manifest_hash, replayed=True)
    stored = StoredSet(
        id=new_id(),
        organization_id=organization_id,
        policy_id=policy_id,
        authority_id=manifest.authority_id,
        manifest_hash=manifest_hash,
        signed_manifest=submission.signed_manifest,
        signature_base64=submission.signature_base64,
        expires_at_ms=manifest.expires_at_ms,
        admitted_by=actor.name,
        admitted_at_ms=at_ms,
    )
    tx.execute(insert(sets), asdict(stored))
    members = check_evidence(tx, policy, manifest, at_ms)
    insert_many(tx, set_groups, [(stored.id, int(m.content_group, 16), m.id) for m in members])
    _require_same_labels(tx, stored.id, manifest)
    return SetReceipt(stored.id, manifest_hash, replayed=False)


def _find_admitted(tx: Connection, policy: Policy, signed: SignedManifest) -> str:
    same = {"policy_id": policy.id, "manifest_hash": hash_text(signed.signed_manifest)}
    return tx.scalar(select(sets.c.id).filter_by(**same)) or ""


def _check_times(manifest: Manifest, at_ms: int) -> None:
    lifetime_ms = manifest.expires_at_ms - manifest.issued_at_ms
    if manifest.issued_at_ms > at_ms + CLOCK_SKEW_MS or not 0 < lifetime_ms <= MAX_LIFETIME_MS:
        raise UnprocessableError(
            f"A manifest is issued in the past, and expires within {MAX_LIFETIME_MS // DAY_MS} "
            "days of that. Both times count milliseconds.",
            code="invalid_manifest",
        )


def _require_same_labels(tx: Connection, set_id: str, manifest: Manifest) -> None:
    """A reference keeps its labels. Otherwise they could be fitted to a grader's known marks."""
    labels = {each.trajectory_id: each.labels for each in manifest.members}
    standing = select(sets.c.id, sets.c.signed_manifest).join(authorities)
    overlapping = standing.where(
        sets.c.id.in_(select_overlapping_sets(set_id)), authorities.c.revoked_at_ms.is_(None)
    )
    for other_id, text in tx.execute(overlapping):
        for each in read_manifest(text).members:
            if labels.get(each.trajectory_id, each.labels) != each.labels:
                raise UnprocessableError(
                    f"Reference {each.trajectory_id} has other labels in set {other_id}. If those "
                    "are wrong, revoke the authority that signed them.",
                    code="labels_changed",
                )
