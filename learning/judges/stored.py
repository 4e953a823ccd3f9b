"""Opening stored requests as cases, each with the manual skill that went upstream with it."""

import functools
from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection

from learning.calls.work import Workshop
from learning.evidence.feedback import open_feedback
from learning.evidence.members import Limitation, MissingEvidenceError, open_evidence
from learning.evidence.places import Place, locate_members
from learning.judges.cases import Case, case_of
from learning.skills.revisions import load_skills
from learning.skills.tables import skills
from wire.skill import TrustedKeys

# A batch ends once it holds this much content.
BATCH_BYTES = 16 * 1024 * 1024


class CaseBatch(msgspec.Struct, frozen=True):
    cases: list[Case]
    missing: dict[str, Limitation]
    # The members that are left for the next batch.
    rest: Sequence[str]

    def require_whole(self) -> list[Case]:
        for limitation in self.missing.values():
            raise MissingEvidenceError(limitation)
        return self.cases


def open_cases(
    tx: Connection, workshop: Workshop, organization_id: str, member_ids: Sequence[str]
) -> CaseBatch:
    places = locate_members(tx, organization_id, member_ids, workshop.now_ms())
    manual_text_in = functools.cache(functools.partial(_manual_text_in, tx, workshop.trusted))
    cases: list[Case] = []
    missing: dict[str, Limitation] = {}
    size_bytes = 0
    for index, member_id in enumerate(member_ids):
        if size_bytes >= BATCH_BYTES:
            return CaseBatch(cases, missing, member_ids[index:])
        place = places[member_id]
        manual_text = manual_text_in(place.endpoint_id, place.member.skill_hash)
        try:
            case = open_case(tx, workshop, organization_id, place, manual_text)
        except MissingEvidenceError as error:
            missing[member_id] = error.limitation
        else:
            cases.append(case)
            size_bytes += len(case.request) + len(case.reply or b"")
    return CaseBatch(cases, missing, ())


def open_case(
    tx: Connection, workshop: Workshop, organization_id: str, place: Place, manual_text: str
) -> Case:
    member_id = place.member.id
    where = workshop.keys, organization_id, place.endpoint_id, member_id, workshop.now_ms()
    return case_of(member_id, open_evidence(tx, *where), open_feedback(tx, *where), manual_text)


def find_manual_text(
    tx: Connection, trusted: TrustedKeys, organization_id: str, member_id: str, now_ms: int
) -> str:
    """The manual skill that a stored request was served with, or an empty string."""
    endpoint_id, member = locate_members(tx, organization_id, [member_id], now_ms)[member_id]
    return _manual_text_in(tx, trusted, endpoint_id, member.skill_hash)


def _manual_text_in(
    tx: Connection, trusted: TrustedKeys, endpoint_id: str, skill_hash: str | None
) -> str:
    """All of a manual skill, or the manual one that a learned skill begins with."""
    if skill_hash is None:
        return ""
    ours = skills.c.endpoint_id == endpoint_id
    same = load_skills(tx, ours, skills.c.hash == skill_hash)
    if not same or (served := same[0].vouched_for(trusted)) is None:
        return ""
    earlier = skills.c.origin == "manual", skills.c.revision <= served.revision
    manuals = (each.vouched_for(trusted) for each in load_skills(tx, ours, *earlier))
    return next((each.text for each in manuals if each and served.text.startswith(each.text)), "")
