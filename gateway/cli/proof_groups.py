"""`proof group`: budget groups."""

import click

from gateway.cli.options import USD
from gateway.cli.session import Report, Session, with_organization
from gateway.cli.text import table
from learning.proofs.groups import Group, GroupTerms, create_group, list_groups
from ledger.accounts.organizations import Organization
from ledger.money import format_usd


@click.group("group")
def budget_group() -> None:
    """Lifetime ceilings that several versions of a study share."""


@budget_group.command("create")
@click.argument("name")
@click.option("--cap-usd", type=USD, required=True, help="The ceiling, which never changes.")
@click.option("--carryover-usd", type=USD, default=0, help="What was spent outside this ledger.")
@with_organization
async def create(
    session: Session, owner: Organization, name: str, cap_usd: int, carryover_usd: int
) -> Report:
    """Create a budget group."""
    made = await session.write(create_group, owner.id, GroupTerms(name, cap_usd, carryover_usd))
    return Report(made, _group_table([made]))


@budget_group.command("list")
@with_organization
async def list_(session: Session, owner: Organization) -> Report:
    """List the budget groups, and what is left of each."""
    found = await session.read(list_groups, owner.id)
    return Report(found, _group_table(found))


def _group_table(groups: list[Group]) -> list[str]:
    rows = []
    for group in groups:
        shared = group.shared_budget
        cap, left = format_usd(shared.cap_microusd), format_usd(shared.remaining_microusd)
        rows.append(
            (group.id, group.name, cap, left, shared.study_versions, shared.reservation_overrun)
        )
    header = ("id", "name", "cap", "left", "versions", "overrun")
    return table(header, rows, empty="There are no budget groups.")
