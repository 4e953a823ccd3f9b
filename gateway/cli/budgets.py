"""`budget`: caps and ceilings. Those set here are the operator's, so no admin can lift them."""

import click
from msgspec import UNSET, UnsetType
from sqlalchemy import Connection

from gateway.cli.choices import (
    choose_endpoint,
    choose_key,
    choose_organization,
    choose_scope,
    names_in,
)
from gateway.cli.options import USD, clearable_option, endpoint_option, org_option
from gateway.cli.session import Report, Session, with_organization, with_session
from gateway.cli.text import moment, table
from learning.calls.ceilings import list_ceilings, set_ceilings
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import Organization
from ledger.budgets.caps import Budget, CapChange, list_budgets, set_caps
from ledger.budgets.standing import CapScope
from ledger.clock import now_ms
from ledger.errors import InvalidError
from ledger.money import format_usd


@click.group()
def budget() -> None:
    """Daily and monthly caps on serving, and ceilings on learning."""


@budget.command("set")
@clearable_option("--daily-usd", USD, "The cap for a UTC day.")
@clearable_option("--monthly-usd", USD, "The cap for a UTC month.")
@org_option
@endpoint_option
@click.option("--key", help="Cap this gateway key, given its id or name.")
@with_session
async def set_(
    session: Session,
    daily_usd: int | UnsetType | None,
    monthly_usd: int | UnsetType | None,
    org: str | None,
    endpoint: str | None,
    key: str | None,
) -> Report:
    """Cap an endpoint; with --org alone, the organization; with --key, that key.

    A cap that is left out stays as it is, and `none` removes one.
    """
    if daily_usd is UNSET and monthly_usd is UNSET:
        raise InvalidError("Give --daily-usd, --monthly-usd or both.")
    owner, scope, scope_id = await session.read(_choose_capped, org, endpoint, key)
    change = CapChange(daily_usd, monthly_usd)
    budgets = await session.write(set_caps, owner, scope, scope_id, change, now_ms())
    return await _report(session, owner, budgets, f"The {scope} has no caps.")


@budget.command("list")
@org_option
@endpoint_option
@with_session
async def list_(session: Session, org: str | None, endpoint: str | None) -> Report:
    """List an organization's caps, or one endpoint's, and what counts against each."""
    owner, endpoint_id = await session.read(choose_scope, org, endpoint)
    budgets = await session.read(list_budgets, owner, now_ms(), endpoint_id)
    return await _report(session, owner, budgets, "There are no caps.")


@budget.command()
@clearable_option("--daily-usd", USD, "The ceiling for a UTC day.")
@clearable_option("--monthly-usd", USD, "The ceiling for a UTC month.")
@with_organization
async def learning(
    session: Session,
    owner: Organization,
    daily_usd: int | UnsetType | None,
    monthly_usd: int | UnsetType | None,
) -> Report:
    """Show or set what an organization's background calls may spend on managed bindings.

    They are those of all its policies, campaigns, proofs and scoring. `none` restores a default.
    """
    change = CapChange(daily_usd, monthly_usd)
    if change == CapChange():
        found = await session.read(list_ceilings, owner.id, now_ms())
    else:
        found = await session.write(set_ceilings, owner.id, change, now_ms())
    rows = (
        (
            each.period,
            format_usd(each.limit_microusd),
            "default" if each.is_default else "operator",
            format_usd(each.remaining_microusd),
            moment(each.resets_at_ms),
        )
        for each in found
    )
    return Report(found, table(("period", "ceiling", "set by", "left", "resets"), rows))


def _choose_capped(
    tx: Connection, actor: Actor, org: str | None, endpoint: str | None, key: str | None
) -> tuple[str, CapScope, str]:
    if key is not None:
        owner, chosen_key = choose_key(tx, actor, org, endpoint, key)
        return owner, "key", chosen_key.id
    if org is not None and endpoint is None:
        owner = choose_organization(tx, actor, org).id
        return owner, "organization", owner
    chosen = choose_endpoint(tx, actor, org, endpoint)
    return chosen.organization_id, "endpoint", chosen.id


async def _report(session: Session, owner: str, budgets: list[Budget], empty: str) -> Report:
    names = await session.read(names_in, owner)
    header = ("scope", "name", "period", "cap", "set by", "settled", "held", "uncertain", "resets")
    rows = (
        (
            each.scope,
            names[each.scope_id],
            each.period,
            format_usd(each.limit_microusd),
            "operator" if each.limit_microusd == each.ceiling_microusd else "admin",
            format_usd(each.settled_microusd),
            format_usd(each.held_microusd),
            format_usd(each.uncertain_microusd),
            moment(each.resets_at_ms),
        )
        for each in budgets
    )
    return Report(budgets, table(header, rows, empty=empty))
