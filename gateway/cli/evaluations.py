"""`sidecar` and `analysis`: reported calls, and windows of trajectories."""

import click

from gateway.cli.choices import choose
from gateway.cli.options import page_options
from gateway.cli.session import Report, Session, with_organization
from gateway.cli.text import aligned, moment, more, table
from learning.evaluations.analysis import catalog, failures, opening
from learning.evaluations.analysis import window as windows
from learning.evaluations.analysis.catalog import AnalysisWindow
from learning.evaluations.analysis.window import AnalysisRequest, AnalysisScope
from learning.evaluations.sidecar import receipts
from learning.policies.agents import list_agents
from ledger.accounts.endpoints import list_endpoints
from ledger.accounts.organizations import Organization
from ledger.clock import now_ms
from ledger.money import format_usd
from ledger.paging import MAX_SHORT_PAGE_SIZE


@click.group()
def sidecar() -> None:
    """Finished Gemini calls that were reported to the evaluation sidecar."""


@sidecar.command("list")
@page_options(20, MAX_SHORT_PAGE_SIZE)
@with_organization
async def list_events(
    session: Session, owner: Organization, limit: int, cursor: str | None
) -> Report:
    """List the newest events."""
    keys = session.keyring.master_keys()
    page = await session.read(receipts.list_events, keys, owner.id, limit, cursor, now_ms())
    rows = (
        (
            each.event_id,
            moment(each.received_at_ms),
            each.failure.code if each.failure else each.status,
            ",".join(check.id for check in each.checks if not check.passed) or None,
            each.semantic.verdict if each.semantic.dimensions else None,
            each.billing.charged_credits,
        )
        for each in page.items
    )
    header = ("id", "received", "status", "failed checks", "verdict", "credits")
    lines = table(header, rows, empty="There are no events.")
    return Report(page, [*lines, *more(page.next_cursor)])


@click.group()
def analysis() -> None:
    """Windows of stored trajectories, checked by code and reviewed by a judge."""


@analysis.command()
@click.option(
    "--trajectories",
    type=click.IntRange(1, windows.MAX_TARGET),
    help=f"The window's exact size. The default is {windows.DEFAULT_TARGET}.",
)
@click.option("--agent", "agents", multiple=True, help="An agent's id or name. Repeatable.")
@click.option(
    "--endpoint", "endpoints", multiple=True, help="An endpoint's id or name. Repeatable."
)
@click.option("--retry", metavar="WINDOW", help="Go on with a window that has stopped.")
@click.option("--reprocess", metavar="WINDOW", help="Judge a window's trajectories afresh.")
@click.option(
    "--max-credits",
    type=click.IntRange(1, windows.MAX_CREDITS),
    help=f"The most that it may cost. The default is {windows.DEFAULT_CREDITS}, or one dollar.",
)
@with_organization
async def start(
    session: Session,
    owner: Organization,
    trajectories: int | None,
    agents: tuple[str, ...],
    endpoints: tuple[str, ...],
    retry: str | None,
    reprocess: str | None,
    max_credits: int | None,
) -> Report:
    """Make a window of the newest trajectories. A running gateway analyses it."""
    if agents and endpoints:
        raise click.UsageError("Give --agent or --endpoint, not both.")
    scope = None
    if agents:
        known_agents = await session.read(list_agents, owner.id)
        ids = tuple(choose(known_agents, each, "agent").id for each in agents)
        scope = AnalysisScope("agents", organization_agent_ids=ids)
    elif endpoints:
        known_endpoints = await session.read(list_endpoints, owner.id)
        ids = tuple(choose(known_endpoints, each, "endpoint").id for each in endpoints)
        scope = AnalysisScope("endpoints", endpoint_ids=ids)
    request = AnalysisRequest(trajectories, scope, retry, reprocess, max_credits)
    window = await opening.request_analysis(
        session.database, session.actor, owner.id, request, None, now_ms()
    )
    return Report(window, _describe(window))


@analysis.command("list")
@page_options(20, catalog.MAX_WINDOWS_PER_PAGE)
@with_organization
async def list_analyses(
    session: Session, owner: Organization, limit: int, cursor: str | None
) -> Report:
    """List the newest windows."""
    page = await session.read(catalog.list_analyses, owner.id, limit, cursor)
    rows = (
        (
            each.window_id,
            moment(each.requested_at_ms),
            each.status,
            each.trajectory_count,
            each.summary.failed if each.summary else None,
            format_usd(each.cost_microusd),
        )
        for each in page.items
    )
    header = ("id", "requested", "status", "trajectories", "failed", "cost")
    lines = table(header, rows, empty="There are no analysis windows.")
    return Report(page, [*lines, *more(page.next_cursor)])


@analysis.command()
@click.argument("window_id")
@with_organization
async def show(session: Session, owner: Organization, window_id: str) -> Report:
    """Show a window, with its families of failures and the rules that it proposed."""
    window = await session.read(catalog.read_analysis, owner.id, window_id)
    chosen = session.keyring.master_keys(), owner.id, catalog.WindowChoice(window_id, 1), now_ms()
    families = (await session.read(failures.list_failures, *chosen)).items
    rules = (await session.read(failures.list_proposed_rules, *chosen)).items
    rows = (
        (f.name or f"({f.limitation})", f.dimension, f.trajectory_count, f.severe_count)
        for f in families
    )
    header = ("family", "dimension", "trajectories", "severe")
    lines = [*_describe(window), "", *table(header, rows, empty="There are no families.")]
    if rules:
        lines += ["", "Proposed rules, unscreened and untested:", *(f"- {r.text}" for r in rules)]
    return Report({"window": window, "failures": families, "remediations": rules}, lines)


def _describe(window: AnalysisWindow) -> list[str]:
    rows: list[tuple[str, object]] = [
        ("Window", window.window_id),
        ("Status", window.status),
        ("Trajectories", window.trajectory_count),
        ("Cost", f"{format_usd(window.cost_microusd)}, within {window.maximum_credits} credits"),
    ]
    if problem := window.failure or window.blocker:
        rows.append(("Why", problem.message))
    if found := window.summary:
        unjudged = f"{found.insufficient_evidence} with insufficient evidence"
        rows.append(("Verdicts", f"{found.passed} passed, {found.failed} failed, {unjudged}"))
        failed = ", ".join(f"{name} {count}" for name, count in found.failed_checks.items())
        rows += [("Failed checks", failed or None), ("Contract", window.proposed_contract_id)]
    return aligned(rows)
