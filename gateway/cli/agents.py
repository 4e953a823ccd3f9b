"""`agent` and `tool`: managed agents, and the tool adapters that campaigns give them."""

import click

from gateway.cli.choices import choose
from gateway.cli.files import read_json, read_text
from gateway.cli.session import Report, Session, with_endpoint, with_organization
from gateway.cli.text import table
from learning.policies import agents, tool_adapters
from learning.policies.agents import Behaviour, Tool
from ledger.accounts.endpoints import Endpoint
from ledger.accounts.organizations import Organization


@click.group()
def agent() -> None:
    """Managed agents. Each runs on one endpoint."""


@agent.command()
@click.argument("name")
@click.option("--dedicated", is_flag=True, help="All of the endpoint's traffic is this agent's.")
@with_endpoint
async def create(session: Session, on: Endpoint, name: str, dedicated: bool) -> Report:
    """Make an agent. This enrols nothing."""
    made = await session.write(agents.create_agent, on.organization_id, name, on.id, dedicated)
    return Report(made, f"Agent {made.name} runs on endpoint {on.name}. managedAgentId: {made.id}")


@agent.command("list")
@with_organization
async def list_agents(session: Session, owner: Organization) -> Report:
    """List an organization's agents."""
    found = await session.read(agents.list_agents, owner.id)
    rows = ((each.id, each.name, each.endpoint_id, each.dedicated_endpoint) for each in found)
    header = ("id", "name", "endpoint", "dedicated")
    return Report(found, table(header, rows, empty="There are no agents."))


@agent.command()
@click.argument("name")
@click.option("--model", required=True, help="Such as gemini-3.8-flash.")
@click.option(
    "--instruction", metavar="FILE", help="Its system instruction. `-` is standard input."
)
@click.option("--tool", "tool_names", multiple=True, help="A tool adapter's name. Repeatable.")
@with_organization
async def revise(
    session: Session,
    owner: Organization,
    name: str,
    model: str,
    instruction: str | None,
    tool_names: tuple[str, ...],
) -> Report:
    """Give an agent the model, instruction and tools that its next campaigns run."""
    keys = session.keyring.master_keys()
    chosen = choose(await session.read(agents.list_agents, owner.id), name, "agent")
    behaviour = Behaviour(model, read_text(instruction) if instruction else "", tool_names)
    made = await session.write(agents.revise_agent, owner.id, keys, chosen.id, behaviour)
    return Report(made, f"Agent {chosen.name} is at revision {made.revision}.")


@click.group()
def tool() -> None:
    """Tool adapters. In a campaign, each task's fixtures answer for them."""


@tool.command()
@click.argument("file")
@with_organization
async def register(session: Session, owner: Organization, file: str) -> Report:
    """Register the function declaration in FILE, in place of any of its name."""
    declared = read_json(file, Tool)
    made = await session.write(tool_adapters.register_tool, owner.id, declared)
    return Report(made, f"Tool {made.name} is registered. `agent revise` gives it to an agent.")


@tool.command("list")
@with_organization
async def list_tools(session: Session, owner: Organization) -> Report:
    """List an organization's tool adapters."""
    found = await session.read(tool_adapters.list_tools, owner.id)
    rows = ((each.name, each.description) for each in found)
    return Report(found, table(("name", "description"), rows, empty="There are no tools."))
