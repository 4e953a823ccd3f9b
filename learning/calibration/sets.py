"""Admitted reference sets. Each is checked again whenever it is opened, or else withheld."""

from collections.abc import Mapping

import msgspec
from sqlalchemy import Connection, Select, select

from learning.calibration.authorities import require_admitted
from learning.calibration.manifest import (
    SET_SIZE,
    LabelledReference,
    Manifest,
    SignedManifest,
    read_manifest,
)
from learning.calibration.tables import set_groups, sets
from learning.evidence.exchange import Exchange
from learning.evidence.members import Member, MissingEvidenceError, read_members
from learning.evidence.references import keep_until, read_reference
from learning.evidence.stores import lock_store, read_store
from learning.policies.consents import load_consent
from learning.policies.contracts import load_contract
from learning.policies.policy import Policy
from learning.policies.tables import policies
from ledger.accounts.vault import MasterKeys
from ledger.database.engine import Database
from ledger.database.rows import View, fetch_all, fetch_one
from ledger.errors import ConflictError, NotFoundError, UnprocessableError

_NAMED_MEMBERS = 5


class StoredSet(msgspec.Struct, frozen=True):
    id: str
    organization_id: str
    policy_id: str
    authority_id: str
    manifest_hash: str
    signed_manifest: str
    signature_base64: str
    expires_at_ms: int
    admitted_by: str
    admitted_at_ms: int


class _SealedPin(View, frozen=True):
    """A capture's seal stores its pin with its content, where the observation's hash binds it."""

    pin_id: str = ""
    evidence_policy_id: str = ""


class WithheldError(ConflictError):
    """A stored set no longer passes the checks that admitted it, and its labels are not given."""

    code = "calibration_set_withheld"

    def __init__(self, cause: Exception) -> None:
        super().__init__(f"The calibration set is withheld. {cause}")


def load_set(tx: Connection, policy_id: str, set_id: str) -> StoredSet:
    if stored := fetch_one(tx, select(sets).filter_by(id=set_id, policy_id=policy_id), StoredSet):
        return stored
    raise NotFoundError("The policy has no such calibration set.")


def open_set(tx: Connection, policy: Policy, set_id: str, now_ms: int) -> Manifest:
    """The one way to a set's labels. It opens no content: `open_reference` checks that."""
    stored = load_set(tx, policy.id, set_id)
    signed = SignedManifest(stored.signed_manifest, stored.signature_base64)
    try:
        manifest = verify_manifest(tx, policy.organization_id, signed)
        check_scope(tx, policy, manifest, now_ms)
        check_evidence(tx, policy, manifest, now_ms)
    except (UnprocessableError, ConflictError) as refusal:
        raise WithheldError(refusal) from None
    return manifest


def verify_manifest(tx: Connection, organization_id: str, signed: SignedManifest) -> Manifest:
    manifest = read_manifest(signed.signed_manifest)
    authority = require_admitted(tx, organization_id, manifest.authority_id)
    authority.require_signed(signed.signed_manifest, signed.signature_base64)
    return manifest


def check_scope(tx: Connection, policy: Policy, manifest: Manifest, now_ms: int) -> None:
    contract = load_contract(tx, policy.organization_id, policy.config.evaluation_contract_id)
    consent = load_consent(tx, policy.organization_id, policy.config.evidence_policy_id)
    pairs = {
        "organizationId": (manifest.organization_id, policy.organization_id),
        "endpointId": (manifest.endpoint_id, policy.endpoint_id),
        "policyId": (manifest.policy_id, policy.id),
        "evaluationContractId": (manifest.evaluation_contract_id, contract.id),
        "evaluationContractHash": (manifest.evaluation_contract_hash, contract.hash),
        "evidencePolicyId": (manifest.evidence_policy_id, consent.id),
    }
    if wrong := [f"`{name}`" for name, (named, ours) in pairs.items() if named != ours]:
        message = f"The manifest differs from the policy in {', '.join(wrong)}."
        raise UnprocessableError(message, code="scope_mismatch")
    if manifest.expires_at_ms <= now_ms:
        raise UnprocessableError("The manifest has expired.", code="manifest_expired")
    consent.require_standing()


