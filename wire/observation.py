"""An observation: the text of a request that went straight to Google, without its attachments."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from wire.outcome import HttpStatus, Model, Status
from wire.pin import Closed, Hash, Identifier, Instant, RequestId, SessionId

MAX_OBSERVATION_BYTES = 1024 * 1024
MAX_OBSERVATION_DEPTH = 40

Json = dict[str, Any]


class Fingerprint(Closed, frozen=True):
    mime_type: Identifier
    sha256: Hash
    size_bytes: Annotated[int, Meta(ge=0, le=2**53)]


class Observation(Closed, frozen=True, kw_only=True):
    """`request` is Gemini's body without its system instruction and generation settings, which are
    `originalInstructions` and `decoding`. `response` is Gemini's reply, or a stream's events.
    """

    schema: Literal["dharma.learning-observation/v1"]
    logical_request_id: RequestId
    session_id: SessionId | None = None
    completed_at_ms: Instant
    status: Status
    http_status: HttpStatus | None = None
    model: Model
    original_instructions: Json | str | None
    request: Json
    response: Json | list[Json] | None
    decoding: Json
    attachment_fingerprints: list[Fingerprint]
    provider_receipt_id: Identifier | None
    active_skill_hash: Hash | None
