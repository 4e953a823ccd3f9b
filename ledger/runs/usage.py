"""Usage reports, from the daily balances."""

import csv
import io
from collections.abc import Sequence
from datetime import date
from typing import Any, Literal, get_args

from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Subquery,
    Table,
    func,
    literal,
    select,
    union_all,
)

from ledger.accounts.actors import Actor
from ledger.accounts.organizations import get_organization
from ledger.accounts.tables import endpoints, organizations, tokens
from ledger.clock import date_of, day_number
from ledger.database.rows import View, total
from ledger.errors import InvalidError
from ledger.runs.tables import ACCOUNT, TOTALS, balances, unresolved

Dimension = Literal["day", "model", "endpoint", "key", "category", "funding", "organization"]
DIMENSIONS: tuple[Dimension, ...] = get_args(Dimension)

_NAMED = {"organization": organizations, "endpoint": endpoints, "key": tokens}
_FIGURES = (*TOTALS, "unresolved_runs")
_FORMULA_STARTS = tuple("=+-@\t\r\n\uff1d\uff0b\uff0d\uff20")


class UsageRow(View, frozen=True, kw_only=True, omit_defaults=True):
    """Of the fields that may be None, a row has those that its report is grouped by."""

    day: date | None = None
    organization_id: str | None = None
    organization_name: str | None = None
    endpoint_id: str | None = None
    endpoint_name: str | None = None
    key_id: str | None = None
    key_name: str | None = None
    model: str | None = None
    category: str | None = None
    funding: str | None = None

    runs: int
    # A run that a retry saved is among the second of these alone.
    failed_runs: int
    failed_first_attempts: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    thinking_tokens: int
    tool_tokens: int
    settled_microusd: int
    uncertain_microusd: int
    # Runs that await reconciliation. An unpriced model's are in neither amount.
    unresolved_runs: int


class UsageReport(View, frozen=True):
    group_by: list[Dimension]
    first_day: date
    last_day: date
    rows: list[UsageRow]
    total: UsageRow

    @property
    def fields(self) -> list[str]:
        """The attributes of its rows that have values, in the order to show them."""
        return [*(name for each in self.group_by for name in _fields_of(each)), *_FIGURES]


def report_usage(
    tx: Connection,
    actor: Actor,
    organization_id: str | None,
    group_by: Sequence[Dimension],
    first_day: date,
    last_day: date,
) -> UsageReport:
    """Both days are UTC, and included. With no organization, the operator sees every one's."""
    if organization_id is not None:
        actor.require_scope(organization_id, "usage:read")
        get_organization(tx, actor, organization_id)
    if organization_id is None or "organization" in group_by:
        actor.require_operator()
    if unknown := set(group_by) - set(DIMENSIONS):
        raise InvalidError(f"Usage is grouped by {', '.join(DIMENSIONS)}; not by {min(unknown)!r}.")
    if first_day > last_day:
        raise InvalidError(f"The first day, {first_day}, is after the last, {last_day}.")
    dimensions = list(dict.fromkeys(group_by))
    figures = _figures(organization_id, first_day, last_day)
    rows = [_row(each._asdict()) for each in tx.execute(_grouped(figures, dimensions))]
    sums = {name: sum(getattr(row, name) for row in rows) for name in _FIGURES}
    return UsageReport(dimensions, first_day, last_day, rows, _row(sums))


def usage_csv(report: UsageReport) -> str:
    """Text is quoted, and led by an apostrophe where a spreadsheet would run it as a formula."""
    fields = report.fields
    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(fields)
    writer.writerows([_cell(getattr(row, name)) for name in fields] for row in report.rows)
    return output.getvalue()


def _figures(organization_id: str | None, first_day: date, last_day: date) -> Subquery:
    def within(table: Table, *figures: ColumnElement[int]) -> Select[*tuple[Any, ...]]:
        days = table.c.day.between(day_number(first_day), day_number(last_day))
        query = select(*table.c[ACCOUNT], *figures).where(days)
        if organization_id is None:
            return query
        return query.where(table.c.organization_id == organization_id)

    waiting = within(unresolved, *(literal(0) for _ in TOTALS), literal(1))
    return union_all(
        within(balances, *balances.c[TOTALS], literal(0).label("unresolved_runs")),
        waiting.where(unresolved.c.subject == "run"),
    ).subquery()


def _grouped(figures: Subquery, dimensions: Sequence[Dimension]) -> Select[*tuple[Any, ...]]:
    query = select(*(total(figures.c[name]).label(name) for name in _FIGURES))
    for dimension in dimensions:
        column = figures.c[_fields_of(dimension)[0]]
        if (named := _NAMED.get(dimension)) is not None:
            name = select(named.c.name).where(named.c.id == column).scalar_subquery()
            label = func.coalesce(name, "").label(f"{dimension}_name")
            query = query.add_columns(label).order_by(label)
        query = query.add_columns(column).group_by(column).order_by(column)
    return query


def _fields_of(dimension: Dimension) -> tuple[str, ...]:
    return (f"{dimension}_id", f"{dimension}_name") if dimension in _NAMED else (dimension,)


def _row(values: dict[str, Any]) -> UsageRow:
    if "day" in values:
        values["day"] = date_of(values["day"])
    return UsageRow(**values)


def _cell(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
