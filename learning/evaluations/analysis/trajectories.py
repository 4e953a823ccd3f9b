"""Reading trajectories: where each came from, and what an analysis made of it."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, Literal

import msgspec
from sqlalchemy import Connection, Row, select, tuple_

from learning.evaluations.analysis.selection import Found, Trajectory, find_sources, walk
from learning.evaluations.analysis.tables import analyses, window_members
from learning.evaluations.analysis.window import AnalysisScope, Screening, load_analysis, review_id
from learning.evaluations.checks import DeterministicCheck
from learning.evaluations.judging import JudgeReceipt, SemanticVerdict
from learning.evidence.members import Member
from learning.evidence.places import locate_members
from learning.evidence.tables import evidence
from learning.judges.findings import Finding
from learning.review.families import load_filings
from learning.review.notes import NoteReader
from learning.review.results import Limitation, Result
from learning.review.tables import results
from learning.review.views import FindingView, pick, view_finding
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import get_organization
from ledger.accounts.vault import MasterKeys
from ledger.database.rows import View, fetch_all
from ledger.paging import MAX_SHORT_PAGE_SIZE, ForeignCursorError, check_page_size

_Row = Row[*tuple[Any, ...]]


class TrajectoryAnalysis(View, frozen=True):
    window_id: str
    checks: list[DeterministicCheck]
    verdict: SemanticVerdict
    findings: list[FindingView]
    # Why the judge could say nothing of it.
    limitation: Limitation | Literal["not_reviewed"] | None
    judge: JudgeReceipt


class AnalysedTrajectory(View, frozen=True):
    trajectory_id: str
    organization_id: str
    endpoint_id: str
    agent_id: str | None
    data_role: Literal["source"]
    provenance: Member
    # By the window that was asked for, or else by the newest that has it.
    analysis: TrajectoryAnalysis | None


class AnalysedTrajectoryPage(View, frozen=True):
    items: list[AnalysedTrajectory]
    next_cursor: str | None


def list_trajectories(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    organization_id: str,
    window_id: str | None,
    limit: int,
    cursor: str | None,
    at_ms: int,
) -> AnalysedTrajectoryPage:
    """A window's, or else all of them, an endpoint at a time. The newest come first."""
    actor.require_scope(organization_id, "evals:read")
    get_organization(tx, actor, organization_id)
    check_page_size(limit, MAX_SHORT_PAGE_SIZE)
    if cursor is not None and not locate_members(tx, organization_id, [cursor], at_ms):
        raise ForeignCursorError
    reader = NoteReader(tx, keys, organization_id, at_ms)
    if window_id is None:
        found = _page_of_all(reader, limit + 1, cursor)
    else:
        found = _page_of_window(reader, window_id, limit + 1, cursor)
    analysed = _analyses(reader, [each.member.id for each in found[:limit]], window_id)
    items = [
        AnalysedTrajectory(
            trajectory_id=member.id,
            organization_id=organization_id,
            endpoint_id=trajectory.endpoint_id,
            agent_id=trajectory.agent_id,
            data_role="source",
            provenance=member,
            analysis=analysed.get(member.id),
        )
        for trajectory, member in found[:limit]
    ]
    return AnalysedTrajectoryPage(items, items[-1].trajectory_id if found[limit:] else None)


def _page_of_all(reader: NoteReader, size: int, cursor: str | None) -> list[Found]:
    tx = reader.tx
    position = select(evidence.c.position).filter_by(id=cursor)
    before = [] if cursor is None else [evidence.c.position < tx.scalars(position).one()]
    sources = find_sources(tx, reader.organization_id, AnalysisScope("organization"))
    sources.sort(key=lambda each: -each.store.id)
    walks = (walk(tx, each, reader.now_ms, size, *before) for each in sources)
    return list(islice(chain.from_iterable(walks), size))


def _page_of_window(
    reader: NoteReader, window_id: str, size: int, cursor: str | None
) -> list[Found]:
    tx, owner_id = reader.tx, reader.organization_id
    load_analysis(tx, owner_id, window_id)
    query = select(*window_members.c[Trajectory._fields]).filter_by(window_id=window_id)
    if cursor is not None:
        query = query.where(window_members.c.member_id < cursor)
    rows = tx.execute(query.order_by(window_members.c.member_id.desc()).limit(size)).all()
    places = locate_members(tx, owner_id, [row.member_id for row in rows], reader.now_ms)
    return [Found(Trajectory(*row), places[row.member_id].member) for row in rows]


def _analyses(
    reader: NoteReader, member_ids: Sequence[str], window_id: str | None
) -> dict[str, TrajectoryAnalysis]:
    tx = reader.tx
    query = select(window_members).where(window_members.c.member_id.in_(member_ids))
    if window_id is not None:
        query = query.filter_by(window_id=window_id)
    query = query.join(analyses, analyses.c.id == window_members.c.window_id)
    newest = {row.member_id: row for row in tx.execute(query.order_by(analyses.c.requested_at_ms))}
    pairs = [(review_id(row.window_id, row.part), row.member_id) for row in newest.values()]
    reviewed = select(results).where(
        results.c.review_id.in_({review for review, _ in pairs}),
        tuple_(results.c.review_id, results.c.member_id).in_(pairs),
    )
    judged = {each.member_id: each for each in fetch_all(tx, reviewed, Result)} if pairs else {}
    findings = _findings(reader, list(judged.values()))
    judges = {
        each: load_analysis(tx, reader.organization_id, each).plan.rubric.receipt()
        for each in {row.window_id for row in newest.values()}
    }
    return {
        name: _analysis(row, judged.get(name), findings.get(name, []), judges[row.window_id])
        for name, row in newest.items()
    }


def _findings(reader: NoteReader, judged: Sequence[Result]) -> dict[str, list[FindingView]]:
    notes = reader.read((each.note_id for each in judged), list[Finding])
    reviews = {each.review_id for each in judged if each.note_id}
    families = {review: load_filings(reader.tx, review) for review in reviews}
    return {
        each.member_id: [
            view_finding(
                each.review_id,
                each.member_id,
                families[each.review_id].get((each.member_id, index)),
                fault,
                pick(notes[each.note_id], index),
            )
            for index, fault in enumerate(each.facts.faults)
        ]
        for each in judged
        if each.note_id
    }


def _analysis(
    row: _Row, result: Result | None, findings: list[FindingView], judge: JudgeReceipt
) -> TrajectoryAnalysis:
    checks = msgspec.convert(row.screening, Screening).checks if row.screening else []
    if result is None or result.limitation:
        why = result.limitation if result else "not_reviewed"
        return TrajectoryAnalysis(row.window_id, checks, "insufficient_evidence", [], why, judge)
    verdict: SemanticVerdict = "fail" if findings else "pass"
    return TrajectoryAnalysis(row.window_id, checks, verdict, findings, None, judge)
