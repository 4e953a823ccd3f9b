"""`history`: from the catalog to the receipt behind a learning decision."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar, get_args

import click
import msgspec

from gateway.cli.choices import choose_scope
from gateway.cli.options import org_option, page_options, together
from gateway.cli.session import Report, Session, with_organization, with_session
from gateway.cli.text import aligned, counted, moment, more, table
from learning.history import reading
from learning.history.pages import CURSOR_VERSION, Page
from learning.history.procedures import ProcedureDetails
from learning.history.selections import (
    DEFAULT_LIMIT,
    EVIDENCE_KINDS,
    MAX_LIMIT,
    MAX_SCANNED_RECORDS,
    CatalogFilter,
    CatalogQuery,
    EvidenceKind,
    EvidenceQuery,
    EvidenceSelection,
    HistoryCursor,
    ResourceKind,
    ResourceSelection,
)
from learning.history.walks import CatalogEntry
from ledger.accounts.organizations import Organization
from ledger.clock import now_ms
from ledger.errors import InvalidError, NotFoundError

T = TypeVar("T")

_SHOWN_TITLE_LENGTH = 100

kind_option = click.option(
    "--kind",
    type=click.Choice(get_args(ResourceKind), case_sensitive=False),
    default="procedure",
    show_default=True,
    help="A procedure is a skill, and an experience is a captured request.",
)
name_argument = click.argument("name", metavar="[RESOURCE]", required=False)
paging_options = together(
    click.option("--text", help="Only entries that mention this, in any letter case."),
    page_options(DEFAULT_LIMIT, MAX_LIMIT),
)


@click.group()
def history() -> None:
    """See why a skill was released, and on what evidence.

    RESOURCE is an id, or words from a title. By default it is the first that `list` shows.
    """


@history.command("list")
@kind_option
@paging_options
@org_option
@click.option("--endpoint", help="Only this endpoint, given its id or name.")
@with_session
async def list_(
    session: Session,
    kind: ResourceKind,
    text: str | None,
    limit: int,
    cursor: str | None,
    org: str | None,
    endpoint: str | None,
) -> Report:
    """List the catalog's resources of one kind, newest first."""
    company_id, project_id = await session.read(choose_scope, org, endpoint)
    wanted = CatalogFilter(project_id=project_id, text=text)
    query = CatalogQuery(kind, wanted, **_bounds(company_id, limit, cursor))
    reply = await _read(session, reading.query_catalog, company_id, query)
    return Report(reply, _listing(reply.page, lambda entry: entry.resource.id))


@history.command()
@name_argument
@kind_option
@with_organization
async def show(
    session: Session, owner: Organization, name: str | None, kind: ResourceKind
) -> Report:
    """Show a resource as it stands now, and the decisions that led there."""
    entry = await _choose(session, owner.id, kind, name)
    reply = await _read(session, reading.read_resource, owner.id, entry.resource)
    if isinstance(reply.details, ProcedureDetails):
        return Report(reply, [*_heading(entry), *_decisions(reply.details)])
    return Report(reply, [*_heading(entry), *_fields(reply.details.record)])


@history.command()
@name_argument
@kind_option
@click.option("--paired", is_flag=True, help="List paired comparisons, in place of submissions.")
@paging_options
@with_organization
async def evidence(
    session: Session,
    owner: Organization,
    name: str | None,
    kind: ResourceKind,
    paired: bool,
    text: str | None,
    limit: int,
    cursor: str | None,
) -> Report:
    """List a resource's evidence, oldest first."""
    entry = await _choose(session, owner.id, kind, name)
    bounds = _bounds(owner.id, limit, cursor)
    query = EvidenceQuery(entry.resource, _evidence_kind(entry.resource, paired), text, **bounds)
    reply = await _read(session, reading.query_evidence, owner.id, query)
    return Report(reply, [*_heading(entry), *_listing(reply.page, lambda each: each.evidence.id)])


