"""The journal's format. A segment is a run of frames: magic, length, CRC-32, then a record."""

import struct

import msgspec
from zlib_ng import zlib_ng

# 0xC1 is a byte that neither MessagePack nor UTF-8 uses, so a reader can find its place again.
MAGIC = b"\xc1DJ1"
HEADER = struct.Struct("<4sII")


class Record(msgspec.Struct, array_like=True, gc=False):
    """A run as it stands before an attempt leaves, or as it ended. Add fields only at the end."""

    run_id: str
    final: bool
    run: bytes
    # The ledger carries these two for `learning`, and reads neither.
    evidence_terms: bytes | None = None
    evidence: bytes | None = None
    # The sealed reply to an idempotent call; empty if it could not be kept.
    reply: bytes | None = None


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Record).decode


def frame(record: Record) -> bytes:
    payload = _encode(record)
    return HEADER.pack(MAGIC, len(payload), zlib_ng.crc32(payload)) + payload


def frame_size(header: bytes) -> int | None:
    """The size that a header claims for its frame, or None if it is no header."""
    if len(header) < HEADER.size:
        return None
    magic, length, _ = HEADER.unpack_from(header)
    return HEADER.size + length if magic == MAGIC and length else None


def read_frames(data: bytes) -> tuple[list[Record], int]:
    """The whole, sound frames that it begins with, and the position after the last of them."""
    records, view, start, size = [], memoryview(data), 0, len(data)
    while (begin := start + HEADER.size) < size:
        magic, length, checksum = HEADER.unpack_from(data, start)
        payload = view[begin : (end := begin + length)]
        if magic != MAGIC or not begin < end <= size or zlib_ng.crc32(payload) != checksum:
            break
        records.append(_decode(payload))
        start = end
    return records, start
