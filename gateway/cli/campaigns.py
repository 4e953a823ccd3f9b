"""`campaign`: validate, price and run a task package, and act on the result."""

from pathlib import Path

import click
import msgspec
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from gateway.api.decoding import decode_body
from gateway.cli.campaign_clients import TOKEN_VARIABLE, Client, open_client
from gateway.cli.campaign_reports import markdown, summary
from gateway.cli.choices import choose
from gateway.cli.files import read_text, write_text
from gateway.cli.following import EXIT_FAILED, EXIT_PASSED, EXIT_UNDECIDED, needs_a_person, readings
from gateway.cli.options import org_option, page_options, together
from gateway.cli.session import Report, Session, with_organization, with_settings
from gateway.cli.text import counted, moment, more, printable, table
from gateway.settings import Settings
from learning.evaluations.campaigns import lifecycle
from learning.evaluations.campaigns.catalog import MAX_CAMPAIGNS_PER_PAGE, Campaign, list_campaigns
from learning.evaluations.campaigns.drafts import Draft, check_package, draft_package
from learning.evaluations.campaigns.faults import Contents, Fault, FaultsError
from learning.evaluations.campaigns.handoff import hand_off
from learning.evaluations.campaigns.package import MAX_PACKAGE_BYTES, PackageFile, package_template
from ledger.accounts.organizations import Organization
from ledger.clock import now_ms
from ledger.database.rows import new_id
from ledger.errors import TooLargeError
from ledger.money import format_usd

EXIT_CODES = {"pass": EXIT_PASSED, "fail": EXIT_FAILED, None: EXIT_UNDECIDED}

_url_option = click.option(
    "--url", help=f"Work through this gateway's API, with the token in {TOKEN_VARIABLE}."
)
_package_options = together(
    click.argument("file"),
    click.option("--agent", help="An agent's id or name, if there are several."),
    click.option("--candidate", help="The remediation candidate that a backtest is for."),
)
_result_options = together(
    click.option(
        "--wait-seconds",
        type=click.IntRange(min=0),
        default=3600,
        show_default=True,
        help="How long to wait for the campaign, which goes on afterwards.",
    ),
    click.option(
        "--output",
        type=click.Path(dir_okay=False, writable=True, path_type=Path),
        help="Write the report to this file, as Markdown.",
    ),
)


@click.group()
def campaign() -> None:
    """Run a package of tasks against an agent, and score it."""


@campaign.command()
@with_settings
async def template(_: Settings) -> Report:
    """Print a task package to start from."""
    return Report(msgspec.Raw(package_template()), package_template())


@campaign.command()
@click.argument("file")
@with_settings
async def validate(_: Settings, file: str) -> Report:
    """Check the package in FILE, with no gateway. `-` is standard input."""
    try:
        _package, contents = _read_package(file)
    except FaultsError as error:
        return Report({"valid": False, "faults": error.faults}, map(str, error.faults), 1)
    view = {"valid": True, "taskCount": len(contents.tasks), "warnings": contents.warnings}
    verdict = f"The package is valid, with {counted(len(contents.tasks), 'task')}."
    return Report(view, [*map(_warning, contents.warnings), verdict])


@campaign.command()
@_package_options
@_url_option
@org_option
@with_settings
async def preflight(
    settings: Settings,
    file: str,
    agent: str | None,
    candidate: str | None,
    url: str | None,
    org: str | None,
) -> Report:
    """Check the package in FILE against an agent, and price it. This is free."""
    async with open_client(settings, url, org) as client:
        plan = await client.preflight(await _read_draft(client, file, agent, candidate, None))
    lines = [
        *map(_warning, plan.warnings),
        f"{counted(plan.task_count, 'task')} in {' and '.join(plan.arms)}, "
        f"on {plan.model} (agent revision {plan.agent_revision}).",
        f"At most {counted(plan.maximum_credits, 'credit')}: {format_usd(plan.maximum_microusd)}.",
    ]
    return Report(plan, lines)


