"""Taking in a native capture: its chunks, and then the seal that verifies and admits it."""

import asyncio

import msgspec
from sqlalchemy import Connection, update

from learning.evidence.chunks import erase_uploads, hold_chunk, read_chunks
from learning.evidence.intake import Prepared, admit_prepared
from learning.evidence.keys import load_endpoint_keys
from learning.evidence.members import MissingEvidenceError
from learning.evidence.stores import Store, lock_store, read_store, save_stores
from learning.evidence.tables import uploads
from learning.evidence.tombstones import Subject, is_withdrawn
from learning.evidence.verification import Unsealed, verify_capture
from learning.policies.access import open_policy, require_intake
from learning.policies.mutations import Mutation, apply_once
from learning.policies.policy import Policy
from learning.skills.lineup import Lineup
from learning.skills.pins import PIN_LIFETIME_MS, StoredPin, load_pin, load_pinned_skill
from learning.skills.revisions import record_adoptions
from learning.skills.tables import pins
from ledger.accounts.actors import Actor, Scope
from ledger.accounts.vault import MasterKeys
from ledger.clock import now_ms
from ledger.database.engine import Database
from ledger.errors import ConflictError, InvalidError, NotFoundError, TooLargeError
from wire.capture import (
    MAX_CAPTURE_BYTES,
    MAX_CHUNK_BYTES,
    MAX_CHUNKS,
    PASSING_CONFLICTS,
    ChunkPacket,
    Packet,
    SealPacket,
)
from wire.outcome import EvidenceReceipt
from wire.skill import SkillError, TrustedKeys


class Envelope(msgspec.Struct, frozen=True):
    """Who sends a packet, to which policy and under which Idempotency-Key."""

    actor: Actor
    organization_id: str
    policy_id: str
    mutation: Mutation
    # It came by the route for references.
    calibration: bool = False


def take_chunk(
    tx: Connection, envelope: Envelope, keys: MasterKeys, packet: ChunkPacket
) -> EvidenceReceipt:
    policy, pin = _open_pin(tx, envelope, packet)
    if len(packet.data) > MAX_CHUNK_BYTES:
        raise TooLargeError(f"A chunk can have {MAX_CHUNK_BYTES} bytes.")
    if packet.index >= packet.chunk_count:
        raise InvalidError("`index` counts from 0, and must be below `chunkCount`.")
    receipt = _receipt(packet, None)
    # The key only binds the packet. It outlasts an upload, so a repeat may have to store again.
    apply_once(tx, policy.organization_id, envelope.mutation, bool, lambda: True)
    store = lock_store(tx, policy.endpoint_id)
    if not _is_sealed(load_pin(tx, policy, pin.id), packet):
        _require_open(tx, store, policy, pin)
        endpoint_keys = load_endpoint_keys(tx, keys, policy.organization_id, policy.endpoint_id)
        hold_chunk(tx, store, endpoint_keys, pin, packet)
        save_stores(tx, [store])
    return receipt


async def seal_capture(
    database: Database,
    envelope: Envelope,
    keys: MasterKeys,
    trusted: TrustedKeys,
    packet: SealPacket,
) -> EvidenceReceipt:
    """The heavy steps run in a thread, between a read and a write, so that serving goes on."""
    unsealed = await database.read(_read_upload, envelope, keys, trusted, packet)
    try:
        prepared = None
        if unsealed:
            prepared = await asyncio.to_thread(
                verify_capture, unsealed, packet, envelope.calibration
            )
        return await database.write(_seal, envelope, packet, prepared)
    except (InvalidError, ConflictError, TooLargeError) as refusal:
        # What can never be sealed is not kept, and does not use up the allowance for a day.
        if unsealed and refusal.code not in (*PASSING_CONFLICTS, "idempotency_conflict"):
            await database.write(_discard, unsealed.policy, packet)
        raise


def _open_pin(tx: Connection, envelope: Envelope, packet: Packet) -> tuple[Policy, StoredPin]:
    scope: Scope = "learning:calibration-ingest" if envelope.calibration else "learning:ingest"
    policy = open_policy(tx, envelope.actor, envelope.organization_id, envelope.policy_id, scope)
    named = packet.organization_id, packet.policy_id, packet.endpoint_id
    if named != (policy.organization_id, policy.id, policy.endpoint_id):
        raise NotFoundError("The packet names another organization, policy or endpoint.")
    if packet.capture_bytes > MAX_CAPTURE_BYTES or packet.chunk_count > MAX_CHUNKS:
        raise TooLargeError(
            f"A capture can have {MAX_CAPTURE_BYTES} bytes, in {MAX_CHUNKS} chunks. Keep this one "
            "whole: do not trim it or split it into several requests."
        )
    pin = load_pin(tx, policy, packet.pin_id)
    if (pin.request_id, pin.policy_revision) != (packet.logical_request_id, packet.policy_revision):
        raise ConflictError("The pin is for another request or revision.", code="pin_mismatch")
    return policy, pin


