"""Erasing content, and all that goes with it. The caller locks the store, and saves it."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, bindparam, delete, select, update

from learning.evidence.attachments import release_attachments
from learning.evidence.images import erase_images_of_runs
from learning.evidence.members import EvidenceRow, Limitation, decode_facts, encode_facts
from learning.evidence.notes import erase_notes
from learning.evidence.sheets import Extent, erase_bytes
from learning.evidence.stores import Store, count
from learning.evidence.tables import evidence, feedback
from learning.evidence.windows import note_erasures
from ledger.replies.store import erase_replies
from ledger.replies.tables import replies

# One transaction erases no more than this, or else a single request.
BATCH_MEMBERS = 1_000
BATCH_BYTES = 16 * 1024 * 1024
BATCH_ATTACHMENTS = 16

_MARK = update(evidence).where(evidence.c.position == bindparam("member"))


def erase_members(
    tx: Connection, store: Store, rows: Sequence[EvidenceRow], reason: Limitation
) -> int:
    """Erase as many of the first rows as fit one transaction, and say how many. Hashes stay."""
    marks, extents, size_bytes = [], [], 0
    uses: Counter[bytes] = Counter()
    for row in rows[:BATCH_MEMBERS]:
        facts = decode_facts(row.facts)
        facts.erased = reason
        marks.append({"member": row.position, "expires_at_ms": None, "facts": encode_facts(facts)})
        extents.append(facts.extent)
        size_bytes += facts.size
        if facts.attachments:
            uses.update(facts.attachments)
        if size_bytes >= BATCH_BYTES or len(uses) >= BATCH_ATTACHMENTS:
            break
    if not marks:
        return 0
    rows = rows[: len(marks)]
    member_ids = [row.id for row in rows]
    tx.execute(_MARK, marks)
    release_attachments(tx, store, uses)
    erase_notes(tx, store, member_ids, reason)
    note_erasures(tx, store, Counter(row.batch for row in rows if row.batch))
    if reason == "withdrawn":
        forget_runs(tx, store, member_ids)
    else:
        erase_feedback(tx, store, feedback.c.run_id.in_(member_ids))
    # Last, since it can wait for sheets that other stores share.
    erase_bytes(tx, store, extents)
    gone = set(member_ids)
    for batch in store.batches.values():
        batch.member_ids = [each for each in batch.member_ids if each not in gone]
    count(store.erased, reason, len(rows))
    return len(rows)


def forget_runs(tx: Connection, store: Store, run_ids: Sequence[str]) -> None:
    """Erase what is kept of withdrawn runs beside their evidence."""
    for start in range(0, len(run_ids), BATCH_MEMBERS):
        some = run_ids[start : start + BATCH_MEMBERS]
        erase_replies(tx, store.endpoint_id, replies.c.run_id.in_(some), BATCH_MEMBERS)
        erase_feedback(tx, store, feedback.c.run_id.in_(some))
        erase_images_of_runs(tx, store, some)


def erase_feedback(tx: Connection, store: Store, condition: ColumnElement[bool]) -> int:
    """Erase one batch, and say how many there were."""
    if not store.has_feedback:
        return 0
    ours = feedback.c.store_id == store.id
    batch = select(feedback.c.run_id).where(ours, condition).limit(BATCH_MEMBERS).correlate(None)
    taking = delete(feedback).where(ours, feedback.c.run_id.in_(batch))
    rows = tx.execute(taking.returning(feedback.c.start, feedback.c.size)).all()
    erase_bytes(tx, store, [Extent(*row) for row in rows])
    return len(rows)
