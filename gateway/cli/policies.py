"""`policy`: a learning policy's whole configuration, from a JSON file."""

import click

from gateway.cli.files import read_json
from gateway.cli.session import (
    Report,
    Session,
    with_organization,
)
from gateway.cli.text import json_text, table
from learning.policies.access import open_policy
from learning.policies.catalog import list_policies
from learning.policies.config import PolicyConfig
from learning.policies.editing import create_policy, replace_policy
from learning.policies.policy import Policy
from ledger.accounts.organizations import Organization
from ledger.paging import MAX_PAGE_SIZE


@click.group()
def policy() -> None:
    """Learning policies in full. `learning enable` makes an ordinary one in one step."""


@policy.command("list")
@with_organization
async def list_(session: Session, owner: Organization) -> Report:
    """List an organization's policies."""
    page = await session.read(list_policies, owner.id, MAX_PAGE_SIZE)
    found = list(page.items)
    while page.next_cursor:
        page = await session.read(list_policies, owner.id, MAX_PAGE_SIZE, page.next_cursor)
        found += page.items
    header = ("id", "name", "state", "revision", "version", "enrolled endpoint")
    rows = (
        (p.id, p.config.name, p.config.state, p.revision, p.version, p.enrolled_endpoint_id)
        for p in found
    )
    return Report(found, table(header, rows, empty="There are no policies."))


@policy.command()
@click.argument("policy_id")
@with_organization
async def export(session: Session, owner: Organization, policy_id: str) -> Report:
    """Print a policy's configuration, to edit and give to `policy replace`."""
    config = (await session.read(open_policy, owner.id, policy_id, "evals:read")).config
    return Report(config, json_text(config))


@policy.command()
@click.argument("file")
@with_organization
async def create(session: Session, owner: Organization, file: str) -> Report:
    """Create a policy from the configuration in FILE, or in standard input with -."""
    return _report(await session.write(create_policy, owner.id, read_json(file, PolicyConfig)))


@policy.command()
@click.argument("policy_id")
@click.argument("file")
@click.option("--expected-revision", type=int, required=True, help="The one that you edited.")
@with_organization
async def replace(
    session: Session, owner: Organization, policy_id: str, file: str, expected_revision: int
) -> Report:
    """Replace a policy's configuration with the one in FILE."""
    config = read_json(file, PolicyConfig)
    return _report(
        await session.write(replace_policy, owner.id, policy_id, expected_revision, config)
    )


def _report(made: Policy) -> Report:
    enrolled = f"endpoint {made.enrolled_endpoint_id}" if made.enrolled_endpoint_id else "nothing"
    return Report(
        made,
        f"The policy is {made.config.state} at revision {made.revision}, version {made.version}, "
        f"and enrols {enrolled}. policyId: {made.id}",
    )
