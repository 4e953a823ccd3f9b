"""`resource`: who owns what in the Google project behind a shared credential."""

import click

from gateway.cli.session import Report, Session, with_organization
from gateway.cli.text import moment, table
from ledger.accounts.organizations import Organization
from ledger.accounts.resources import assign_resource, list_resources, unassign_resource


@click.group()
def resource() -> None:
    """Who owns which file, cache or bucket behind a shared credential."""


@resource.command()
@click.argument("name")
@with_organization
async def assign(session: Session, owner: Organization, name: str) -> Report:
    """Let an organization refer to files/ID, cachedContents/ID or gs://BUCKET/FOLDER/."""
    assigned = await session.write(assign_resource, owner.id, name)
    return Report(assigned, f"{assigned.name} belongs to {owner.name}.")


@resource.command("list")
@with_organization
async def list_(session: Session, owner: Organization) -> Report:
    """List an organization's resources."""
    resources = await session.read(list_resources, owner.id)
    rows = ((each.name, moment(each.created_at_ms)) for each in resources)
    return Report(resources, table(("name", "assigned"), rows, empty="There are no resources."))


@resource.command()
@click.argument("name")
@with_organization
async def unassign(session: Session, owner: Organization, name: str) -> Report:
    """Take a resource away from an organization."""
    await session.write(unassign_resource, owner.id, name)
    view = {"name": name, "organizationId": owner.id}
    return Report(view, f"{name} no longer belongs to {owner.name}.")
