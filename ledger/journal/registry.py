"""The database's list of journals, with the point to which each has been drained."""

from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select, update

from ledger.budgets.losses import find_slices
from ledger.clock import now_ms
from ledger.database.rows import upsert
from ledger.journal.tables import journals

_THIS = journals.c.id == bindparam("journal")
_IS_LOST = select(journals.c.lost).where(_THIS)
_ADVANCE = (
    update(journals)
    .where(_THIS)
    .filter_by(segment=bindparam("old_segment"), position=bindparam("old_position"), lost=False)
)


class Cursor(NamedTuple):
    segment: int
    position: int


def register_journal(tx: Connection, journal_id: str) -> None:
    """Whoever speaks for a journal shows that it exists, even if it had been given up for lost."""
    # Read first: an insert would wait for the drain, which holds this row through each batch.
    lost = tx.scalar(_IS_LOST, {"journal": journal_id})
    if lost is None:
        new = upsert(tx, journals).values((journal_id, 0, 0, now_ms(), False))
        tx.execute(new.on_conflict_do_nothing())
    elif lost:
        tx.execute(
            update(journals).filter_by(id=journal_id).values(lost=False, seen_at_ms=now_ms())
        )
        find_slices(tx, journal_id)


def read_cursor(tx: Connection, journal_id: str) -> Cursor:
    query = select(journals.c.segment, journals.c.position).where(journals.c.id == journal_id)
    return Cursor(*tx.execute(query).one())


def advance_cursor(tx: Connection, journal_id: str, start: Cursor, end: Cursor) -> bool:
    """False if the cursor is not at `start`: a commit that we took for failed had gone through."""
    at_start = {"journal": journal_id, "old_segment": start.segment, "old_position": start.position}
    return bool(tx.execute(_ADVANCE, at_start | end._asdict()).rowcount)
