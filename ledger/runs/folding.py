"""Deleting old runs. Their totals stay in the daily balances, and their entries stay too."""

from sqlalchemy import Connection, delete, select

from ledger.budgets.tables import slices
from ledger.clock import DAY_MS
from ledger.resources.tables import followups
from ledger.runs.balances import account_of, post, totals_of
from ledger.runs.hours import uncount_runs
from ledger.runs.ids import lowest_id_at
from ledger.runs.run import decode_run
from ledger.runs.tables import folded_runs, runs, unresolved

BATCH_SIZE = 1_000
_LONGEST_PERIOD_DAYS = 31


def fold_old_runs(tx: Connection, before_day: int) -> int:
    """Fold one batch of the runs of earlier days, and say how many. Unresolved ones wait."""
    waiting = select(unresolved).where(unresolved.c.subject_id == runs.c.id).exists()
    # A cache can outlive its run's retention, and is refunded on that run.
    followed = select(followups).where(followups.c.run_id == runs.c.id).exists()
    # Ids are in time order, so the primary key finds the old runs without a scan.
    old = (runs.c.id < lowest_id_at(before_day * DAY_MS)) & (runs.c.day < before_day)
    batch = select(runs.c.id).where(old, ~waiting, ~followed).order_by(runs.c.id).limit(BATCH_SIZE)
    taken = delete(runs).where(runs.c.id.in_(batch.correlate(None))).returning(runs)
    deleted = tx.execute(taken).all()
    uncount_runs(tx, deleted)
    folded = [decode_run(row.record) for row in deleted]
    post(tx, ((account_of(run), totals_of(run)) for run in folded), folded_runs)
    ended = slices.c.first_day <= before_day - _LONGEST_PERIOD_DAYS
    tx.execute(delete(slices).where(ended, ~slices.c.lost))
    return len(folded)
