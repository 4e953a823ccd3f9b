"""One request and its answer, as they are sealed for the learning store.

These structs are stored as MessagePack arrays. Add a field only at the end, and with a default.
"""

from typing import Literal

import msgspec

from ledger.accounts.vault import Cipher
from wire.span import Span

MAX_EXCHANGE_BYTES = 20 * 1024 * 1024

Framing = Literal["unary", "sse", "array"]


class Terms(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """Under which policy and consent a request is kept."""

    policy_id: str
    policy_version: int
    consent_id: str
    # It is meant as a reference for calibration, and for nothing else.
    calibration: bool = False


class Cut(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Where an attachment was taken out of an exchange, and a stand-in left."""

    in_reply: bool
    start: int
    digest: bytes
    # The last two letters of its base64 alphabet, or None if it is stored as it was written.
    alphabet: bytes | None = None


class Exchange(msgspec.Struct, frozen=True, array_like=True, gc=False):
    # The client's own bytes, or their translation. With the skill and its span they give what
    # Google got.
    request: bytes
    span: Span | None
    session_id: str | None
    http_status: int
    framing: Framing
    reply: bytes
    # Whatever else an observation or a capture said that is content.
    details: bytes = b""
    # Only in the store: an exchange that has been opened is whole.
    cuts: tuple[Cut, ...] = ()


encode_exchange = msgspec.msgpack.Encoder().encode
decode_exchange = msgspec.msgpack.Decoder(Exchange).decode
decode_terms = msgspec.msgpack.Decoder(Terms).decode


def encode_terms(terms: Terms) -> bytes:
    return msgspec.msgpack.encode(terms)


def seal_exchange(cipher: Cipher, evidence_id: str, exchange: Exchange) -> bytes:
    return cipher.seal(encode_exchange(exchange), evidence_id)
