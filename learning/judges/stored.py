"""Opening stored requests as cases, each with the manual skill that went upstream with it."""

import functools
from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection

from learning.calls.work import Workshop
from learning.evidence.feedback import open_feedback
from learning.evidence.keys import load_endpoint_keys
from learning.evidence.members import Limitation, Member, MissingEvidenceError, open_member
from learning.evidence.places import locate_members
from learning.evidence.stores import read_store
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
    opener_of = functools.cache(functools.partial(CaseOpener, tx, workshop, organization_id))
    manual_text_in = functools.cache(functools.partial(_manual_text_in, tx, workshop.trusted))
    cases: list[Case] = []
    missing: dict[str, Limitation] = {}
    size_bytes = 0
    for index, member_id in enumerate(member_ids):
        if size_bytes >= BATCH_BYTES:
            return CaseBatch(cases, missing, member_ids[index:])
        endpoint_id, member = places[member_id]
        manual_text = manual_text_in(endpoint_id, member.skill_hash)
        try:
            case = opener_of(endpoint_id).open(member, manual_text)
        except MissingEvidenceError as error:
            missing[member_id] = error.limitation
        else:
            cases.append(case)
            size_bytes += len(case.request) + len(case.reply or b"")
    return CaseBatch(cases, missing, ())


class CaseOpener:
    """For members of one endpoint that were described in the same transaction."""

    def __init__(
        self, tx: Connection, workshop: Workshop, organization_id: str, endpoint_id: str
    ) -> None:
        self._tx, self._workshop, self._place = tx, workshop, (organization_id, endpoint_id)
        self._store = read_store(tx, *self._place)
        self._endpoint_keys = load_endpoint_keys(tx, workshop.keys, *self._place)

    def open(self, member: Member, manual_text: str) -> Case:
        tx, workshop, feedback = self._tx, self._workshop, None
        exchange = open_member(tx, self._store, self._endpoint_keys, member)
        if self._store.has_feedback:
            feedback = open_feedback(tx, workshop.keys, *self._place, member.id, workshop.now_ms())
        return case_of(member.id, exchange, feedback, manual_text)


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
