"""What a journal's records, and its end, do to the ledger."""

from collections.abc import Callable, Sequence

from sqlalchemy import ColumnElement, Connection, bindparam, delete, select, update

from ledger.budgets.losses import free_slices, lose_slices
from ledger.clock import day_of, now_ms
from ledger.database.rows import insert_many
from ledger.journal.reader import Batch
from ledger.journal.records import Record
from ledger.journal.registry import Cursor, advance_cursor, read_cursor, register_journal
from ledger.journal.tables import journals
from ledger.replies.store import abandon_claims, store_replies
from ledger.runs.run import Run, decode_run
from ledger.runs.store import make_way_for, store_runs
from ledger.runs.tables import open_runs

# Stores, in the same transaction, what the layers above the ledger keep of finished runs.
Sink = Callable[[Connection, Sequence[tuple[Run, Record]]], None]

_OPEN = select(open_runs.c.id).filter_by(journal_id=bindparam("journal"))
_FORGET_OPEN = delete(open_runs).filter_by(id=bindparam("run"))


def check_in(tx: Connection, journal_id: str) -> Cursor:
    """Say that the journal still exists, and learn how far it has been drained."""
    # In this order, so that the journal cannot be given up between the two.
    tx.execute(update(journals).filter_by(id=journal_id).values(seen_at_ms=now_ms()))
    register_journal(tx, journal_id)
    return read_cursor(tx, journal_id)


def store_batch(
    tx: Connection, journal_id: str, start: Cursor, batch: Batch, sink: Sink, *, repeats: bool
) -> bool:
    """Store a batch together with its cursor, so that each record counts once.

    Looking for runs that the ledger already has is slow, and so is done only with `repeats`.
    """
    if not advance_cursor(tx, journal_id, start, batch.end):
        return False
    latest = {record.run_id: record for record in batch.records}
    known = tx.scalars(_OPEN, {"journal": journal_id}).all()
    if outdated := [{"run": run_id} for run_id in known if run_id in latest]:
        tx.execute(_FORGET_OPEN, outdated)
    still_open = [(r.run_id, journal_id, r.run) for r in latest.values() if not r.final]
    insert_many(tx, open_runs, still_open)

    finished = [(decode_run(record.run), record) for record in latest.values() if record.final]
    if repeats:
        finished = [(run, record) for run, record in finished if make_way_for(tx, run)]
    store_runs(tx, [(run, record.run) for run, record in finished])
    store_replies(tx, {r.run_id: r.reply for _, r in finished if r.reply is not None})
    sink(tx, finished)
    return True


def retire_journal(tx: Connection, journal_id: str) -> None:
    """Its writer is dead and all that it wrote is stored, so its open runs will never end."""
    check_in(tx, journal_id)
    _close_open_runs(tx, journal_id)
    abandon_claims(tx, journal_id, all_runs_known=True)
    free_slices(tx, journal_id)
    tx.execute(delete(journals).where(journals.c.id == journal_id))


def any_journal_silent(tx: Connection, unseen_since_ms: int) -> bool:
    return tx.scalar(select(journals.c.id).where(_silent(unseen_since_ms)).limit(1)) is not None


def give_up_journals(tx: Connection, unseen_since_ms: int) -> list[str]:
    """Call uncertain all that hangs on journals whose hosts have gone silent. It frees nothing."""
    silent = update(journals).where(_silent(unseen_since_ms))
    lost = tx.execute(silent.values(lost=True).returning(journals)).all()
    for journal in lost:
        _close_open_runs(tx, journal.id)
        abandon_claims(tx, journal.id, all_runs_known=False)
        lose_slices(tx, journal.id, day_of(journal.seen_at_ms))
    return [journal.id for journal in lost]


def _silent(unseen_since_ms: int) -> ColumnElement[bool]:
    return (journals.c.seen_at_ms < unseen_since_ms) & ~journals.c.lost


def _close_open_runs(tx: Connection, journal_id: str) -> None:
    taken = delete(open_runs).where(open_runs.c.journal_id == journal_id)
    records = tx.scalars(taken.returning(open_runs.c.record)).all()
    closed = [(decode_run(record), record) for record in records]
    store_runs(tx, [(run, record) for run, record in closed if make_way_for(tx, run)])
