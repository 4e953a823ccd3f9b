"""Reading an Atlas: its families at a version, its checkpoints, and a family's evidence."""

import msgspec
from sqlalchemy import Connection

from learning.judges.findings import Finding
from learning.review.checkpoints import Checkpoint, find_head, load_checkpoints
from learning.review.families import select_links
from learning.review.notes import NoteReader
from learning.review.results import Facts
from learning.review.tables import links
from learning.review.views import FamilyView, FindingView, pick, view_families, view_finding
from ledger.accounts.actors import Actor
from ledger.accounts.vault import MasterKeys
from ledger.clock import now_ms
from ledger.database.rows import View
from ledger.errors import NotFoundError
from ledger.paging import MAX_SHORT_PAGE_SIZE, check_page_size, number_in


class Atlas(View, frozen=True):
    # 0 until a review has been accepted.
    version: int
    hash: str | None
    # In this version's review, and in all so far.
    covered_requests: int
    total_covered_requests: int
    # The open ones, and those that this version closed. The commonest come first.
    families: list[FamilyView]


class CheckpointPage(View, frozen=True):
    items: list[Checkpoint]
    next_cursor: str | None


class FindingPage(View, frozen=True):
    items: list[FindingView]
    next_cursor: str | None


def read_atlas(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    organization_id: str,
    atlas_id: str,
    version: int | None = None,
) -> Atlas:
    """The newest version, unless one is named."""
    actor.require_scope(organization_id, "evals:read")
    found = load_checkpoints(tx, organization_id, atlas_id, 1, version)
    if version is not None and version not in (each.version for each in found):
        raise NotFoundError("The Atlas has no such version.")
    if not found:
        return Atlas(0, None, 0, 0, [])
    at = found[0]
    families = view_families(NoteReader(tx, keys, organization_id, now_ms()), at.families)
    return Atlas(at.version, at.hash, at.covered_requests, at.total_covered_requests, families)


def list_checkpoints(
    tx: Connection,
    actor: Actor,
    organization_id: str,
    atlas_id: str,
    limit: int,
    cursor: str | None = None,
) -> CheckpointPage:
    """Newest first. Their families' counts are the Atlas over time."""
    actor.require_scope(organization_id, "evals:read")
    check_page_size(limit, MAX_SHORT_PAGE_SIZE)
    newest = None if cursor is None else number_in(cursor) - 1
    page = load_checkpoints(tx, organization_id, atlas_id, limit, newest)
    return CheckpointPage(page, str(page[-1].version) if page and page[-1].version > 1 else None)


def list_findings(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    organization_id: str,
    atlas_id: str,
    family_id: str | None,
    limit: int,
    cursor: str | None = None,
) -> FindingPage:
    """Newest first: those of a family and of all that it has absorbed, or else every family's."""
    actor.require_scope(organization_id, "evals:read")
    check_page_size(limit, MAX_SHORT_PAGE_SIZE)
    head = find_head(tx, organization_id, atlas_id)
    query = select_links(atlas_id)
    if family_id is not None:
        families = {each.id: each.absorbed_ids for each in head.families} if head else {}
        absorbed = families.get(family_id, ())
        query = query.where(links.c.family_id.in_([family_id, *absorbed]))
    if cursor is not None:
        query = query.where(links.c.id < number_in(cursor))
    rows = tx.execute(query.limit(limit + 1)).all() if head else []
    if not rows and family_id is not None and cursor is None:
        raise NotFoundError("The Atlas has no such family.")
    reader = NoteReader(tx, keys, organization_id, now_ms())
    notes = reader.read((row.note_id for row in rows[:limit]), list[Finding])
    items = [
        view_finding(
            *(row.review_id, row.member_id, row.family_id),
            msgspec.convert(row.facts, Facts).faults[row.finding],
            pick(notes[row.note_id], row.finding),
        )
        for row in rows[:limit]
    ]
    return FindingPage(items, str(rows[limit - 1].id) if len(rows) > limit else None)
