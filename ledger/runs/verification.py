"""Checking the ledger against itself: every balance is recomputed from records and entries."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, Select, Table, case, func, literal, select, union_all

from ledger.accounts.actors import Actor
from ledger.budgets.tables import slices
from ledger.database.rows import View, total
from ledger.runs.balances import Account, Totals, account_of, sum_by_account, totals_of
from ledger.runs.run import Run, decode_run
from ledger.runs.store import row_of
from ledger.runs.tables import ACCOUNT, TOTALS, balances, entries, folded_runs, runs, unresolved

MAX_MISMATCHES_LISTED = 100
_ROWS_AT_ONCE = 1_000

_Row = Row[*tuple[Any, ...]]


class Mismatch(View, frozen=True):
    # A run's or slice's id, or a balance's account.
    subject: str
    problem: str


class Verification(View, frozen=True):
    ok: bool
    runs: int
    entries: int
    balances: int
    unresolved: int
    mismatch_count: int
    # The first MAX_MISMATCHES_LISTED of them.
    mismatches: list[Mismatch]


def verify_ledger(tx: Connection, actor: Actor) -> Verification:
    """Run it with `Database.read`, whose one view lets the gateway serve meanwhile."""
    actor.require_operator()
    found = itertools.chain(_check_runs(tx), _check_subjects(tx))
    listed = list(itertools.islice(found, MAX_MISMATCHES_LISTED))
    return Verification(
        ok=not listed,
        runs=_count(tx, runs),
        entries=_count(tx, entries),
        balances=_count(tx, balances),
        unresolved=_count(tx, unresolved),
        mismatch_count=len(listed) + sum(1 for _ in found),
        mismatches=listed,
    )


class _Remainders:
    """What is left of each balance once all that explains it has been taken away.

    Balances are read a day at a time, as runs reach that day, and dropped at zero. Runs come in
    time order, so memory holds about a day's accounts however long the ledger is.
    """

    def __init__(self, tx: Connection) -> None:
        self.left: dict[Account, Totals] = {}
        self._unread = _stream(tx, _balances_less_entries_and_folded_runs())
        self._next = next(self._unread, None)

    def take_away(self, found: Sequence[Run]) -> None:
        for account, totals in sum_by_account((account_of(r), totals_of(r)) for r in found).items():
            self.read_through(account[1])
            self._add(account, [-each for each in totals])

    def read_through(self, day: float) -> None:
        while self._next is not None and self._next.day <= day:
            self._add(self._next[: len(ACCOUNT)], self._next[len(ACCOUNT) :])
            self._next = next(self._unread, None)

    def _add(self, account: Any, totals: Totals) -> None:
        before = self.left.pop(account, [0] * len(TOTALS))
        after = [a + b for a, b in zip(before, totals, strict=True)]
        if any(after):
            self.left[account] = after


def _check_runs(tx: Connection) -> Iterator[Mismatch]:
    remainders = _Remainders(tx)
    rows = _stream(tx, select(runs).order_by(runs.c.id))
    while batch := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        found = []
        for row in batch:
            try:
                run = decode_run(row.record)
            except msgspec.DecodeError:
                yield Mismatch(row.id, "its record cannot be read")
                continue
            found.append(run)
            if tuple(row) != row_of(run, account_of(run), row.record, row.counted):
                yield Mismatch(row.id, "its row differs from its record")
        remainders.take_away(found)
        yield from _check_uncertain_entries(tx, [run for run in found if run.unresolved])
    remainders.read_through(float("inf"))
    for account, left in remainders.left.items():
        wrong = (f"{name} is off by {by:+}" for name, by in zip(TOTALS, left, strict=True) if by)
        named = (f"{name}={value}" for name, value in zip(ACCOUNT, account, strict=True))
        yield Mismatch(f"balance {' '.join(named)}", ", ".join(wrong))


def _check_uncertain_entries(tx: Connection, doubtful: Sequence[Run]) -> Iterator[Mismatch]:
    if not doubtful:
        return
    query = select(entries).where(entries.c.subject_id.in_([run.id for run in doubtful]))
    rows = tx.execute(query.filter_by(kind="uncertain").order_by(entries.c.id))
    latest = {row.subject_id: row.uncertain_microusd for row in rows}
    for run in doubtful:
        if latest.get(run.id) != run.uncertain_microusd:
            yield Mismatch(run.id, "no entry has the uncertain amount that its record has")


def _check_subjects(tx: Connection) -> Iterator[Mismatch]:
    for problem, query in _subject_checks():
        for row in _stream(tx, query):
            yield Mismatch(row[0], problem)


def _wrongly_listed() -> Select[*tuple[Any, ...]]:
    """A subject is unresolved while its last entry is uncertain, by the sum of its entries."""
    opening = case((entries.c.kind == "uncertain", entries.c.id), else_=0)
    summed = (
        select(
            entries.c.subject_id,
            total(entries.c.uncertain_microusd).label("amount"),
            (func.max(opening) == func.max(entries.c.id)).label("is_open"),
        )
        .group_by(entries.c.subject_id)
        .subquery()
    )
    listed = unresolved.c.uncertain_microusd
    wrong = case(
        (summed.c.is_open, listed.is_distinct_from(summed.c.amount)),
        else_=listed.is_not(None) | (summed.c.amount != 0),
    )
    joined = summed.outerjoin(unresolved, unresolved.c.subject_id == summed.c.subject_id)
    return select(summed.c.subject_id).select_from(joined).where(wrong)


@functools.cache
def _subject_checks() -> Sequence[tuple[str, Select[*tuple[Any, ...]]]]:
    """Each problem, with a query for the runs and slices that have it."""
    subject_id, waiting = unresolved.c.subject_id, select(unresolved.c.subject_id)
    has_entry = select(entries).where(entries.c.subject_id == subject_id).exists()
    has_run = select(runs).where(runs.c.id == subject_id).exists()
    outstanding = slices.c.granted_microusd - slices.c.drained_microusd
    same_slice = (slices.c.id == subject_id) & (outstanding == unresolved.c.uncertain_microusd)
    has_slice = select(slices).where(same_slice, slices.c.lost).exists()
    checks = {
        "its entries differ from the list of what is unresolved": _wrongly_listed(),
        "it is unresolved but has no entry": waiting.where(~has_entry),
        "it is unresolved but has no record": waiting.filter_by(subject="run").where(~has_run),
        "no lost slice has this amount": waiting.filter_by(subject="slice").where(~has_slice),
        "the slice is lost but not unresolved": select(slices.c.id).where(
            slices.c.lost, slices.c.id.not_in(waiting)
        ),
    }
    return tuple(checks.items())


@functools.cache
def _balances_less_entries_and_folded_runs() -> Select[*tuple[Any, ...]]:
    # A lost slice's uncertain amount counts against its cap alone, and is in no balance.
    uncertain = case((entries.c.subject == "run", entries.c.uncertain_microusd), else_=0)
    money = {"settled_microusd": -entries.c.settled_microusd, "uncertain_microusd": -uncertain}
    parts = union_all(
        select(*balances.c[ACCOUNT + TOTALS]),
        select(*folded_runs.c[ACCOUNT], *(-column for column in folded_runs.c[TOTALS])),
        select(*entries.c[ACCOUNT], *(money.get(name, literal(0)) for name in TOTALS)),
    ).subquery()
    summed = select(*parts.c[ACCOUNT], *map(total, parts.c[TOTALS]))
    return summed.group_by(*parts.c[ACCOUNT]).order_by(parts.c.day)


def _stream(tx: Connection, query: Select[*tuple[Any, ...]]) -> Iterator[_Row]:
    with tx.execute(query, execution_options={"yield_per": _ROWS_AT_ONCE}) as rows:
        yield from rows


def _count(tx: Connection, table: Table) -> int:
    return tx.scalars(select(func.count()).select_from(table)).one()
