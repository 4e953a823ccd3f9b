"""Uploaded images, kept under consent while their files live at Google.

A request that names one is stored with the image inline, and so can be reviewed and replayed.
From then on that copy is an attachment like any other.
"""

import base64
from collections.abc import Sequence

import msgspec
from cryptography.exceptions import InvalidTag
from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from learning.evidence.exchange import MAX_EXCHANGE_BYTES, Exchange
from learning.evidence.sheets import Extent, append_bytes, erase_bytes, read_bytes
from learning.evidence.stores import Store, lock_store, save_stores
from learning.evidence.tables import image_pieces, image_uses, stores
from learning.evidence.tombstones import Scope, Subject, is_withdrawn
from ledger.accounts.vault import Cipher
from ledger.database.rows import upsert
from wire.document import fields, listed, parse_leniently, text_of
from wire.references import resource_name

# A file is often deleted right after its call, which may then still be in a journal.
GRACE_MS = 10 * 60 * 1000
_BATCH_PIECES = 4


class Image(msgspec.Struct, frozen=True, kw_only=True):
    """An upload that is being kept."""

    id: str
    endpoint_id: str
    consent_id: str
    session_key: int
    mime_type: str
    size_bytes: int
    begun_at_ms: int
    # When the consent's retention ends.
    latest_ms: int


def keep_piece(
    tx: Connection, image: Image, offset: int, sealed: bytes, expires_at_ms: int
) -> bool:
    """False if a withdrawal has reached the upload. Seal the piece as `piece_context`."""
    store = lock_store(tx, image.endpoint_id)
    subject = Subject(image.id, session_key=image.session_key)
    if is_withdrawn(tx, store, subject, image.consent_id, image.begun_at_ms):
        return False
    piece = {
        "image_id": image.id,
        "at_byte": offset,
        "store_id": store.id,
        "consent_id": image.consent_id,
        "session_key": image.session_key,
        "mime_type": image.mime_type,
        "image_bytes": image.size_bytes,
        "start": append_bytes(tx, store, [sealed]),
        "size": len(sealed),
        "begun_at_ms": image.begun_at_ms,
        "expires_at_ms": min(expires_at_ms, image.latest_ms),
    }
    tx.execute(insert(image_pieces), piece)
    save_stores(tx, [store])
    return True


def piece_context(image_id: str, offset: int) -> str:
    return f"image:{image_id}:{offset}"


def name_image(tx: Connection, image: Image, name: str, ends_at_ms: int) -> None:
    """The upload is whole, and is now this file."""
    pieces = update(image_pieces).filter_by(image_id=image.id)
    expires_at_ms = min(ends_at_ms + GRACE_MS, image.latest_ms)
    tx.execute(pieces.values(name=name, ends_at_ms=ends_at_ms, expires_at_ms=expires_at_ms))


def end_image(tx: Connection, organization_id: str, name: str, now_ms: int) -> None:
    """Its file has been deleted, and a later one may take the name."""
    ours = select(stores.c.id).filter_by(organization_id=organization_id)
    named = update(image_pieces).filter_by(name=name).where(image_pieces.c.store_id.in_(ours))
    tx.execute(named.where(image_pieces.c.ends_at_ms > now_ms).values(ends_at_ms=now_ms))
    later = image_pieces.c.expires_at_ms > now_ms + GRACE_MS
    tx.execute(named.where(later).values(expires_at_ms=now_ms + GRACE_MS))


def with_images(
    tx: Connection, store: Store, cipher: Cipher, run_id: str, at_ms: int, exchange: Exchange
) -> Exchange | None:
    """The exchange with each file inline. None unless all of them are kept, and fit."""
    document = parse_leniently(exchange.request)
    parts = _file_parts(fields(document).get("contents"))
    room_bytes, used = MAX_EXCHANGE_BYTES - len(exchange.request) - len(exchange.reply), set()
    for part in parts:
        file = fields(part.pop("fileData", None) or part.pop("file_data", None))
        found = _read(tx, store, cipher, resource_name(text_of(file.get("file_uri"))), at_ms)
        if found is None or (room_bytes := room_bytes - len(found[2])) < 0:
            return None
        image_id, mime_type, data = found
        part["inlineData"] = {"mimeType": mime_type, "data": data}
        used.add(image_id)
    for image_id in used:
        tx.execute(upsert(tx, image_uses).values((run_id, image_id)).on_conflict_do_nothing())
    return (
        msgspec.structs.replace(exchange, request=msgspec.json.encode(document)) if used else None
    )


def erase_images_of_runs(tx: Connection, store: Store, run_ids: Sequence[str]) -> None:
    """A withdrawn request takes the images in it along."""
    query = select(image_uses.c.image_id).where(image_uses.c.run_id.in_(run_ids))
    if image_ids := tx.scalars(query.distinct()).all():
        while erase_images(tx, store, image_pieces.c.image_id.in_(image_ids)):
            pass


def erase_withdrawn_images(
    tx: Connection, store: Store, scope: Scope, subject: str, requested_at_ms: int
) -> int:
    """Erase one batch, and say how many pieces it had."""
    match scope:
        case "endpoint":
            return erase_images(tx, store, image_pieces.c.begun_at_ms <= requested_at_ms)
        case "consent":
            return erase_images(tx, store, image_pieces.c.consent_id == subject)
        case "session":
            return erase_images(tx, store, image_pieces.c.session_key == int(subject))
    return 0


def erase_images(tx: Connection, store: Store, condition: ColumnElement[bool]) -> int:
    """Erase a few of a locked store's pieces, and say how many."""
    query = select(image_pieces).filter_by(store_id=store.id).where(condition)
    rows = tx.execute(query.limit(_BATCH_PIECES)).all()
    for row in rows:
        tx.execute(delete(image_pieces).filter_by(image_id=row.image_id, at_byte=row.at_byte))
        if tx.scalar(select(image_pieces.c.size).filter_by(image_id=row.image_id).limit(1)) is None:
            tx.execute(delete(image_uses).filter_by(image_id=row.image_id))
    erase_bytes(tx, store, [Extent(row.start, row.size) for row in rows])
    return len(rows)


def _file_parts(node: object) -> list[dict[str, object]]:
    """Those of turns, and of the function responses in them."""
    found = []
    for holder in listed(node):
        for part in listed(fields(holder).get("parts")):
            members = fields(part)
            found += [part] if "file_data" in members else []
            found += _file_parts(members.get("function_response"))
    return found


def _read(
    tx: Connection, store: Store, cipher: Cipher, name: str, at_ms: int
) -> tuple[str, str, str] | None:
    """The id, type and base64 of the image that had this name at that moment."""
    if not name.isprintable():
        return None
    query = select(image_pieces).filter_by(name=name, store_id=store.id).order_by("at_byte")
    alive = image_pieces.c.begun_at_ms <= at_ms, image_pieces.c.ends_at_ms >= at_ms
    rows = tx.execute(query.where(*alive)).all()
    try:
        data = b"".join(
            cipher.open(
                read_bytes(tx, store, Extent(row.start, row.size)),
                piece_context(row.image_id, row.at_byte),
            )
            for row in rows
        )
    except InvalidTag:
        return None
    if not rows or len(data) != rows[0].image_bytes:
        return None
    return rows[0].image_id, rows[0].mime_type, base64.b64encode(data).decode()
