"""What a policy has cost, from the ledger's daily balances."""

from typing import get_args

from sqlalchemy import ColumnElement, Connection, select

from learning.policies.policy import Policy
from learning.policies.tables import policies
from ledger.budgets.standing import Cap, Period
from ledger.clock import DAY_MS, day_of
from ledger.database.rows import View, total
from ledger.runs.run import Category
from ledger.runs.tables import balances


class Spending(View, frozen=True):
    category: Category
    settled_microusd: int
    uncertain_microusd: int


class PeriodCosts(View, frozen=True):
    """`generation` is the endpoint's serving. Every other category counts against the cap."""

    categories: list[Spending]
    cap_microusd: int
    remaining_microusd: int
    resets_at_ms: int


class Costs(View, frozen=True):
    daily: PeriodCosts
    monthly: PeriodCosts


def read_costs(tx: Connection, policy: Policy, at_ms: int) -> Costs:
    config, day = policy.config, day_of(at_ms)
    return Costs(
        _period_costs(tx, policy, "daily", day, config.daily_cap_microusd),
        _period_costs(tx, policy, "monthly", day, config.monthly_cap_microusd),
    )


def _period_costs(
    tx: Connection, policy: Policy, period: Period, day: int, cap_microusd: int
) -> PeriodCosts:
    days = Cap(policy.organization_id, "endpoint", policy.endpoint_id, period).days(day)
    amounts = total(balances.c.settled_microusd), total(balances.c.uncertain_microusd)
    query = (
        select(balances.c.category, *amounts)
        .filter_by(organization_id=policy.organization_id, endpoint_id=policy.endpoint_id)
        .where(balances.c.day.in_(days), _spent_by(policy))
        .group_by(balances.c.category)
    )
    found = {row.category: Spending(*row) for row in tx.execute(query)}
    categories = [found.get(name, Spending(name, 0, 0)) for name in get_args(Category)]
    counted_microusd = sum(
        each.settled_microusd + each.uncertain_microusd
        for each in categories
        if each.category != "generation"
    )
    remaining_microusd = max(cap_microusd - counted_microusd, 0)
    return PeriodCosts(categories, cap_microusd, remaining_microusd, days.stop * DAY_MS)


def _spent_by(policy: Policy) -> ColumnElement[bool]:
    """A study's runs have its id as their key. The rest of an endpoint's are its own policy's."""
    if policy.enrolled_endpoint_id is None:
        return balances.c.key_id == policy.id
    studies = select(policies.c.id).filter_by(
        endpoint_id=policy.endpoint_id, enrolled_endpoint_id=None
    )
    return balances.c.key_id.not_in(studies)
