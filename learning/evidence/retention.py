"""Erasing what has passed its time, and the oldest of an endpoint that is over its size."""

from sqlalchemy import Connection, select, union

from learning.evidence.chunks import erase_uploads
from learning.evidence.erasure import BATCH_MEMBERS, erase_feedback, erase_members
from learning.evidence.exchange import MAX_EXCHANGE_BYTES
from learning.evidence.images import erase_images
from learning.evidence.members import EvidenceRow, decode_facts
from learning.evidence.stores import Store, lock_store, save_stores
from learning.evidence.tables import evidence, feedback, image_pieces, stores, uploads, windows
from learning.evidence.windows import UNREVIEWED

MAX_ENDPOINT_BYTES = 10 * 1024**3
# Expired requests are unreadable at once, and gather for this long before they are erased.
# Otherwise each busy endpoint would take a transaction at every look.
GATHERING_MS = 10 * 60 * 1000


def find_overdue(tx: Connection, now_ms: int, max_bytes: int = MAX_ENDPOINT_BYTES) -> list[str]:
    """The endpoints that have something to erase."""
    endpoints, gathered_ms = select(stores.c.endpoint_id), now_ms - GATHERING_MS
    expired = select(evidence).where(
        evidence.c.store_id == stores.c.id, evidence.c.expires_at_ms <= gathered_ms
    )
    queries = [endpoints.where((stores.c.kept_bytes > max_bytes) | expired.exists())]
    for table, due_ms in ((feedback, gathered_ms), (uploads, now_ms), (image_pieces, now_ms)):
        owners = select(table.c.store_id).where(table.c.expires_at_ms <= due_ms)
        queries.append(endpoints.where(stores.c.id.in_(owners)))
    return list(tx.scalars(union(*queries)))


def trim_store(
    tx: Connection, endpoint_id: str, now_ms: int, max_bytes: int = MAX_ENDPOINT_BYTES
) -> int:
    """Erase one batch, and say how many requests, uploads and the like it had."""
    store = lock_store(tx, endpoint_id)
    oldest = (
        select(evidence)
        .where(evidence.c.store_id == store.id, evidence.c.expires_at_ms.is_not(None))
        .order_by(evidence.c.expires_at_ms)
        .limit(BATCH_MEMBERS)
    )
    expired = tx.execute(oldest.where(evidence.c.expires_at_ms <= now_ms)).all()
    erased = erase_members(tx, store, expired, "expired")
    erased += erase_feedback(tx, store, feedback.c.expires_at_ms <= now_ms)
    erased += erase_uploads(tx, store, uploads.c.expires_at_ms <= now_ms)
    erased += erase_images(tx, store, image_pieces.c.expires_at_ms <= now_ms)
    if not erased and store.kept_bytes > max_bytes:
        reviewed = select(windows).where(
            windows.c.batch == evidence.c.batch, windows.c.state.not_in(UNREVIEWED)
        )
        ordinary = oldest.where(evidence.c.lane != "calibration")
        for query in (ordinary.where(~reviewed.exists()), ordinary, oldest):
            if rows := list(tx.execute(query)):
                erased = erase_members(tx, store, _enough(store, rows, max_bytes), "evicted")
                break
    save_stores(tx, [store])
    return erased


def _enough(store: Store, rows: list[EvidenceRow], max_bytes: int) -> list[EvidenceRow]:
    """The fewest that could bring the store under its size. Attachments free an unknown amount."""
    excess_bytes = store.kept_bytes - max_bytes
    for index, row in enumerate(rows):
        facts = decode_facts(row.facts)
        excess_bytes -= facts.size + MAX_EXCHANGE_BYTES * bool(facts.attachments)
        if excess_bytes <= 0:
            return rows[: index + 1]
    return rows