@history.command()
@click.argument("evidence_id", metavar="EVIDENCE")
@name_argument
@kind_option
@click.option("--paired", is_flag=True, help="Show the paired comparison alone.")
@with_organization
async def receipt(
    session: Session,
    owner: Organization,
    evidence_id: str,
    name: str | None,
    kind: ResourceKind,
    paired: bool,
) -> Report:
    """Show one receipt as it was recorded. EVIDENCE is an id that `history evidence` lists."""
    entry = await _choose(session, owner.id, kind, name)
    evidence_kind = _evidence_kind(entry.resource, paired)
    selection = EvidenceSelection(entry.resource, evidence_kind, evidence_id.strip().lower())
    reply = await _read(session, reading.read_evidence, owner.id, selection)
    # A submission's paired receipt would only say it all again.
    lines = (
        each
        for each in _fields(reply.details.record)
        if paired or not each.startswith("evaluation.")
    )
    return Report(reply, [*_heading(entry), *lines])


def _read(
    session: Session, service: Callable[..., T], company_id: str, selection: object
) -> Awaitable[T]:
    return session.read(service, session.keyring.master_keys(), company_id, selection, now_ms())


async def _choose(
    session: Session, company_id: str, kind: ResourceKind, name: str | None
) -> CatalogEntry:
    wanted = CatalogFilter(text=name and name.strip())
    query = CatalogQuery(kind, wanted, **_bounds(company_id, 1 if name is None else 2, None))
    page = (await _read(session, reading.query_catalog, company_id, query)).page
    if not page.entries:
        reach = f" among the newest {page.scanned_records:,}" if page.next_cursor else ""
        raise NotFoundError(f"There is no {'such ' if name else ''}{kind}{reach}.")
    if len(page.entries) > 1:
        raise InvalidError(f"That names more than one {kind}. Give an id from `history list`.")
    return page.entries[0]


def _evidence_kind(resource: ResourceSelection, paired: bool) -> EvidenceKind:
    usual = EVIDENCE_KINDS.get(resource.kind, ("evaluation_submission",))[0]
    return "paired_evaluation" if paired else usual


def _bounds(company_id: str, limit: int, cursor: str | None) -> dict[str, Any]:
    """On a command line a cursor is one word: its digest and its position."""
    digest, _, position = (cursor or "").strip().partition(".")
    resumed = HistoryCursor(CURSOR_VERSION, company_id, digest, position) if cursor else None
    return {"limit": limit, "max_scanned_records": MAX_SCANNED_RECORDS, "cursor": resumed}


def _listing(page: Page[Any], id_of: Callable[[Any], str]) -> list[str]:
    rows = (
        (id_of(entry), entry.status, moment(entry.recorded_at_millis), _short(entry.title))
        for entry in page.entries
    )
    scanned = counted(page.scanned_records, "record")
    lines = table(("id", "status", "recorded", "title"), rows, empty=f"None among {scanned}.")
    if cursor := page.next_cursor:
        lines += more(f"{cursor.filter_digest}.{cursor.position}")
    return lines


def _heading(entry: CatalogEntry) -> list[str]:
    resource = entry.resource
    return [_short(entry.title), f"{resource.kind} {resource.id}, now {entry.status}", ""]


def _decisions(details: ProcedureDetails) -> Iterator[str]:
    record = details.record.record
    yield from (f"    {line}" for line in record.proposal.instructions.split("\n"))
    yield ""
    for each in record.decisions:
        yield f"{moment(each.recorded_at_millis)}  {each.to:9}  {each.reason}"
    if record.qualification_count:
        yield ""
        yield (
            f"{counted(record.qualification_count, 'pair')} in qualification and "
            f"{record.monitoring_count:,} in monitoring: `history evidence` lists them."
        )


def _fields(record: object) -> list[str]:
    """One line for each value, under its path in the JSON."""

    def flatten(value: object, path: str) -> Iterator[tuple[str, object]]:
        if isinstance(value, dict | list | tuple):
            for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
                yield from flatten(inner, f"{path}.{name}" if path else str(name))
        else:
            yield path, value

    return aligned(flatten(msgspec.to_builtins(record), ""))


def _short(title: str) -> str:
    return title if len(title) <= _SHOWN_TITLE_LENGTH else f"{title[: _SHOWN_TITLE_LENGTH - 3]}..."
