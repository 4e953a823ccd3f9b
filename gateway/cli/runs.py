"""`run`: receipts."""

import click
from sqlalchemy import Connection, select

from gateway.cli.choices import choose_organization, choose_scope, names_in
from gateway.cli.options import org_option, page_options
from gateway.cli.session import Report, Session, with_session
from gateway.cli.text import aligned, moment, more, table
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import list_organizations
from ledger.clock import now_ms
from ledger.errors import NotFoundError, UnavailableError
from ledger.money import format_usd
from ledger.paging import MAX_PAGE_SIZE
from ledger.runs.ids import issued_at_ms
from ledger.runs.receipts import Receipt, get_receipt
from ledger.runs.search import RunFilter, search_runs
from ledger.runs.tables import runs


@click.group()
def run() -> None:
    """Receipts of runs."""


@run.command()
@click.argument("run_id", metavar="ID")
@org_option
@with_session
async def show(session: Session, run_id: str, org: str | None) -> Report:
    """Print a run's receipt, given its x-dharma-run-id."""
    receipt = await session.read(_find_receipt, org, run_id.strip().lower())
    names = await session.read(names_in, receipt.organization_id)
    lines = [*_summary(receipt, names), "", *_attempts(receipt)]
    return Report(receipt, [*lines, "", *_entries(receipt)] if receipt.entries else lines)


@run.command("list")
@page_options(20, MAX_PAGE_SIZE, "--before")
@click.option("--endpoint", help="Only this endpoint's, given its id or name.")
@org_option
@with_session
async def list_(
    session: Session, limit: int, cursor: str | None, endpoint: str | None, org: str | None
) -> Report:
    """List an organization's runs, newest first."""
    owner, endpoint_id = await session.read(choose_scope, org, endpoint)
    page = await session.read(search_runs, owner, RunFilter(endpoint_id), limit, cursor)
    rows = (
        (r.run_id, moment(r.started_at_ms), r.model, r.status, r.billing_status, _cost(r))
        for r in page.runs
    )
    header = ("id", "started", "model", "status", "billing", "cost")
    lines = table(header, rows, empty="There are no runs.")
    return Report(page, lines + more(page.next_cursor))


def _find_receipt(tx: Connection, actor: Actor, org: str | None, run_id: str) -> Receipt:
    owner = _owner_of(tx, actor, run_id) if org is None else choose_organization(tx, actor, org).id
    if receipt := get_receipt(tx, actor, owner, run_id, now_ms()):
        return receipt
    raise UnavailableError("The run is in flight or still in a journal. Try again in a moment.")


def _owner_of(tx: Connection, actor: Actor, run_id: str) -> str:
    if stored := tx.scalar(select(runs.c.organization_id).where(runs.c.id == run_id)):
        return str(stored)
    for organization in list_organizations(tx, actor):
        if issued_at_ms(run_id, organization.id) is not None:
            return organization.id
    raise NotFoundError("There is no such run.")


def _cost(receipt: Receipt) -> str:
    return "unknown" if receipt.cost_microusd is None else format_usd(receipt.cost_microusd)


def _summary(receipt: Receipt, names: dict[str | None, str]) -> list[str]:
    usage, skill = receipt.usage, receipt.skill
    tokens = usage and (
        f"{usage.input_tokens} input, {usage.cached_tokens} cached, {usage.output_tokens} output, "
        f"{usage.thinking_tokens} thinking, {usage.tool_tokens} tool"
    )
    return aligned(
        [
            ("Run", receipt.run_id),
            ("Organization", names[receipt.organization_id]),
            ("Endpoint", names.get(receipt.endpoint_id, receipt.endpoint_id)),
            ("Key", names.get(receipt.key_id, receipt.key_id)),
            ("Call", f"{receipt.operation} on {receipt.model_version or receipt.model}"),
            ("Started", moment(receipt.started_at_ms)),
            ("Status", receipt.status),
            ("Billing", receipt.billing_status),
            ("Cost", _cost(receipt)),
            ("Cost basis", receipt.cost_basis),
            ("Uncertain", format_usd(receipt.uncertain_microusd)),
            ("Tokens", tokens),
            ("Skill", skill and f"revision {skill.revision}, {skill.hash}"),
            ("Evidence", receipt.evidence_status),
        ]
    )


def _attempts(receipt: Receipt) -> list[str]:
    header = ("attempt", "outcome", "http", "ms", "reserved", "credential", "reason")
    rows = (
        (
            number,
            each.outcome,
            each.http_status,
            each.duration_ms,
            format_usd(each.reserved_microusd),
            each.credential_id,
            each.reason,
        )
        for number, each in enumerate(receipt.attempts, 1)
    )
    return table(header, rows)


def _entries(receipt: Receipt) -> list[str]:
    header = ("entry", "time", "settled", "uncertain", "actor", "reason")
    rows = (
        (
            each.kind,
            moment(each.at_ms),
            format_usd(each.settled_microusd),
            format_usd(each.uncertain_microusd),
            each.actor,
            each.reason,
        )
        for each in receipt.entries
    )
    return table(header, rows)
