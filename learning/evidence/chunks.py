"""Uploads that are not sealed yet. Their chunks are content, kept and erased as evidence is.

Every change here is made under the store's lock, and the caller saves the store.
"""

from collections.abc import Sequence

import msgspec
from sqlalchemy import ColumnElement, Connection, delete, func, insert, select

from learning.evidence.keys import EndpointKeys
from learning.evidence.sheets import Extent, append_bytes, erase_bytes, read_bytes
from learning.evidence.stores import Store
from learning.evidence.tables import chunks, uploads
from learning.skills.pins import StoredPin
from ledger.clock import DAY_MS, now_ms
from ledger.database.rows import fetch_one, total
from ledger.errors import AllowanceError, ConflictError, InvalidError
from wire.capture import ChunkPacket, Packet

UPLOAD_LIFETIME_MS = DAY_MS
MAX_OPEN_UPLOADS = 1_000
MAX_OPEN_BYTES = 256 * 1024 * 1024
_ALLOWANCE_WAIT_SECONDS = 5
_ERASE_BATCH = 4


class _Upload(msgspec.Struct, frozen=True):
    pin_id: str
    store_id: int
    policy_id: str
    request_id: str
    session_key: int
    consent_id: str
    capture_hash: str
    capture_bytes: int
    chunk_count: int
    expires_at_ms: int

    def require_same(self, packet: Packet) -> None:
        ours = self.capture_hash, self.capture_bytes, self.chunk_count
        if ours != (packet.capture_hash, packet.capture_bytes, packet.chunk_count):
            raise ConflictError(
                "Another capture is being uploaded for this pin. Send the same packets again.",
                code="capture_conflict",
            )


def hold_chunk(
    tx: Connection, store: Store, keys: EndpointKeys, pin: StoredPin, packet: ChunkPacket
) -> None:
    """A chunk that is held already changes nothing."""
    upload = _find(tx, pin.id) or _open(tx, store, pin, packet)
    upload.require_same(packet)
    held = tx.execute(select(chunks).filter_by(pin_id=pin.id)).all()
    digest = keys.digest(packet.data)
    if same := [row for row in held if row.number == packet.index]:
        if same[0].digest != digest:
            message = f"Chunk {packet.index} was sent before, with other bytes."
            raise ConflictError(message, code="capture_conflict")
        return
    if sum(row.data_bytes for row in held) + len(packet.data) > upload.capture_bytes:
        raise InvalidError("The chunks add up to more than `captureBytes`.")
    sealed = keys.cipher.seal(packet.data, _context(pin.id, packet.index))
    start = append_bytes(tx, store, [sealed])
    row = pin.id, packet.index, digest, len(packet.data), start, len(sealed)
    tx.execute(insert(chunks).values(row))


def read_chunks(tx: Connection, store: Store, packet: Packet) -> list[bytes]:
    """Every chunk in order, still encrypted."""
    extents = {}
    if upload := _find(tx, packet.pin_id):
        upload.require_same(packet)
        held = tx.execute(select(chunks).filter_by(pin_id=packet.pin_id))
        extents = {row.number: Extent(row.start, row.size) for row in held}
    if missing := [index for index in range(packet.chunk_count) if index not in extents]:
        raise ConflictError(
            f"Chunks {missing} have not arrived, or have expired. Send them, and seal again.",
            code="capture_incomplete",
        )
    return [read_bytes(tx, store, extents[index]) for index in range(packet.chunk_count)]


def join_chunks(keys: EndpointKeys, pin_id: str, sealed: Sequence[bytes]) -> bytes:
    return b"".join(keys.cipher.open(each, _context(pin_id, n)) for n, each in enumerate(sealed))


def erase_uploads(tx: Connection, store: Store, *where: ColumnElement[bool]) -> int:
    """Erase a few of the store's uploads, and say how many. Each may be 8 MiB."""
    found = select(uploads.c.pin_id).where(uploads.c.store_id == store.id, *where)
    if pin_ids := list(tx.scalars(found.limit(_ERASE_BATCH))):
        taking = delete(chunks).where(chunks.c.pin_id.in_(pin_ids))
        rows = tx.execute(taking.returning(chunks.c.start, chunks.c.size))
        erase_bytes(tx, store, [Extent(*row) for row in rows])
        tx.execute(delete(uploads).where(uploads.c.pin_id.in_(pin_ids)))
    return len(pin_ids)


def erase_withdrawn_uploads(
    tx: Connection, store: Store, scope: str, subject: str, withdrawn_at_ms: int
) -> int:
    match scope:
        case "logical_request":
            return erase_uploads(tx, store, uploads.c.request_id == subject)
        case "session":
            return erase_uploads(tx, store, uploads.c.session_key == int(subject))
        case "consent":
            return erase_uploads(tx, store, uploads.c.consent_id == subject)
        case "endpoint":
            opened_before = uploads.c.expires_at_ms <= withdrawn_at_ms + UPLOAD_LIFETIME_MS
            return erase_uploads(tx, store, opened_before)
    # A run is sealed already.
    return 0


def _find(tx: Connection, pin_id: str) -> _Upload | None:
    return fetch_one(tx, select(uploads).filter_by(pin_id=pin_id), _Upload)


def _open(tx: Connection, store: Store, pin: StoredPin, packet: ChunkPacket) -> _Upload:
    """The first chunk takes the room for all, so that an upload that has begun can end."""
    usage = select(func.count(), total(uploads.c.capture_bytes))
    ours = (uploads.c.store_id == store.id) & (uploads.c.policy_id == pin.policy_id)
    count, size_bytes = tx.execute(usage.where(ours)).one()
    if count >= MAX_OPEN_UPLOADS or size_bytes + packet.capture_bytes > MAX_OPEN_BYTES:
        raise AllowanceError(
            f"A policy can have {MAX_OPEN_UPLOADS} unsealed uploads, of {MAX_OPEN_BYTES} bytes in "
            "all. Seal those that have begun; each expires after 24 hours.",
            _ALLOWANCE_WAIT_SECONDS,
        )
    upload = _Upload(
        pin_id=pin.id,
        store_id=store.id,
        policy_id=pin.policy_id,
        request_id=pin.request_id,
        session_key=pin.session_key,
        consent_id=pin.consent_id,
        capture_hash=packet.capture_hash,
        capture_bytes=packet.capture_bytes,
        chunk_count=packet.chunk_count,
        expires_at_ms=now_ms() + UPLOAD_LIFETIME_MS,
    )
    tx.execute(insert(uploads), msgspec.structs.asdict(upload))
    return upload


def _context(pin_id: str, index: int) -> str:
    return f"chunk:{pin_id}:{index}"
