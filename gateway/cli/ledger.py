"""`ledger`: checking it, and settling what is uncertain."""

from typing import Any, Literal

import click
from sqlalchemy import Connection

from gateway.cli.choices import choose_endpoint, organization_or_all
from gateway.cli.options import USD, org_filter_option, page_options, together
from gateway.cli.session import Report, Session, with_session
from gateway.cli.text import counted, moment, more, table
from ledger.accounts.actors import Actor
from ledger.clock import now_ms
from ledger.errors import InvalidError
from ledger.money import format_usd
from ledger.paging import MAX_PAGE_SIZE
from ledger.runs import reconciliation
from ledger.runs.charges import Decision, Resolution
from ledger.runs.reconciliation import MAX_HOURS, Rule, Selection, Uncertain
from ledger.runs.verification import Verification, verify_ledger


@click.group()
def ledger() -> None:
    """Verify the ledger, and reconcile uncertain runs."""


_filter_options = together(
    org_filter_option,
    click.option("--endpoint", help="Only this endpoint, given its id or name."),
    click.option("--model", help="Only this model."),
    click.option("--cause", help="Only this cause, such as INTERRUPTED or UNPRICED_MODEL."),
    click.option(
        "--older-than-hours",
        type=click.IntRange(0, MAX_HOURS),
        metavar="N",
        help="Only what has been uncertain this long.",
    ),
)


@ledger.command()
@with_session
async def verify(session: Session) -> Report:
    """Recompute every balance from the entries. Exits with 0 only when all agree."""
    found = await session.read(verify_ledger)
    return Report(found, verification_lines(found), exit_code=0 if found.ok else 1)


@ledger.command()
@_filter_options
@page_options(100, MAX_PAGE_SIZE, "--after")
@with_session
async def uncertain(session: Session, limit: int, cursor: str | None, **filters: Any) -> Report:
    """List the runs and lost budget slices that await reconciliation, oldest first."""
    owner, selection = await session.read(_select, **filters)
    page = await session.read(
        reconciliation.list_uncertain, owner, selection, now_ms(), limit, cursor
    )
    header = ("id", "kind", "since", "model", "amount", "cause", "attempts")
    lines = table(header, map(_uncertain_row, page.items), empty="Nothing is uncertain.")
    return Report(page, lines + more(page.next_cursor))


@ledger.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--reason", required=True, help="Why, for the record.")
@click.option("--release", is_flag=True, help="Charge nothing more.")
@click.option("--reserved", is_flag=True, help="Charge what was reserved.")
@click.option("--priced", is_flag=True, help="Charge the recorded usage, now that it has a price.")
@click.option("--cost-usd", type=USD, help="Charge this as the whole cost of each one named.")
@click.option("--all", "everything", is_flag=True, help="All that is uncertain, with no filter.")
@_filter_options
@with_session
async def reconcile(
    session: Session,
    ids: tuple[str, ...],
    reason: str,
    release: bool,
    reserved: bool,
    priced: bool,
    cost_usd: int | None,
    everything: bool,
    **filters: Any,
) -> Report:
    """Settle the runs and slices that are named, or all that the filters match."""
    flags: dict[Resolution, bool] = {
        "release": release,
        "reserved": reserved,
        "priced": priced,
        "cost": cost_usd is not None,
    }
    resolutions = [resolution for resolution, given in flags.items() if given]
    if len(resolutions) != 1:
        raise InvalidError("Give one of --release, --reserved, --priced and --cost-usd.")
    decision = Decision(resolutions[0], reason, cost_usd)
    owner, selection = await session.read(_select, **filters)
    if bool(ids) == (everything or selection != Selection()):
        raise InvalidError("Name the runs, or else choose them with filters or --all.")
    if ids:
        done = await session.write(reconciliation.reconcile, owner, ids, decision, now_ms())
    else:
        done = await reconciliation.reconcile_all(
            session.database, session.actor, owner, selection, decision, now_ms()
        )
    cleared, charged = format_usd(done.cleared_microusd), format_usd(done.charged_microusd)
    lines = [f"Reconciled {done.count:,}: {cleared} was uncertain, and {charged} is charged."]
    if done.skipped:
        lines.append(f"Skipped {done.skipped:,} that this cannot apply to. Name one to see why.")
    return Report(done, lines)


@ledger.command()
@click.option("--after-hours", type=click.IntRange(1, MAX_HOURS), metavar="N", help="The wait.")
@click.option("--release", is_flag=True, help="Then charge nothing more.")
@click.option("--reserved", is_flag=True, help="Then charge what was reserved.")
@click.option("--reason", help="Why, for the record.")
@click.option("--remove", is_flag=True, help="Have no rule.")
@with_session
async def rule(
    session: Session,
    after_hours: int | None,
    release: bool,
    reserved: bool,
    reason: str | None,
    remove: bool,
) -> Report:
    """Show, set or remove the standing rule, which reconciles runs that have waited too long."""
    if not (after_hours or release or reserved or reason):
        if remove:
            await session.write(reconciliation.set_standing_rule, None, now_ms())
    elif after_hours and reason and release != reserved and not remove:
        resolution: Literal["release", "reserved"] = "release" if release else "reserved"
        wanted = Rule(after_hours, resolution, reason)
        await session.write(reconciliation.set_standing_rule, wanted, now_ms())
    else:
        raise InvalidError(
            "Give --after-hours, --reason and one of --release and --reserved; or --remove alone."
        )
    standing = await session.read(reconciliation.get_standing_rule)
    if standing is None:
        return Report(None, "There is no standing rule.")
    fate = "released" if standing.resolution == "release" else "charged its reservation"
    return Report(
        standing,
        f"A run that is uncertain for {counted(standing.after_hours, 'hour')} is {fate}, "
        f"by the rule of {standing.actor}: {standing.reason}",
    )


def verification_lines(found: Verification) -> list[str]:
    read = f"Runs: {found.runs:,}. Entries: {found.entries:,}. Balances: {found.balances:,}."
    if found.ok:
        return [f"The ledger agrees with itself. {read}"]
    return [
        *(f"{each.subject}: {each.problem}" for each in found.mismatches),
        f"The ledger has {counted(found.mismatch_count, 'disagreement')}. {read}",
    ]


def _select(
    tx: Connection,
    actor: Actor,
    org: str | None,
    endpoint: str | None,
    model: str | None,
    cause: str | None,
    older_than_hours: int | None,
) -> tuple[str | None, Selection]:
    endpoint_id = None if endpoint is None else choose_endpoint(tx, actor, org, endpoint).id
    selection = Selection(older_than_hours, cause, endpoint_id, model)
    return organization_or_all(tx, actor, org), selection


def _uncertain_row(item: Uncertain) -> tuple[object, ...]:
    attempts = item.receipt.attempts if item.receipt else []
    outcomes = ", ".join(f"{each.outcome} {each.http_status or ''}".strip() for each in attempts)
    return (
        item.subject_id,
        item.subject,
        moment(item.since_ms),
        item.model or None,
        format_usd(item.uncertain_microusd),
        item.reason,
        outcomes or None,
    )
