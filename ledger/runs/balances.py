"""Daily balances: the running totals that caps and usage reports read."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, Table

from ledger.clock import day_of
from ledger.database.rows import upsert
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
        not run.answered,
        run.attempts[0].outcome != "answered",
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


def sum_by_account(changes: Iterable[tuple[Account, Totals]]) -> dict[Account, list[int]]:
    grouped = defaultdict(list)
    for account, totals in changes:
        grouped[account].append(totals)
    return {
        account: [sum(column) for column in zip(*rows, strict=True)]
        for account, rows in grouped.items()
    }


def post(
    tx: Connection, changes: Iterable[tuple[Account, Totals]], table: Table = balances
) -> None:
    # In one order everywhere, so that two hosts' drains cannot deadlock.
    summed = sorted(sum_by_account(changes).items())
    if summed:
        add = upsert(tx, table)
        totals = {name: table.c[name] + add.excluded[name] for name in TOTALS}
        rows = [dict(zip(ACCOUNT + TOTALS, (*a, *t), strict=True)) for a, t in summed]
        tx.execute(add.on_conflict_do_update(index_elements=ACCOUNT, set_=totals), rows)
