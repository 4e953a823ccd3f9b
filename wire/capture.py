"""A native capture: one exact request to Google and its result, uploaded in chunks."""

import hashlib
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from wire.outcome import Model, ProviderResult, Status
from wire.pin import Closed, Hash, Identifier, Instant, RequestId, SessionId
from wire.span import Span

MAX_CHUNKS = 32
MAX_CHUNK_BYTES = 256 * 1024
MAX_CAPTURE_BYTES = MAX_CHUNKS * MAX_CHUNK_BYTES
MAX_PACKET_BYTES = 400_000
# These 409s are about the moment, and the same packets may be taken later. Any other is final.
PASSING_CONFLICTS = ("policy_paused", "capture_incomplete")


class CaptureScope(Closed, frozen=True, kw_only=True):
    """Whose request this is. Each packet repeats it, and all of it must be the pin's."""

    organization_id: Identifier
    policy_id: Identifier
    policy_revision: Annotated[int, Meta(ge=1)]
    endpoint_id: Identifier
    logical_request_id: RequestId
    pin_id: Identifier

    def scope(self) -> "CaptureScope":
        fields = CaptureScope.__struct_fields__
        return CaptureScope(**{name: getattr(self, name) for name in fields})


class NativeCapture(CaptureScope, frozen=True, kw_only=True):
    """`nativeRequest` is the body that Google got. `originalInstructions` is the JSON text of its
    system instruction before the skill went in. Both are strings, so that they stay exact.
    """

    schema: Literal["dharma.external-native-capture/v1"]
    session_id: SessionId | None = None
    model: Model
    started_at_ms: Instant
    completed_at_ms: Instant
    status: Status
    original_instructions: str | None
    instruction_span: Span | None
    native_request: str
    provider_result: ProviderResult


class _Packet(CaptureScope, frozen=True, kw_only=True, tag_field="kind"):
    capture_hash: Hash
    capture_bytes: Annotated[int, Meta(ge=1, description=f"At most {MAX_CAPTURE_BYTES}.")]
    chunk_count: Annotated[int, Meta(ge=1, description=f"At most {MAX_CHUNKS}.")]


class ChunkPacket(_Packet, frozen=True, kw_only=True, tag="chunk"):
    """A piece of the capture's JSON, of 256 KiB at most."""

    index: Annotated[int, Meta(ge=0)]
    data: Annotated[bytes, Meta(min_length=1)] = msgspec.field(name="dataBase64")


class SealPacket(_Packet, frozen=True, kw_only=True, tag="seal"):
    """Says that every chunk has been sent."""


Packet = ChunkPacket | SealPacket


def hash_bytes(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def split_capture(scope: CaptureScope, serialized: bytes) -> list[Packet]:
    """The chunks and then the seal. The same bytes always give the same packets."""
    starts = range(0, len(serialized), MAX_CHUNK_BYTES)
    shared: dict[str, Any] = msgspec.structs.asdict(scope.scope()) | {
        "capture_hash": hash_bytes(serialized),
        "capture_bytes": len(serialized),
        "chunk_count": len(starts),
    }
    chunks = [
        ChunkPacket(**shared, index=index, data=serialized[start : start + MAX_CHUNK_BYTES])
        for index, start in enumerate(starts)
    ]
    return [*chunks, SealPacket(**shared)]
