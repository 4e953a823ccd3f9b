"""`org`: the tenants."""

from collections.abc import Iterable

import click
from msgspec import UNSET

from gateway.cli.choices import choose
from gateway.cli.init import tenant_lines
from gateway.cli.options import Parsed, funding_options, org_option, parse_markup, together
from gateway.cli.session import Report, Session, with_session
from gateway.cli.text import percent, table
from ledger.accounts.bindings import Funding
from ledger.accounts.onboarding import create_tenant
from ledger.accounts.organizations import (
    Organization,
    OrganizationChange,
    change_organization,
    list_organizations,
)
from ledger.errors import InvalidError

_which_organization = together(click.argument("name", metavar="[ORG]", required=False), org_option)


@click.group()
def org() -> None:
    """Organizations: the tenants. ORG is an id or a name, and the same as --org."""


@org.command()
@click.argument("name")
@funding_options
@with_session
async def create(session: Session, name: str, funding: Funding, pool: str | None) -> Report:
    """Make a tenant with a binding, an endpoint, a gateway key and an admin token."""
    tenant = await session.write(create_tenant, session.keyring.master_keys(), name, funding, pool)
    return Report(tenant, tenant_lines(tenant))


@org.command("list")
@with_session
async def list_(session: Session) -> Report:
    """List the organizations."""
    organizations = await session.read(list_organizations)
    return Report(organizations, _table(organizations))


@org.command()
@_which_organization
@with_session
async def suspend(session: Session, name: str | None, org: str | None) -> Report:
    """Refuse all of an organization's keys and tokens."""
    return await _change(session, name, org, OrganizationChange(suspended=True))


@org.command()
@_which_organization
@with_session
async def resume(session: Session, name: str | None, org: str | None) -> Report:
    """End a suspension."""
    return await _change(session, name, org, OrganizationChange(suspended=False))


@org.command("set")
@_which_organization
@click.option("--learning/--no-learning", default=None, help="Grant learning, or take it away.")
@click.option(
    "--markup-percent",
    "markup_basis_points",
    type=Parsed("percent", parse_markup),
    help="Added to Google's prices on managed runs. Below zero is a discount.",
)
@with_session
async def set_(
    session: Session,
    name: str | None,
    learning: bool | None,
    markup_basis_points: int | None,
    org: str | None,
) -> Report:
    """Change an organization's learning grant or markup."""
    if learning is None and markup_basis_points is None:
        raise InvalidError("Give --learning, --no-learning or --markup-percent.")
    change = OrganizationChange(
        learning_granted=UNSET if learning is None else learning,
        markup_basis_points=UNSET if markup_basis_points is None else markup_basis_points,
    )
    return await _change(session, name, org, change)


async def _change(
    session: Session, name: str | None, org: str | None, change: OrganizationChange
) -> Report:
    if name is not None and org is not None:
        raise InvalidError("Give ORG or --org, not both.")
    organizations = await session.read(list_organizations)
    chosen = choose(organizations, org if name is None else name, "organization")
    changed = await session.write(change_organization, chosen.id, change)
    return Report(changed, _table([changed]))


def _table(organizations: Iterable[Organization]) -> list[str]:
    rows = (
        (o.id, o.name, o.suspended, o.learning_granted, percent(o.markup_basis_points))
        for o in organizations
    )
    header = ("id", "name", "suspended", "learning", "markup")
    return table(header, rows, empty="There are no organizations.")
