"""Putting finished runs into the ledger."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection, delete, select

from ledger.budgets.leases import charge_slices
from ledger.database.rows import insert_many
from ledger.runs.balances import Account, account_of, post, totals_of
from ledger.runs.entries import AWAITING_RESULT, UNPRICED, Entry, append_entries, retract
from ledger.runs.hours import count_runs, uncount_runs
from ledger.runs.run import Attempt, Run, decode_run
from ledger.runs.tables import runs


def store_runs(tx: Connection, finished: Sequence[tuple[Run, bytes]]) -> None:
    """Store each run, given with its encoding, and move its cost from its slices to its balance."""
    rows, changes, entries = [], [], []
    charges: defaultdict[str, int] = defaultdict(int)
    for run, record in finished:
        account = account_of(run)
        rows.append(row_of(run, account, record, True))
        changes.append((account, totals_of(run)))
        for slice_id in run.slice_ids:
            charges[slice_id] += run.settled_microusd + run.uncertain_microusd
        if run.cost_microusd is None:
            entries.append(_entry_for(run))
    insert_many(tx, runs, rows)
    post(tx, changes)
    count_runs(tx, (run for run, _ in finished))
    append_entries(tx, entries)
    charge_slices(tx, charges)


def row_of(run: Run, account: Account, record: bytes, counted: bool | None) -> tuple[object, ...]:
    return run.id, *account, run.status, run.settled_microusd, record, counted


def make_way_for(tx: Connection, run: Run) -> bool:
    """Whether a record that comes late, or for a second time, should be stored.

    When a journal was given up for lost and then returns, its open runs are already in the ledger
    as uncertain. A later record replaces one, and any reconciliation of it is reversed.
    """
    record = tx.scalar(select(runs.c.record).where(runs.c.id == run.id))
    if record is None:
        return True
    stored = decode_run(record)
    is_later = run.status != "interrupted" or len(run.attempts) > len(stored.attempts)
    if stored.status != "interrupted" or not is_later:
        return False
    take_out(tx, stored, "the run's own record arrived")
    charge_slices(tx, dict.fromkeys(stored.slice_ids, -stored.uncertain_microusd))
    return True


def take_out(tx: Connection, stored: Run, reason: str) -> None:
    """Undo all that a run and its entries added to the balances, for a better record of it."""
    retract(tx, stored.id, reason)
    deleted = tx.execute(delete(runs).where(runs.c.id == stored.id).returning(runs)).all()
    post(tx, [(account_of(stored), [-total for total in totals_of(stored)])])
    uncount_runs(tx, deleted)


def _entry_for(run: Run) -> Entry:
    """The entry of a run whose cost is not known."""
    doubtful = [attempt for attempt in run.attempts if attempt.outcome == "uncertain"]
    if not run.unresolved:
        free = run.cost_basis == "free"
        reason = (
            "rule: the operation is free" if free else "rule: never sent, or an unbilled refusal"
        )
    elif run.cost_basis == "pending":
        reason = AWAITING_RESULT
    elif doubtful:
        reason = _cause_of(doubtful[-1])
    else:
        reason = UNPRICED
    return Entry(
        subject="run",
        subject_id=run.id,
        account=account_of(run),
        kind="uncertain" if run.unresolved else "reconcile",
        uncertain_microusd=run.uncertain_microusd,
        reason=reason,
    )


def _cause_of(attempt: Attempt) -> str:
    if attempt.reason:
        return attempt.reason
    # A load balancer's 502 or 504 is an HTML page, with no code of Google's in it.
    return "INTERRUPTED" if attempt.http_status in (None, 200) else f"HTTP_{attempt.http_status}"
