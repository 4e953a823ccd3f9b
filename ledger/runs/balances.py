"""Daily balances: the running totals that caps and usage reports read."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, Dialect, Insert, Table

from ledger.clock import day_of
from ledger.database.rows import execute_many, upsert_for
from ledger.runs.run import Run
from ledger.runs.tables import ACCOUNT, TOTALS, balances
from wire.usage import Usage

# Values for the ACCOUNT and TOTALS columns, in order.
Account = tuple[str, int, str, str, str, str, str]
Totals = Sequence[int]

_NO_USAGE = Usage()


def account_of(run: Run) -> Account:
    day = day_of(run.started_at_ms)
    return (
        run.organization_id,
        day,
        run.endpoint_id,
        run.key_id,
        run.category,
        run.funding,
        run.model,
    )


def totals_of(run: Run) -> Totals:
    """What a run's own row adds. Its uncertain amount comes by an entry."""
    usage = run.usage or _NO_USAGE
    return (
        1,
        0 if run.answered else 1,
        0 if run.attempts[0].outcome == "answered" else 1,
        usage.input_tokens,
        usage.cached_tokens,
        usage.output_tokens,
        usage.thinking_tokens,
        usage.tool_tokens,
        run.settled_microusd,
        0,
    )


def money_totals(settled_microusd: int, uncertain_microusd: int) -> Totals:
    return (*[0] * (len(TOTALS) - 2), settled_microusd, uncertain_microusd)


def sum_by_account(changes: Iterable[tuple[Account, Totals]]) -> dict[Account, Totals]:
    grouped = defaultdict(list)
    for account, totals in changes:
        grouped[account].append(totals)
    return {
        account: rows[0] if len(rows) == 1 else list(map(sum, zip(*rows, strict=True)))
        for account, rows in grouped.items()
    }


def post(
    tx: Connection, changes: Iterable[tuple[Account, Totals]], table: Table = balances
) -> None:
    rows = [(*account, *totals) for account, totals in sum_by_account(changes).items()]
    # In one order everywhere, so that two hosts' drains cannot deadlock.
    execute_many(tx, _adding(table, tx.dialect), sorted(rows))


@functools.lru_cache(maxsize=8)
def _adding(table: Table, dialect: Dialect) -> Insert:
    add = upsert_for(dialect, table)
    totals = {name: table.c[name] + add.excluded[name] for name in TOTALS}
    return add.on_conflict_do_update(index_elements=ACCOUNT, set_=totals)
