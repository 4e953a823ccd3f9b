"""`endpoint`: one for each application."""

import click

from gateway.cli.choices import choose_binding
from gateway.cli.session import Report, Session, with_endpoint, with_organization
from gateway.cli.text import table
from ledger.accounts.bindings import list_bindings
from ledger.accounts.endpoints import Endpoint, change_endpoint, create_endpoint, list_endpoints
from ledger.accounts.organizations import Organization


@click.group()
def endpoint() -> None:
    """Endpoints: one for each application, with its own keys, binding and skill."""


@endpoint.command()
@click.argument("name")
@click.option("--binding", help="A binding's id or name, if there are several.")
@with_organization
async def create(session: Session, owner: Organization, name: str, binding: str | None) -> Report:
    """Make an endpoint."""
    chosen = await session.read(choose_binding, owner.id, binding)
    made = await session.write(create_endpoint, owner.id, name, chosen.id)
    return Report(
        made,
        f"Endpoint {made.name} uses binding {chosen.name}. "
        f"Give it a key with `dharma-gateway key create --endpoint {made.id}`.",
    )


@endpoint.command("list")
@with_organization
async def list_(session: Session, owner: Organization) -> Report:
    """List an organization's endpoints."""
    endpoints = await session.read(list_endpoints, owner.id)
    bindings = {each.id: each for each in await session.read(list_bindings, owner.id)}
    rows = (
        (e.id, e.name, bindings[e.binding_id].name, bindings[e.binding_id].funding)
        for e in endpoints
    )
    header = ("id", "name", "binding", "funding")
    return Report(endpoints, table(header, rows, empty="There are no endpoints."))


@endpoint.command()
@click.option("--binding", required=True, help="The binding's id or name.")
@with_endpoint
async def bind(session: Session, chosen: Endpoint, binding: str) -> Report:
    """Send an endpoint's calls out on another binding."""
    target = await session.read(choose_binding, chosen.organization_id, binding)
    bound = await session.write(change_endpoint, chosen.organization_id, chosen.id, target.id)
    return Report(bound, f"Endpoint {bound.name} uses binding {target.name}.")


@endpoint.command()
@click.argument("listed", metavar="[ORIGIN]...", nargs=-1)
@click.option("--none", is_flag=True, help="Allow no origin.")
@with_endpoint
async def origins(
    session: Session, chosen: Endpoint, listed: tuple[str, ...], none: bool
) -> Report:
    """Show or replace the web origins whose pages may call an endpoint (CORS)."""
    if listed and none:
        raise click.UsageError("Give origins or --none, and not both.")
    if listed or none:
        place = (chosen.organization_id, chosen.id)
        chosen = await session.write(change_endpoint, *place, origins=listed)
    allowed = ", ".join(chosen.allowed_origins) or "no origin"
    return Report(chosen, f"Endpoint {chosen.name} allows pages from {allowed}.")
