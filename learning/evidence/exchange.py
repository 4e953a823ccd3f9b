"""One request and its answer, as they are sealed for the learning store.

These structs are stored as MessagePack arrays. Add a field only at the end, and with a default.
"""

from typing import Literal

import msgspec

from ledger.accounts.vault import Cipher
from wire.span import Span

MAX_EXCHANGE_BYTES = 20 * 1024 * 1024

Framing = Literal["unary", "sse", "array"]


class Terms(msgspec.Struct, frozen=True, array_like=True):
    """Under which policy and consent a request is kept."""

    policy_id: str
    policy_version: int
    consent_id: str


class Exchange(msgspec.Struct, frozen=True, array_like=True, gc=False):
    # The client's own bytes. With the skill and its span they give what Google got.
    request: bytes
    span: Span | None
    session_id: str | None
    http_status: int
    framing: Framing
    reply: bytes


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Exchange).decode
decode_terms = msgspec.msgpack.Decoder(Terms).decode


def encode_terms(terms: Terms) -> bytes:
    return _encode(terms)


def seal_exchange(cipher: Cipher, evidence_id: str, exchange: Exchange) -> bytes:
    return cipher.seal(_encode(exchange), evidence_id)


def open_exchange(cipher: Cipher, evidence_id: str, sealed: bytes) -> Exchange:
    return _decode(cipher.open(sealed, evidence_id))
