"""Who pays for a call, under which limits, and how much room those have left."""

import functools
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import NamedTuple

import msgspec
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Executable,
    String,
    bindparam,
    delete,
    func,
    insert,
    select,
)

from learning.calls.model import BudgetEmptyError, PausedError
from learning.calls.tables import ceilings, earmarks, holds, overages
from ledger.accounts.tables import bindings, organizations
from ledger.budgets.standing import Cap, Period
from ledger.budgets.tables import caps
from ledger.clock import DAY_MS, date_of, day_of
from ledger.database.rows import View, total
from ledger.money import format_usd
from ledger.runs.tables import NOT_SERVING, balances

DEFAULT_CEILINGS_MICROUSD: MappingProxyType[Period, int] = MappingProxyType(
    {"monthly": 250_000_000, "daily": 25_000_000}
)
# Nothing wakes a campaign or a study when the operator raises a ceiling.
_CEILING_RETRY_MS = 60_000
_ALL_DAYS = range(1 << 31)

# Every call runs these under the write lock, and building one takes longer than running it.
_IS_SUSPENDED = select(organizations.c.suspended).filter_by(id=bindparam("owner"))
_CHOSEN_CEILINGS = select(ceilings.c.period, ceilings.c.limit_microusd).filter_by(
    organization_id=bindparam("owner")
)
_SERVING_CEILINGS = select(caps.c.period, caps.c.limit_microusd).filter_by(
    scope_id=bindparam("owner"), authority="operator"
)


class Limit(msgspec.Struct, frozen=True, kw_only=True):
    """A cap on what the runs of some keys cost together."""

    # As it reads in a sentence, such as "daily cap". A blocker's code is made from it.
    name: str
    cap_microusd: int
    key_ids: tuple[str, ...] = ()
    # In place of keys: all of this organization's calls on managed bindings, whoever pays.
    managed_for: str | None = None
    # None is for life.
    days: range | None = None
    # Spent outside the ledger.
    carryover_microusd: int = 0
    stops_on_overage: bool = False


class Ceiling(NamedTuple):
    period: Period
    limit: Limit
    is_default: bool


class Payer(msgspec.Struct, frozen=True):
    organization_id: str
    endpoint_id: str
    # What its runs are recorded under: the id of a policy, say, or of a campaign.
    key_id: str
    # Read with the time, in each reservation's own transaction. It may raise PausedError.
    limits: Callable[[Connection, int], Sequence[Limit]]


class Exposure(View, frozen=True):
    """All that counts against a limit."""

    settled_microusd: int
    uncertain_microusd: int
    # Reserved for calls that are under way.
    outstanding_microusd: int
    earmarked_microusd: int
    # What runs cost beyond their reservations, if that stops the limit. It is part of the settled.
    overage_microusd: int

    def room_microusd(self, limit: Limit) -> int:
        """Below zero if the cap has been passed."""
        spent = limit.carryover_microusd + self.settled_microusd + self.uncertain_microusd
        return limit.cap_microusd - spent - self.outstanding_microusd - self.earmarked_microusd


def read_exposure(tx: Connection, limit: Limit, own_job_id: str = "") -> Exposure:
    """One statement, since a call can move from its hold to the balances at any moment."""
    days = _ALL_DAYS if limit.days is None else limit.days
    values = {
        "whose": limit.managed_for or limit.key_ids,
        "first_day": days[0],
        "last_day": days[-1],
        "own_job_id": own_job_id,
        "stopping": limit.key_ids if limit.stops_on_overage else (),
    }
    return Exposure(*tx.execute(_amounts(managed=bool(limit.managed_for)), values).one())


def find_ceilings(tx: Connection, organization_id: str, at_ms: int) -> list[Ceiling]:
    """A default is never above the operator's ceiling on the organization's serving."""
    chosen: dict[str, int] = dict(tx.execute(_CHOSEN_CEILINGS, {"owner": organization_id}).all())
    serving: dict[str, int] = dict(tx.execute(_SERVING_CEILINGS, {"owner": organization_id}).all())
    found = []
    for period, default in DEFAULT_CEILINGS_MICROUSD.items():
        limit = Limit(
            name=f"{period} ceiling",
            cap_microusd=chosen.get(period, min(default, serving.get(period, default))),
            managed_for=organization_id,
            days=Cap(organization_id, "organization", organization_id, period).days(day_of(at_ms)),
        )
        found.append(Ceiling(period, limit, period not in chosen))
    return found


def lock_spending(tx: Connection, organization_id: str) -> None:
    """Let the organization make one reservation at a time. SQLite allows only one write anyway."""
    if tx.dialect.name == "postgresql":
        tx.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(organization_id, 0))))


