"""Where a cap stands: its limit, and all that counts against it."""

import calendar
from typing import Literal

import msgspec
from sqlalchemy import ColumnElement, Connection, func, select

from ledger.budgets.tables import caps, slices
from ledger.clock import date_of
from ledger.database.rows import View, total
from ledger.runs.tables import balances

CapScope = Literal["organization", "endpoint", "key"]
Period = Literal["daily", "monthly"]

_SCOPE_COLUMNS = {
    "organization": balances.c.organization_id,
    "endpoint": balances.c.endpoint_id,
    "key": balances.c.key_id,
}


class Cap(msgspec.Struct, frozen=True, cache_hash=True):
    """Which cap. Its limit is read from the database at each lease."""

    organization_id: str
    scope: CapScope
    scope_id: str
    period: Period

    def days(self, day: int) -> range:
        """The period that `day` is in."""
        if self.period == "daily":
            return range(day, day + 1)
        date = date_of(day)
        first = day - date.day + 1
        return range(first, first + calendar.monthrange(date.year, date.month)[1])


class Standing(View, frozen=True):
    # None when the cap has just been removed.
    limit_microusd: int | None
    settled_microusd: int
    uncertain_microusd: int
    # Leased to serving processes: calls in flight, runs not yet drained, and room to spare.
    held_microusd: int

    @property
    def attainable_microusd(self) -> int | None:
        """The most that could be reserved if every hold came back unspent."""
        if self.limit_microusd is None:
            return None
        return max(self.limit_microusd - self.settled_microusd - self.uncertain_microusd, 0)


def slices_of(cap: Cap, day: int) -> ColumnElement[bool]:
    return (
        (slices.c.scope_id == cap.scope_id)
        & (slices.c.period == cap.period)
        & (slices.c.first_day == cap.days(day).start)
    )


def read_standing(
    tx: Connection, cap: Cap, day: int, own_slice_id: str = ""
) -> tuple[Standing, int]:
    """The standing, leaving out one slice; and how much of that slice has been drained.

    It is one statement because a drain moves money from slices to balances at any moment.
    """
    days = cap.days(day)
    spent = (
        (balances.c.organization_id == cap.organization_id)
        & balances.c.day.between(days.start, days[-1])
        & (_SCOPE_COLUMNS[cap.scope] == cap.scope_id)
        & (balances.c.category == "generation")
    )
    outstanding = slices.c.granted_microusd - slices.c.drained_microusd
    others = slices_of(cap, day) & (slices.c.id != own_slice_id) & (outstanding > 0)
    limit, settled, uncertain, lost, held, drained = tx.execute(
        select(
            select(func.min(caps.c.limit_microusd))
            .where(caps.c.scope_id == cap.scope_id, caps.c.period == cap.period)
            .scalar_subquery(),
            _sum(balances.c.settled_microusd, spent),
            _sum(balances.c.uncertain_microusd, spent),
            _sum(outstanding, others & slices.c.lost),
            _sum(outstanding, others & ~slices.c.lost),
            _sum(slices.c.drained_microusd, slices.c.id == own_slice_id),
        )
    ).one()
    return Standing(limit, settled, uncertain + lost, held), drained


def _sum(amount: ColumnElement[int], where: ColumnElement[bool]) -> ColumnElement[int]:
    return select(total(amount)).where(where).scalar_subquery()
