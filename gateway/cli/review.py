"""`learning atlas` and `learning window`: what review has found."""

from collections.abc import Iterator
from typing import get_args

import click
from sqlalchemy import Connection

from gateway.cli.options import page_options
from gateway.cli.session import Report, Session, with_policy
from gateway.cli.text import counted, more, table
from learning.policies.policy import Policy
from learning.review.atlas import list_findings, read_atlas
from learning.review.checkpoints import Checkpoint, find_head
from learning.review.reviews import Subcall
from learning.review.sections import (
    CandidateView,
    Item,
    QueueReceipt,
    ResultView,
    Section,
    read_section,
)
from learning.review.views import ChangeView, FamilyView, FindingView
from ledger.errors import NotFoundError
from ledger.money import format_usd
from ledger.paging import MAX_SHORT_PAGE_SIZE

_page_options = page_options(MAX_SHORT_PAGE_SIZE, MAX_SHORT_PAGE_SIZE)


@click.command()
@click.option("--version", type=click.IntRange(1, 2**53), help="An earlier version.")
@with_policy
async def atlas(session: Session, policy: Policy, version: int | None) -> Report:
    """Show the Failure Atlas: the families of faults that review has found."""
    place = session.keyring.master_keys(), policy.organization_id, policy.id
    found = await session.read(read_atlas, *place, version)
    if not found.version:
        return Report(found, "No window has been reviewed yet. `learning status` says why.")
    header = "family", "status", "dimension", f"of last {found.covered_requests}", "in all", "name"
    rows = [
        (f.id, f.status, f.dimension, f.requests, f.total_requests, f.name or f"({f.limitation})")
        for f in found.families
    ]
    title = f"Version {found.version}, from {counted(found.total_covered_requests, 'request')}."
    return Report(found, [title, "", *table(header, rows, empty="It has no open family.")])


@click.command()
@click.option("--family", help="Only this family's, given its id.")
@_page_options
@with_policy
async def findings(
    session: Session, policy: Policy, family: str | None, limit: int, cursor: str | None
) -> Report:
    """List the evidence behind the Atlas, newest first."""
    place = session.keyring.master_keys(), policy.organization_id, policy.id
    page = await session.read(list_findings, *place, family, limit, cursor)
    lines = [f"{each.member_id}  {_say(each)}" for each in page.items]
    return Report(page, [*(lines or ["There are no findings."]), *more(page.next_cursor)])


@click.command()
@click.argument("window_id", required=False)
@click.option(
    "--section",
    type=click.Choice(get_args(Section), case_sensitive=False),
    default="results",
    show_default=True,
)
@_page_options
@with_policy
async def window(
    session: Session,
    policy: Policy,
    window_id: str | None,
    section: Section,
    limit: int,
    cursor: str | None,
) -> Report:
    """Show a section of a window's review. With no id, of the last window to be reviewed."""
    window_id = (window_id or await session.database.read(_last_reviewed, policy)).strip().lower()
    place = session.keyring.master_keys(), policy.organization_id, policy.id, window_id
    page = await session.read(read_section, *place, section, limit, cursor)
    lines = [f"Window {page.window.number} ({window_id}) is {page.window.state}."]
    lines += [f"Limitation: {counted(n, 'member')} {why}." for why, n in page.limitations.items()]
    rows = [line for item in page.items for line in _describe(item)]
    return Report(
        page, [*lines, "", *(rows or ["This section is empty."]), *more(page.next_cursor)]
    )


def _last_reviewed(tx: Connection, policy: Policy) -> str:
    if head := find_head(tx, policy.organization_id, policy.id):
        return head.review_id
    raise NotFoundError("No window has been reviewed yet. `evidence windows` lists their ids.")


def _describe(item: Item) -> Iterator[str]:
    match item:
        case ResultView():
            why = f" ({item.limitation_kind}: {item.limitation})" if item.limitation else ""
            yield f"{item.member_id}  {item.outcome}{why}"
            yield from (f"  {_say(each)}" for each in item.findings)
        case FamilyView():
            yield f"{item.id}  {item.status}, {item.dimension}, {counted(item.requests, 'request')}"
            yield f"  {item.limitation or f'{item.name}: {item.description}'}"
        case ChangeView():
            yield f"{item.action}  {item.family_id or ''}  {item.name or ''}".rstrip()
            yield f"  {item.limitation or item.cause or item.reason or item.guidance}"
        case CandidateView():
            yield from _describe_candidate(item)
        case QueueReceipt():
            yield (
                f"{item.finished_members} of {item.members} finished and {item.covered_members} "
                f"covered, in {counted(item.subcalls, 'call')} for {format_usd(item.cost_microusd)}"
            )
        case Checkpoint():
            yield f"Atlas version {item.version}  {item.hash}  after {item.parent_hash or 'none'}"
        case Subcall():
            ending = item.rejection or item.http_status
            yield f"{item.run_id}  {format_usd(item.cost_microusd)}  {ending}  {item.step}"


def _describe_candidate(item: CandidateView) -> Iterator[str]:
    yield "  ".join(filter(None, (item.outcome, item.cause, item.release_id, item.limitation)))
    yield from (f"  | {line}" for line in (item.text or "").splitlines())
    for rule_id, objection in item.objections.items():
        yield f"  Refused ({objection}): {item.refused_rules.get(rule_id, rule_id)}"
    if item.mended:
        yield f"  Trial: mended {sum(map(bool, item.mended.values()))} of {len(item.mended)}"


def _say(finding: FindingView) -> str:
    severity = " (severe)" if finding.severe else ""
    return f"{finding.dimension}{severity}: {finding.summary or f'({finding.limitation})'}"