def has_room(
    tx: Connection,
    payer: Payer,
    job_id: str,
    microusd: int,
    at_ms: int,
    wanted: str,
    *,
    managed: bool = False,
) -> bool:
    """False if only calls under way leave no room. Raises if more than that is in the way.

    What is `managed` is spent on the operator's key, and so comes under its ceilings too.
    """
    if tx.scalar(_IS_SUSPENDED, {"owner": payer.organization_id}):
        raise PausedError("organization_suspended", "The organization is suspended.")
    fits, limits = True, list(payer.limits(tx, at_ms))
    if managed:
        limits += (each.limit for each in find_ceilings(tx, payer.organization_id, at_ms))
    for limit in limits:
        exposure = read_exposure(tx, limit, job_id)
        if exposure.overage_microusd:
            over = format_usd(exposure.overage_microusd)
            message = f"Calls cost {over} more than was reserved, which stops the {limit.name}."
            raise BudgetEmptyError("reservation_overrun", message)
        room_microusd = exposure.room_microusd(limit)
        if microusd > room_microusd + exposure.outstanding_microusd:
            raise _no_room(limit, exposure, wanted, at_ms)
        fits = fits and microusd <= room_microusd
    return fits


def earmark(
    tx: Connection,
    payer: Payer,
    job_id: str,
    microusd: int,
    at_ms: int,
    binding_ids: Sequence[str | None],
) -> None:
    """Keep this much for the job's calls on these bindings, until the job is forgotten.

    They draw it down. Earmarking again replaces the amount. Raises BudgetEmptyError or PausedError.
    """
    lock_spending(tx, payer.organization_id)
    wanted = f"the {format_usd(microusd)} that must be reserved first"
    owner = select(bindings.c.organization_id).filter_by(funding="managed")
    managed_for = tx.scalar(owner.where(bindings.c.id.in_(binding_ids)).limit(1))
    if not has_room(tx, payer, job_id, microusd, at_ms, wanted, managed=bool(managed_for)):
        message = f"Calls that are under way leave no room for {wanted}."
        raise BudgetEmptyError("budget_held", message, at_ms + 5_000)
    tx.execute(delete(earmarks).filter_by(job_id=job_id))
    tx.execute(insert(earmarks).values((job_id, payer.key_id, microusd, managed_for)))


@functools.cache
def _amounts(*, managed: bool) -> Executable:
    """Built once, since that takes longer than running it, and every call has several limits."""
    whose = bindparam("whose", type_=String, expanding=not managed)
    spent: ColumnElement[bool]
    held: ColumnElement[bool]
    earmarked: ColumnElement[bool]
    if managed:
        spent = (balances.c.organization_id == whose) & (balances.c.funding == "managed")
        spent &= balances.c.category != "storage"
        held, earmarked = (table.c.managed_for == whose for table in (holds, earmarks))
    else:
        spent, held, earmarked = (t.c.key_id.in_(whose) for t in (balances, holds, earmarks))
    days = bindparam("first_day", type_=BigInteger), bindparam("last_day", type_=BigInteger)
    spent &= NOT_SERVING & balances.c.day.between(*days)
    return select(
        # A waiver is below zero. It spares the customer, but the money is spent all the same.
        _sum(balances.c.settled_microusd, spent & (balances.c.settled_microusd > 0)),
        _sum(balances.c.uncertain_microusd, spent),
        _sum(holds.c.reserved_microusd, held & holds.c.day.between(*days)),
        _sum(earmarks.c.left_microusd, earmarked & (earmarks.c.job_id != bindparam("own_job_id"))),
        _sum(
            overages.c.over_microusd, overages.c.key_id.in_(bindparam("stopping", expanding=True))
        ),
    )


def _no_room(limit: Limit, exposure: Exposure, wanted: str, at_ms: int) -> BudgetEmptyError:
    amounts = {
        "settled": exposure.settled_microusd,
        "uncertain": exposure.uncertain_microusd,
        "earmarked": exposure.earmarked_microusd,
        "carried over": limit.carryover_microusd,
    }
    taken = ", ".join(f"{format_usd(each)} is {name}" for name, each in amounts.items() if each)
    message = f"The {limit.name} of {format_usd(limit.cap_microusd)} has no room for {wanted}"
    if not taken:
        message += ", even with nothing spent."
    elif limit.days is None:
        message += f": {taken}."
    else:
        message += f": {taken}. It starts afresh on {date_of(limit.days.stop)}, at 00:00 UTC."
    retry_at_ms = None if limit.days is None else limit.days.stop * DAY_MS
    if limit.managed_for:
        message += " The operator sets it, for all of the organization's learning."
        retry_at_ms = at_ms + _CEILING_RETRY_MS
    return BudgetEmptyError(f"{limit.name.replace(' ', '_')}_reached", message, retry_at_ms)


def _sum(amount: ColumnElement[int], where: ColumnElement[bool]) -> ColumnElement[int]:
    return select(total(amount)).where(where).scalar_subquery()