def _is_sealed(pin: StoredPin, packet: Packet) -> bool:
    if pin.capture_hash not in (None, packet.capture_hash):
        raise ConflictError("This pin has another capture already.", code="capture_conflict")
    return pin.capture_hash is not None


def _require_open(tx: Connection, store: Store, policy: Policy, pin: StoredPin) -> None:
    require_intake(tx, policy)
    if now_ms() > pin.pinned_at_ms + PIN_LIFETIME_MS:
        raise ConflictError("A capture must arrive within 7 days of its pin.", code="pin_expired")
    subject = Subject("", pin.request_id, pin.session_key)
    if is_withdrawn(tx, store, subject, pin.consent_id, pin.pinned_at_ms):
        raise MissingEvidenceError("withdrawn")


def _read_upload(
    tx: Connection, envelope: Envelope, keys: MasterKeys, trusted: TrustedKeys, packet: SealPacket
) -> Unsealed | None:
    """None if it is sealed already."""
    policy, pin = _open_pin(tx, envelope, packet)
    if _is_sealed(pin, packet):
        return None
    store = read_store(tx, policy.organization_id, policy.endpoint_id)
    _require_open(tx, store, policy, pin)
    revisions = pin.skill_revision, pin.learned_revision, pin.canary_revision
    stored = [load_pinned_skill(tx, policy, revision) for revision in revisions]
    try:
        # They may have expired or been revoked since. They are still what the request was given.
        lineup = Lineup(*(each.verify(trusted, None) if each else None for each in stored))
    except SkillError as error:
        message = f"The pin's skill cannot be verified: {error}."
        raise ConflictError(message, code="pin_unverified") from None
    endpoint_keys = load_endpoint_keys(tx, keys, policy.organization_id, policy.endpoint_id)
    return Unsealed(policy, pin, lineup, endpoint_keys, read_chunks(tx, store, packet))


def _seal(
    tx: Connection, envelope: Envelope, packet: SealPacket, prepared: Prepared | None
) -> EvidenceReceipt:
    policy, pin = _open_pin(tx, envelope, packet)

    def admit() -> EvidenceReceipt:
        if prepared and not _is_sealed(pin, packet):
            _admit(tx, policy, pin, packet, prepared)
        return _receipt(packet, load_pin(tx, policy, pin.id))

    return apply_once(tx, policy.organization_id, envelope.mutation, EvidenceReceipt, admit)


def _admit(
    tx: Connection, policy: Policy, pin: StoredPin, packet: SealPacket, prepared: Prepared
) -> None:
    arrival = prepared.arrival
    skill_hash = arrival.facts.skill_hash
    # Before the store's lock, as the drain does it.
    if prepared.skill_revision and arrival.facts.status == "completed":
        record_adoptions(tx, {(policy.endpoint_id, prepared.skill_revision): arrival.id})
    _require_open(tx, lock_store(tx, policy.endpoint_id), policy, pin)
    member_id = admit_prepared(tx, policy, prepared)
    sealing = update(pins).filter_by(id=pin.id)
    tx.execute(
        sealing.values(
            capture_hash=packet.capture_hash, member_id=member_id, verified_skill_hash=skill_hash
        )
    )
    _discard(tx, policy, packet)


def _discard(tx: Connection, policy: Policy, packet: SealPacket) -> None:
    store = lock_store(tx, policy.endpoint_id)
    erase_uploads(tx, store, uploads.c.pin_id == packet.pin_id)
    save_stores(tx, [store])


def _receipt(packet: Packet, sealed: StoredPin | None) -> EvidenceReceipt:
    return EvidenceReceipt(
        logical_request_id=packet.logical_request_id,
        sealed=sealed is not None,
        member_id=sealed.member_id if sealed else None,
        capture_hash=packet.capture_hash,
        verified_skill_hash=sealed.verified_skill_hash if sealed else None,
    )
