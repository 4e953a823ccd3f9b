"""Keeping the hourly counts true to the stored runs."""

import bisect
import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, Dialect, Insert, Row, bindparam, case, delete, select, update

from ledger.clock import HOUR_MS
from ledger.database.rows import execute_many, upsert, upsert_for
from ledger.runs.ids import AFTER_EVERY_ID, time_of
from ledger.runs.run import Run, decode_run
from ledger.runs.tables import HOUR, LATENCIES, LATENCY_BOUNDS_MS, hours, recount, runs

RECOUNT_BATCH_SIZE = 5_000

_INNER_BOUNDS_MS = LATENCY_BOUNDS_MS[:-1]

_Key = tuple[str, int, str, str, str, str]


def count_runs(tx: Connection, stored: Iterable[Run], sign: int = 1) -> Sequence[_Key]:
    """One statement, whatever their number. Gives the keys of the rows that it changed."""
    groups: defaultdict[_Key, list[Run]] = defaultdict(list)
    for run in stored:
        hour = time_of(run.id) // HOUR_MS
        key = run.organization_id, hour, run.endpoint_id, run.category, run.model, run.status
        groups[key].append(run)
    # In one order everywhere, so that two hosts' drains cannot deadlock.
    keys = sorted(groups)
    execute_many(tx, _adding(tx.dialect), [key + _sum(groups[key], sign) for key in keys])
    return keys


def uncount_runs(tx: Connection, deleted: Sequence[Row[*tuple[Any, ...]]]) -> None:
    """Give it the rows that have just been deleted from `runs`."""
    reached_id = "" if all(row.counted for row in deleted) else _lock_recount(tx)
    counted = (decode_run(row.record) for row in deleted if row.counted or row.id >= reached_id)
    if keys := count_runs(tx, counted, -1):
        emptied = delete(hours).where(hours.c.runs == 0)
        emptied = emptied.filter_by(**{name: bindparam(name) for name in HOUR})
        tx.execute(emptied, [dict(zip(HOUR, key, strict=True)) for key in keys])


def recount_runs(tx: Connection) -> bool:
    """Count a batch of the runs that an earlier release stored, newest first. False when done."""
    if not uncounted_below(tx):
        return False
    reached_id = _lock_recount(tx)
    older = select(runs.c.id, runs.c.counted, runs.c.record).where(runs.c.id < reached_id)
    batch = tx.execute(older.order_by(runs.c.id.desc()).limit(RECOUNT_BATCH_SIZE)).all()
    count_runs(tx, (decode_run(row.record) for row in batch if not row.counted))
    more = len(batch) == RECOUNT_BATCH_SIZE
    tx.execute(update(recount).values(reached_id=batch[-1].id if more else ""))
    return more


def uncounted_below(tx: Connection) -> str:
    """Runs with lower ids may be missing from the hourly counts. Empty when none is."""
    reached_id = tx.scalar(select(recount.c.reached_id))
    return AFTER_EVERY_ID if reached_id is None else reached_id


def _lock_recount(tx: Connection) -> str:
    first = upsert(tx, recount).values(id=1, reached_id=AFTER_EVERY_ID)
    tx.execute(first.on_conflict_do_nothing())
    return str(tx.scalar(select(recount.c.reached_id).with_for_update()))


def _sum(group: list[Run], sign: int) -> tuple[object, ...]:
    ids = [run.id for run in group]
    latencies = [0] * len(LATENCIES)
    for run in group:
        # A free call, such as a count of tokens, says nothing of how long a model takes.
        if run.duration_ms is not None and run.cost_basis != "free":
            latencies[bisect.bisect_left(_INNER_BOUNDS_MS, run.duration_ms)] += sign
    return min(ids), max(ids), sign * len(group), *latencies


@functools.lru_cache(maxsize=8)
def _adding(dialect: Dialect) -> Insert:
    add = upsert_for(dialect, hours)
    old, new = hours.c, add.excluded
    changes = {
        **{name: old[name] + new[name] for name in ("runs", *LATENCIES)},
        "first_id": case((new.first_id < old.first_id, new.first_id), else_=old.first_id),
        "last_id": case((new.last_id > old.last_id, new.last_id), else_=old.last_id),
    }
    return add.on_conflict_do_update(index_elements=HOUR, set_=changes)