def check_evidence(tx: Connection, policy: Policy, manifest: Manifest, now_ms: int) -> list[Member]:
    store = read_store(tx, policy.organization_id, policy.endpoint_id)
    found = {each.id: each for each in read_members(tx, store, manifest.member_ids, now_ms)}
    used = {
        each.id: f"in the {each.lane} lane" for each in found.values() if each.lane != "calibration"
    }
    _refuse(manifest, used, "cohort_overlap", "A reference cannot be a request that was used")
    gaps = {each: find_gap(policy, found.get(each)) for each in manifest.member_ids}
    _refuse(manifest, gaps, "evidence_unavailable", "A reference must be kept whole, under consent")
    if (distinct := len({each.content_group for each in found.values()})) != SET_SIZE:
        raise UnprocessableError(
            f"Only {distinct} of the requests differ in content. All {SET_SIZE} must.",
            code="invalid_membership",
        )
    return list(found.values())


def find_gap(policy: Policy, member: Member | None) -> str | None:
    """Why a request of the calibration lane cannot be a reference, if it cannot."""
    if member is None:
        return "not stored on this endpoint"
    if member.limitation:
        return member.limitation
    if member.consent_id != policy.config.evidence_policy_id:
        return "kept under another consent"
    if member.not_replayable:
        return f"incomplete ({member.not_replayable})"
    # It would fail every dimension with no grader asked, and so prove nothing about one.
    return None if member.status == "completed" else "unanswered"


async def check_contents(
    database: Database, keys: MasterKeys, policy: Policy, manifest: Manifest, now_ms: int
) -> None:
    """One request at a time, and never under the write lock."""
    for labelled in manifest.members:
        await database.read(open_reference, keys, policy, labelled, now_ms)


def open_reference(
    tx: Connection, keys: MasterKeys, policy: Policy, labelled: LabelledReference, now_ms: int
) -> Exchange:
    """Its content, if that is still what the authority signed for."""
    place, member_id = (policy.organization_id, policy.endpoint_id), labelled.trajectory_id
    try:
        ours, exchange = read_reference(tx, keys, place, member_id, now_ms)
    except MissingEvidenceError as error:
        message = f"Reference {member_id} is {error.limitation}."
        raise UnprocessableError(message, code="evidence_unavailable") from None
    if labelled != LabelledReference(**msgspec.structs.asdict(ours), labels=labelled.labels):
        raise UnprocessableError(
            f"The revision or a hash of reference {member_id} is not that of the stored request.",
            code="evidence_mismatch",
        )
    pin = msgspec.json.decode(exchange.details or b"{}", type=_SealedPin)
    if pin.pin_id and pin.evidence_policy_id != policy.config.evidence_policy_id:
        message = f"Reference {member_id} was pinned under another consent."
        raise UnprocessableError(message, code="evidence_unavailable")
    return exchange


def select_overlapping_sets(set_id: str) -> Select[str]:
    """The ids of this set and of each that shares a reference's content with it."""
    ours = set_groups.alias()
    shared = select(ours.c.content_group).where(ours.c.set_id == set_id)
    return select(set_groups.c.set_id).where(set_groups.c.content_group.in_(shared)).distinct()


def rebind(tx: Connection, before: Policy, after: Policy, now_ms: int) -> None:
    """Once a policy's change is stored: check a newly bound set, and keep what is bound."""
    old_id, new_id = before.config.calibration_set_id, after.config.calibration_set_id
    if old_id == new_id:
        return
    store = lock_store(tx, after.endpoint_id)
    if new_id is not None:
        open_set(tx, after, new_id, now_ms)
    neighbours = fetch_all(tx, select(policies).filter_by(endpoint_id=after.endpoint_id), Policy)
    bound_ids = {each.config.calibration_set_id for each in neighbours} - {None}
    listed = select(set_groups.c.member_id, sets.c.id, sets.c.expires_at_ms).join(sets)
    until_ms: dict[str, int] = {}
    for row in tx.execute(listed.where(sets.c.id.in_([old_id, *bound_ids]))):
        kept_ms = row.expires_at_ms if row.id in bound_ids else 0
        until_ms[row.member_id] = max(kept_ms, until_ms.get(row.member_id, 0))
    keep_until(tx, store, until_ms)


def _refuse(manifest: Manifest, causes: Mapping[str, str | None], code: str, rule: str) -> None:
    member_ids = manifest.member_ids
    found = [
        f"members[{n}] is {why}" for n, each in enumerate(member_ids) if (why := causes.get(each))
    ]
    if found:
        more = f", and {len(found) - _NAMED_MEMBERS} more" if len(found) > _NAMED_MEMBERS else ""
        raise UnprocessableError(f"{rule}: {', '.join(found[:_NAMED_MEMBERS])}{more}.", code=code)