@campaign.command()
@_package_options
@click.option(
    "--max-credits",
    type=click.IntRange(min=0),
    required=True,
    help="Refuse a campaign that could cost more. A credit is $0.0002.",
)
@click.option("--idempotency-key", help="With the same key, a rerun joins the first campaign.")
@_result_options
@_url_option
@org_option
@with_settings
async def run(
    settings: Settings,
    file: str,
    agent: str | None,
    candidate: str | None,
    max_credits: int,
    idempotency_key: str | None,
    wait_seconds: int,
    output: Path | None,
    url: str | None,
    org: str | None,
) -> Report:
    """Launch the package in FILE, and wait. Exits with 0 on a pass, 3 on a fail, 4 on neither."""
    async with open_client(settings, url, org) as client:
        draft = await _read_draft(client, file, agent, candidate, max_credits)
        for each in draft.contents.warnings:
            click.echo(printable(_warning(each)), err=True)
        launched = await client.launch(draft, idempotency_key or new_id())
        click.echo(f"Campaign {launched.id} is launched. A running gateway works on it.", err=True)
        return await _result(client, launched, wait_seconds, output)


@campaign.command()
@click.argument("campaign_id")
@_result_options
@_url_option
@org_option
@with_settings
async def report(
    settings: Settings,
    campaign_id: str,
    wait_seconds: int,
    output: Path | None,
    url: str | None,
    org: str | None,
) -> Report:
    """Wait for a campaign, and report on it. Exits as `run` does."""
    async with open_client(settings, url, org) as client:
        return await _result(client, await client.campaign(campaign_id), wait_seconds, output)


@campaign.command("list")
@page_options(MAX_CAMPAIGNS_PER_PAGE, MAX_CAMPAIGNS_PER_PAGE)
@with_organization
async def list_(session: Session, owner: Organization, limit: int, cursor: str | None) -> Report:
    """List the campaigns, newest first."""
    page = await session.read(list_campaigns, owner.id, limit, cursor)
    header = ("id", "name", "launched", "status", "decision", "credits")
    rows = (
        (c.id, c.name, moment(c.launched_at_ms), c.status, c.release_decision, c.cost_credits)
        for c in page.items
    )
    lines = table(header, rows, empty="There are no campaigns.")
    return Report(page.items, [*lines, *more(page.next_cursor)])


@campaign.command()
@click.argument("campaign_id")
@click.option("--erase", is_flag=True, help="Erase its tasks and traces too.")
@with_organization
async def cancel(session: Session, owner: Organization, campaign_id: str, erase: bool) -> Report:
    """Stop a campaign. One that has ended keeps its result."""
    end = lifecycle.erase_campaign if erase else lifecycle.cancel_campaign
    ended = await session.write(end, owner.id, campaign_id, now_ms())
    if erase:
        await session.database.scrub()
    erased = " Its content is erased." if erase else ""
    return Report(ended, f"The campaign is {ended.status}.{erased}")


@campaign.command("hand-off")
@click.argument("candidate_id")
@click.option("--policy", required=True, help="The id of the learning policy that it is for.")
@with_organization
async def hand_off_(
    session: Session, owner: Organization, candidate_id: str, policy: str
) -> Report:
    """Put a validated remediation candidate forward for release."""
    keys = session.keyring.master_keys(), session.keyring.trusted_keys()
    handed = await session.write(hand_off, owner.id, *keys, candidate_id, policy, now_ms())
    return Report(handed, f"Release {handed.release_id} is open, and must pass the usual gates.")


def _read_package(file: str) -> tuple[PackageFile, Contents]:
    data = read_text(file).encode()
    if len(data) > MAX_PACKAGE_BYTES:
        raise TooLargeError(f"A package is at most {MAX_PACKAGE_BYTES >> 20} MiB.")
    package = decode_body(data, PackageFile)
    return package, check_package(package)


async def _read_draft(
    client: Client, file: str, agent: str | None, candidate: str | None, max_credits: int | None
) -> Draft:
    package, contents = _read_package(file)
    agent_id = choose(await client.agents(), agent, "agent", "with --agent").id
    return draft_package(package, contents, agent_id, candidate, max_credits)


async def _result(
    client: Client, started: Campaign, wait_seconds: int, output: Path | None
) -> Report:
    await _follow(client, started, wait_seconds)
    result = await client.report(started.id)
    if output is not None:
        write_text(output, markdown(result))
    return Report(result, summary(result), EXIT_CODES[result.campaign.release_decision])


async def _follow(client: Client, started: Campaign, wait_seconds: int) -> None:
    console, total = Console(stderr=True), started.trajectory_count
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Trajectories", total=total)
        async for latest in readings(lambda: client.campaign(started.id), started, wait_seconds):
            if latest.status != "running" or needs_a_person(latest.blocker):
                return
            bar.update(task, completed=total - sum(each.unscored for each in latest.results))


def _warning(fault: Fault) -> str:
    return f"Warning: {fault}"
