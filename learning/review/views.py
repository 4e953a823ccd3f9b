"""An Atlas as it is read. Where words have gone with their evidence, a `limitation` says why."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import asdict

from learning.evidence import members
from learning.judges.findings import Finding
from learning.review.checkpoints import Change, FamilyState, FamilyStatus, Wording
from learning.review.notes import NoteReader
from learning.review.results import Fault
from ledger.database.rows import View


class FamilyView(View, frozen=True, kw_only=True, tag_field="kind", tag="family"):
    id: str = msgspec.field(name="familyId")
    status: FamilyStatus
    dimension: str
    name: str | None
    description: str | None
    absorbed_ids: tuple[str, ...]
    # In this version's review, and in all so far.
    requests: int
    severe_requests: int
    total_requests: int
    first_version: int
    last_seen_version: int
    limitation: members.Limitation | None


class ChangeView(Wording, frozen=True, kw_only=True, tag_field="kind", tag="change"):
    action: str
    family_id: str | None
    merged_ids: tuple[str, ...]
    # Set if the gateway made the change, and not the proposer.
    cause: str | None
    limitation: members.Limitation | None


class FindingView(View, frozen=True, kw_only=True):
    member_id: str
    review_id: str
    # The family that it was filed under then, which may have been merged since.
    family_id: str | None
    dimension: str
    severe: bool
    summary: str | None
    lesson: str | None
    limitation: members.Limitation | None


def view_families(reader: NoteReader, states: Sequence[FamilyState]) -> list[FamilyView]:
    notes = reader.read((each.note_id for each in states), Wording)
    views = []
    for state in states:
        facts = asdict(state)
        wording, limitation = _split(notes[facts.pop("note_id")])
        facts |= {"name": wording.name, "description": wording.description}
        views.append(FamilyView(**facts, limitation=limitation))
    return views


def view_changes(reader: NoteReader, changes: Sequence[Change]) -> list[ChangeView]:
    notes = reader.read((each.note_id for each in changes), Wording)
    views = []
    for change in changes:
        facts = asdict(change)
        wording, limitation = _split(notes[facts.pop("note_id")])
        views.append(ChangeView(**facts, **asdict(wording), limitation=limitation))
    return views


def view_finding(
    review_id: str,
    member_id: str,
    family_id: str | None,
    fault: Fault,
    words: Finding | members.Limitation,
) -> FindingView:
    finding, limitation = (None, words) if isinstance(words, str) else (words, None)
    return FindingView(
        member_id=member_id,
        review_id=review_id,
        family_id=family_id,
        dimension=fault.dimension,
        severe=fault.severe,
        summary=finding.summary if finding else None,
        lesson=finding.lesson if finding else None,
        limitation=limitation,
    )


def pick(note: list[Finding] | members.Limitation, index: int) -> Finding | members.Limitation:
    return note if isinstance(note, str) else note[index]


def _split(note: Wording | members.Limitation) -> tuple[Wording, members.Limitation | None]:
    return (Wording(), note) if isinstance(note, str) else (note, None)
