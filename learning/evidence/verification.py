"""Checking a whole capture against its seal and its pin. It is heavy, and needs no database."""

import codecs
import contextlib
import json

import msgspec

from learning.evidence.chunks import join_chunks
from learning.evidence.exchange import Exchange
from learning.evidence.intake import Prepared, Submission, prepare_submission
from learning.evidence.keys import EndpointKeys
from learning.evidence.reports import CLOCK_SKEW_MS, check_no_credentials, check_outcome
from learning.policies.policy import Policy
from learning.skills.lineup import Lineup
from learning.skills.pins import StoredPin
from ledger.errors import ConflictError, InvalidError
from wire.adoption import CompositionError, instructions_of, verify
from wire.capture import NativeCapture, SealPacket, hash_bytes
from wire.request import Body, BodyError, read_body
from wire.scope import Shape, shape_of
from wire.skill import Skill
from wire.span import compose


class Unsealed(msgspec.Struct, frozen=True):
    """All that verifying a capture needs from the database."""

    policy: Policy
    pin: StoredPin
    # What the pin gave, and the canary that was under test then.
    lineup: Lineup
    keys: EndpointKeys
    chunks: list[bytes]


class _Composition(msgspec.Struct, frozen=True):
    """How the request that went to Google was made from the application's own."""

    sent: Body
    original: Body
    shape: Shape | None
    # The skill that it was given. It went upstream only if the capture has a span.
    skill: Skill | None


def verify_capture(unsealed: Unsealed, packet: SealPacket, calibration: bool) -> Prepared:
    capture = _decode(unsealed, packet)
    _check_against_pin(capture, packet, unsealed)
    check_outcome(capture.status, capture.provider_result, capture.completed_at_ms)
    composition = _read_composition(capture, unsealed.lineup)
    sent_skill = composition.skill if capture.instruction_span else None
    item = Submission(
        logical_id=capture.logical_request_id,
        source="native",
        exchange=_exchange(capture, composition, unsealed.pin, packet),
        status=capture.status,
        model=capture.model,
        skill_hash=sent_skill.hash if sent_skill else None,
        started_at_ms=capture.started_at_ms,
        completed_at_ms=capture.completed_at_ms,
        calibration=calibration,
    )
    prepared = prepare_submission(unsealed.keys, unsealed.policy, item)
    if calibration:
        # Whatever its pin gave it, a reference is in no canary's arm and proves no adoption.
        return prepared
    prepared.arrival.facts.canary_revision = _canary_revision(capture, composition, unsealed.lineup)
    revision = sent_skill.revision if sent_skill else None
    return msgspec.structs.replace(prepared, skill_revision=revision)


def _read_composition(capture: NativeCapture, lineup: Lineup) -> _Composition:
    try:
        sent = read_body(capture.native_request.encode())
        shape = shape_of(capture.model, sent.text)
        original, skill = _verify_composition(capture, sent, shape, lineup)
    except CompositionError as error:
        message = f"The request is not composed as its pin requires: {error}."
        raise ConflictError(message, code="composition_mismatch") from None
    except BodyError as error:
        raise InvalidError(f"`nativeRequest` is not a request. {error}") from None
    # Only names matter here, and Python refuses an integer of over 4,300 digits.
    check_no_credentials(json.loads(original.text, parse_int=float))
    return _Composition(sent, original, shape, skill)


def _exchange(
    capture: NativeCapture, composition: _Composition, pin: StoredPin, packet: SealPacket
) -> Exchange:
    result = capture.provider_result
    details = {
        "pinId": capture.pin_id,
        "policyRevision": capture.policy_revision,
        "evidencePolicyId": pin.consent_id,
        "captureHash": packet.capture_hash,
        "startedAtMs": capture.started_at_ms,
        "sentInstructions": instructions_of(composition.sent),
    }
    return Exchange(
        request=composition.original.data,
        span=capture.instruction_span,
        session_id=capture.session_id,
        http_status=result.http_status or 0,
        framing=result.framing,
        reply=result.body.encode(),
        details=msgspec.json.encode(details),
    )


def _canary_revision(
    capture: NativeCapture, composition: _Composition, lineup: Lineup
) -> int | None:
    """Of the canary in whose trial it counts. Either arm's skill must be able to go upstream."""
    canary, skill, shape = lineup.canary, composition.skill, composition.shape
    if not (canary and canary.covers(shape) and skill == lineup.released_for(shape)):
        return None
    span = capture.instruction_span if skill else compose(composition.original, canary.text).span
    return canary.revision if span else None


def _verify_composition(
    capture: NativeCapture, sent: Body, shape: Shape | None, lineup: Lineup
) -> tuple[Body, Skill | None]:
    """The original request, and its skill. A client may leave a learned skill aside."""
    instructions, span = capture.original_instructions, capture.instruction_span
    if lineup.learned and lineup.learned.covers(shape):
        with contextlib.suppress(CompositionError):
            return verify(sent, instructions, span, lineup.learned.text), lineup.learned
    manual = lineup.manual
    return verify(sent, instructions, span, manual.text if manual else None), manual


def _decode(unsealed: Unsealed, packet: SealPacket) -> NativeCapture:
    data = join_chunks(unsealed.keys, packet.pin_id, unsealed.chunks)
    if (len(data), hash_bytes(data)) != (packet.capture_bytes, packet.capture_hash):
        raise ConflictError(
            "The chunks do not have the size and hash that the seal gives.", code="hash_mismatch"
        )
    try:
        return msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=NativeCapture)
    except ValueError as error:
        raise InvalidError(f"The capture is not valid: {error}.") from None


def _check_against_pin(capture: NativeCapture, packet: SealPacket, unsealed: Unsealed) -> None:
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
