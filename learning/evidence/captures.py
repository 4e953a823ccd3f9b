"""Taking in a native capture: its chunks, and then the seal that verifies and admits it."""

import asyncio
import codecs
import json

import msgspec
from sqlalchemy import Connection, update

from learning.evidence.chunks import erase_uploads, hold_chunk, join_chunks, read_chunks
from learning.evidence.exchange import Exchange
from learning.evidence.intake import Prepared, Submission, admit_prepared, prepare_submission
from learning.evidence.keys import EndpointKeys, load_endpoint_keys
from learning.evidence.members import MissingEvidenceError
from learning.evidence.reports import CLOCK_SKEW_MS, check_no_credentials, check_outcome
from learning.evidence.stores import Store, lock_store, read_store, save_stores
from learning.evidence.tables import uploads
from learning.evidence.tombstones import Tombstones
from learning.policies.access import open_policy, require_intake
from learning.policies.mutations import Mutation, apply_once
from learning.policies.policy import Policy
from learning.skills.pins import PIN_LIFETIME_MS, StoredPin, load_pin, load_pinned_skill
from learning.skills.revisions import record_adoptions
from learning.skills.tables import pins
from ledger.accounts.actors import Actor
from ledger.accounts.vault import MasterKeys
from ledger.clock import now_ms
from ledger.database.engine import Database
from ledger.errors import ConflictError, InvalidError, NotFoundError, TooLargeError
from wire.adoption import CompositionError, instructions_of, verify
from wire.capture import (
    MAX_CAPTURE_BYTES,
    MAX_CHUNK_BYTES,
    MAX_CHUNKS,
    PASSING_CONFLICTS,
    ChunkPacket,
    NativeCapture,
    Packet,
    SealPacket,
    hash_bytes,
)
from wire.outcome import EvidenceReceipt
from wire.request import BodyError, read_body
from wire.skill import Skill, SkillError, TrustedKeys


class Envelope(msgspec.Struct, frozen=True):
    """Who sends a packet, to which policy and under which Idempotency-Key."""

    actor: Actor
    organization_id: str
    policy_id: str
    mutation: Mutation


class _Unsealed(msgspec.Struct, frozen=True):
    """All that verifying a capture needs from the database."""

    policy: Policy
    pin: StoredPin
    skill: Skill | None
    keys: EndpointKeys
    chunks: list[bytes]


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
        prepared = await asyncio.to_thread(_prepare, unsealed, packet) if unsealed else None
        return await database.write(_seal, envelope, packet, prepared)
    except (InvalidError, ConflictError, TooLargeError) as refusal:
        # What can never be sealed is not kept, and does not use up the allowance for a day.
        if unsealed and refusal.code not in (*PASSING_CONFLICTS, "idempotency_conflict"):
            await database.write(_discard, unsealed.policy, packet)
        raise


def _open_pin(tx: Connection, envelope: Envelope, packet: Packet) -> tuple[Policy, StoredPin]:
    policy = open_policy(
        tx, envelope.actor, envelope.organization_id, envelope.policy_id, "learning:ingest"
    )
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
    subject = "", pin.request_id, pin.session_key
    tombstones = Tombstones(tx, store, [pin.consent_id], lambda: [subject])
    if pin.pinned_at_ms <= store.withdrawn_at_ms or tombstones.cover(pin.consent_id, *subject):
        raise MissingEvidenceError("withdrawn")


def _read_upload(
    tx: Connection, envelope: Envelope, keys: MasterKeys, trusted: TrustedKeys, packet: SealPacket
) -> _Unsealed | None:
    """None if it is sealed already."""
    policy, pin = _open_pin(tx, envelope, packet)
    if _is_sealed(pin, packet):
        return None
    store = read_store(tx, policy.organization_id, policy.endpoint_id)
    _require_open(tx, store, policy, pin)
    stored = load_pinned_skill(tx, policy, pin)
    try:
        # It may have expired or been revoked since. It is still what the request used.
        skill = stored.verify(trusted, None) if stored else None
    except SkillError as error:
        message = f"The pin's skill cannot be verified: {error}."
        raise ConflictError(message, code="pin_unverified") from None
    endpoint_keys = load_endpoint_keys(tx, keys, policy.organization_id, policy.endpoint_id)
    return _Unsealed(policy, pin, skill, endpoint_keys, read_chunks(tx, store, packet))


def _prepare(unsealed: _Unsealed, packet: SealPacket) -> Prepared:
    capture, skill = _decode(unsealed, packet), unsealed.skill
    _check_against_pin(capture, packet, unsealed)
    result, span = capture.provider_result, capture.instruction_span
    check_outcome(capture.status, result, capture.completed_at_ms)
    try:
        sent = read_body(capture.native_request.encode())
        original = verify(sent, capture.original_instructions, span, skill.text if skill else None)
        check_no_credentials(json.loads(original.text))
    except CompositionError as error:
        message = f"The request is not composed as its pin requires: {error}."
        raise ConflictError(message, code="composition_mismatch") from None
    except BodyError as error:
        raise InvalidError(f"`nativeRequest` is not a request. {error}") from None
    details = {
        "pinId": capture.pin_id,
        "policyRevision": capture.policy_revision,
        "captureHash": packet.capture_hash,
        "startedAtMs": capture.started_at_ms,
        "sentInstructions": instructions_of(sent),
    }
    exchange = Exchange(
        request=original.data,
        span=span,
        session_id=capture.session_id,
        http_status=result.http_status or 0,
        framing=result.framing,
        reply=result.body.encode(),
        details=msgspec.json.encode(details),
    )
    item = Submission(
        logical_id=capture.logical_request_id,
        source="native",
        exchange=exchange,
        status=capture.status,
        model=capture.model,
        skill_hash=skill.hash if skill and span else None,
        started_at_ms=capture.started_at_ms,
        completed_at_ms=capture.completed_at_ms,
    )
    return prepare_submission(unsealed.keys, unsealed.policy, item)


def _decode(unsealed: _Unsealed, packet: SealPacket) -> NativeCapture:
    data = join_chunks(unsealed.keys, packet.pin_id, unsealed.chunks)
    if (len(data), hash_bytes(data)) != (packet.capture_bytes, packet.capture_hash):
        raise ConflictError(
            "The chunks do not have the size and hash that the seal gives.", code="hash_mismatch"
        )
    try:
        return msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=NativeCapture)
    except ValueError as error:
        raise InvalidError(f"The capture is not valid: {error}.") from None


def _check_against_pin(capture: NativeCapture, packet: SealPacket, unsealed: _Unsealed) -> None:
    pin, session_id = unsealed.pin, capture.session_id
    session_key = unsealed.keys.session_key(session_id) if session_id else 0
    if capture.scope() != packet.scope() or session_key != pin.session_key:
        raise ConflictError("The capture's ids or session are not its pin's.", code="pin_mismatch")
    if capture.started_at_ms < pin.pinned_at_ms - CLOCK_SKEW_MS:
        raise ConflictError(
            "The request began before its pin, and cannot be pinned afterwards. Report it as an "
            "observation, or check the sender's clock.",
            code="pin_too_late",
        )
    if capture.completed_at_ms < capture.started_at_ms:
        raise InvalidError("`completedAtMs` is before `startedAtMs`.")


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
    if skill_hash and pin.skill_revision and arrival.facts.status == "completed":
        record_adoptions(tx, {(policy.endpoint_id, pin.skill_revision): arrival.id})
    _require_open(tx, lock_store(tx, policy.endpoint_id), policy, pin)
    member_id = admit_prepared(tx, policy, prepared).id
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
