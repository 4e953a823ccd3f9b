"""A window's review, a section at a time. What is missing is a limitation, never an empty page."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypeVar

import msgspec
from sqlalchemy import Connection

from learning.evidence import members
from learning.evidence.places import locate_members
from learning.evidence.windows import Window, WindowState, load_window
from learning.judges.findings import Finding
from learning.judges.grading import Mark
from learning.judges.judge import Grader
from learning.policies.access import open_policy
from learning.review.candidates import Attempt, AttemptText, load_attempts
from learning.review.checkpoints import Checkpoint, find_checkpoint_of
from learning.review.families import load_filings
from learning.review.notes import NoteReader
from learning.review.results import KINDS, Limitation, LimitationKind, load_results
from learning.review.reviews import Subcall, find_review, load_subcalls
from learning.review.views import (
    ChangeView,
    FamilyView,
    FindingView,
    pick,
    view_changes,
    view_families,
    view_finding,
)
from ledger.accounts.actors import Actor
from ledger.accounts.vault import MasterKeys
from ledger.clock import now_ms
from ledger.database.rows import View
from ledger.paging import MAX_SHORT_PAGE_SIZE, ForeignCursorError, check_page_size

Section = Literal["results", "atlas", "changes", "candidates", "receipts"]

T = TypeVar("T")


class ResultView(View, frozen=True, kw_only=True, tag_field="kind", tag="result"):
    member_id: str
    # A `limited` member was not judged, so its lack of findings means nothing.
    outcome: Literal["not_reviewed", "passed", "failed", "limited"]
    findings: list[FindingView]
    schema_valid: bool | None
    # It tries to instruct whoever reads it, so it supports no rule.
    suspect: bool
    # Why it was not judged, or why its findings can no longer be read.
    limitation: Limitation | None
    limitation_kind: LimitationKind | None


class CandidateView(Attempt, frozen=True, kw_only=True, tag_field="kind", tag="candidate"):
    # The complete skill.
    text: str | None = None
    refused_rules: dict[str, str] = msgspec.field(default_factory=dict)
    trial_marks: dict[str, dict[str, Mark]] = msgspec.field(default_factory=dict)
    limitation: members.Limitation | None = None


class QueueReceipt(View, frozen=True, kw_only=True, tag_field="kind", tag="queue"):
    status: WindowState
    members: int
    # Those that have a result or a limitation so far.
    finished_members: int
    # 0 until its checkpoint is accepted.
    covered_members: int
    subcalls: int
    cost_microusd: int
    # These three are frozen when the review starts.
    started_at_ms: int | None
    evaluation_binding_id: str | None
    grader: Grader | None


Item = ResultView | FamilyView | ChangeView | CandidateView | QueueReceipt | Checkpoint | Subcall


class WindowSection(View, frozen=True):
    window: Window
    section: Section
    # How many of all its members were not judged or cannot be read, by the reason.
    limitations: dict[str, int]
    items: Sequence[Item]
    next_cursor: str | None


def read_section(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    organization_id: str,
    policy_id: str,
    window_id: str,
    section: Section,
    limit: int,
    cursor: str | None = None,
) -> WindowSection:
    open_policy(tx, actor, organization_id, policy_id, "evals:read")
    check_page_size(limit, MAX_SHORT_PAGE_SIZE)
    window = load_window(tx, policy_id, window_id)
    found = _WindowReview(NoteReader(tx, keys, organization_id, now_ms()), window)

    def page(keyed: Mapping[str, T], view: Callable[[list[T]], Sequence[Item]]) -> WindowSection:
        cursors = [f"{section}:{key}" for key in keyed]
        if cursor is not None and cursor not in cursors:
            raise ForeignCursorError
        start = cursors.index(cursor) + 1 if cursor else 0
        next_cursor = cursors[start + limit - 1] if start + limit < len(cursors) else None
        items = view(list(keyed.values())[start : start + limit])
        return WindowSection(window, section, found.count_limitations(), items, next_cursor)

    checkpoint, reader = found.checkpoint, found.reader
    match section:
        case "results":
            return page({each: each for each in window.member_ids}, found.view_results)
        case "atlas":
            families = _numbered(checkpoint.families if checkpoint else ())
            return page(families, lambda some: view_families(reader, some))
        case "changes":
            changes = _numbered(checkpoint.changes if checkpoint else ())
            return page(changes, lambda some: view_changes(reader, some))
        case "candidates":
            return page(_numbered(load_attempts(tx, window.id)), found.view_attempts)
        case "receipts":
            return page(found.list_receipts(), lambda some: some)


class _WindowReview:
    """All that is recorded of one window."""

    def __init__(self, reader: NoteReader, window: Window) -> None:
        tx = reader.tx
        self.reader, self._window = reader, window
        self.checkpoint = find_checkpoint_of(tx, window.id)
        self._review = find_review(tx, window.id)
        results = load_results(tx, self._review) if self._review else []
        self._results = {each.member_id: each for each in results}
        self._places = locate_members(tx, reader.organization_id, window.member_ids, reader.now_ms)

    def count_limitations(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for member_id in self._window.member_ids:
            if limitation := self._limitation(member_id):
                counts[limitation] += 1
            elif self.checkpoint is None:
                counts["not_reviewed"] += 1
        return dict(counts)

    def view_results(self, member_ids: list[str]) -> list[ResultView]:
        found = [self._results[each] for each in member_ids if each in self._results]
        notes = self.reader.read((each.note_id for each in found), list[Finding])
        filings = load_filings(self.reader.tx, self._window.id)
        views = []
        for member_id in member_ids:
            result, limitation = self._results.get(member_id), self._limitation(member_id)
            findings = []
            if result and result.note_id:
                for index, fault in enumerate(result.facts.faults):
                    place = self._window.id, member_id, filings.get((member_id, index))
                    findings.append(view_finding(*place, fault, pick(notes[result.note_id], index)))
            judged: Literal["failed", "passed"] = "failed" if findings else "passed"
            view = ResultView(
                member_id=member_id,
                outcome=("limited" if result.limitation else judged) if result else "not_reviewed",
                findings=findings,
                schema_valid=result.facts.schema_valid if result else None,
                suspect=bool(result and result.facts.suspect),
                limitation=limitation,
                limitation_kind=KINDS[limitation] if limitation else None,
            )
            views.append(view)
        return views

    def view_attempts(self, attempts: list[Attempt]) -> list[CandidateView]:
        notes = self.reader.read((each.note_id for each in attempts), AttemptText)
        views = []
        for attempt in attempts:
            fields = msgspec.structs.asdict(attempt)
            if attempt.note_id and isinstance(written := notes[attempt.note_id], AttemptText):
                fields |= msgspec.structs.asdict(written)
            elif attempt.note_id:
                fields["limitation"] = written
            views.append(CandidateView(**fields))
        return views

    def list_receipts(self) -> dict[str, Item]:
        subcalls, review = load_subcalls(self.reader.tx, self._window.id), self._review
        queue = QueueReceipt(
            status=self._window.state,
            members=len(self._window.member_ids),
            finished_members=len(self._results),
            covered_members=self.checkpoint.covered_requests if self.checkpoint else 0,
            subcalls=len(subcalls),
            cost_microusd=sum(each.cost_microusd for each in subcalls),
            started_at_ms=review.started_at_ms if review else None,
            evaluation_binding_id=review.judge.binding_id if review else None,
            grader=review.judge.grader if review else None,
        )
        receipts: dict[str, Item] = {"queue": queue}
        if self.checkpoint:
            receipts["checkpoint"] = self.checkpoint
        return receipts | {each.run_id: each for each in subcalls}

    def _limitation(self, member_id: str) -> Limitation | None:
        result = self._results.get(member_id)
        return (result.limitation if result else None) or self._places[member_id].member.limitation


def _numbered(items: Sequence[T]) -> dict[str, T]:
    return {str(number): item for number, item in enumerate(items, 1)}
