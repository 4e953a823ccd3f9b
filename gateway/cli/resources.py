"""`resource`: who owns what in the Google project behind a shared credential."""

import click

from gateway.cli.choices import choose_organization
from gateway.cli.options import org_option
from gateway.cli.session import Report, Session, with_session
from gateway.cli.text import moment, table
from ledger.accounts.resources import assign_resource, list_resources, unassign_resource


@click.group()
def resource() -> None:
    """Who owns which file, cache or bucket behind a shared credential."""


@resource.command()
@click.argument("name")
@org_option
@with_session
async def assign(session: Session, name: str, org: str | None) -> Report:
    """Let an organization refer to files/ID, cachedContents/ID or gs://BUCKET/FOLDER/."""
    owner = await session.read(choose_organization, org)
    assigned = await session.write(assign_resource, owner.id, name)
    return Report(assigned, f"{assigned.name} belongs to {owner.name}.")


@resource.command("list")
@org_option
@with_session
async def list_(session: Session, org: str | None) -> Report:
    """List an organization's resources."""
    owner = await session.read(choose_organization, org)
    resources = await session.read(list_resources, owner.id)
    rows = ((each.name, moment(each.created_at_ms)) for each in resources)
    return Report(resources, table(("name", "assigned"), rows, empty="There are no resources."))


@resource.command()
@click.argument("name")
@org_option
@with_session
async def unassign(session: Session, name: str, org: str | None) -> Report:
    """Take a resource away from an organization."""
    owner = await session.read(choose_organization, org)
    await session.write(unassign_resource, owner.id, name)
    view = {"name": name, "organizationId": owner.id}
    return Report(view, f"{name} no longer belongs to {owner.name}.")
