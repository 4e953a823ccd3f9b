"""Stored skill revisions."""

from collections.abc import Mapping
from typing import Literal

import msgspec
from sqlalchemy import ColumnElement, Connection, select, update

from learning.skills.events import GATEWAY_ACTOR, record_event
from learning.skills.tables import skills
from ledger.database.rows import fetch_all
from wire.skill import SignedSkill, Skill, SkillError, TrustedKeys

Origin = Literal["manual", "validated"]


class StoredSkill(msgspec.Struct, frozen=True):
    organization_id: str
    endpoint_id: str
    revision: int
    hash: str
    origin: Origin
    signed_payload: str
    signature_base64: str
    key_id: str
    expires_at_ms: int
    created_at_ms: int
    revoked_at_ms: int | None
    first_run_id: str | None
    is_canary: bool

    def verify(self, trusted: TrustedKeys, now_ms: int | None) -> Skill:
        signed = SignedSkill(self.signed_payload, self.signature_base64, self.key_id)
        skill = trusted.verify(signed, self.organization_id, self.endpoint_id, now_ms)
        # Otherwise a revoked revision's payload could be copied into a live row.
        if skill.revision != self.revision:
            raise SkillError("it was signed as another revision")
        return skill

    def vouched_for(self, trusted: TrustedKeys) -> Skill | None:
        """The skill if we signed it, however long ago."""
        try:
            return self.verify(trusted, None)
        except SkillError:
            return None


def load_skills(tx: Connection, *where: ColumnElement[bool]) -> list[StoredSkill]:
    """Newest revision first."""
    query = select(skills).where(*where).order_by(skills.c.revision.desc())
    return fetch_all(tx, query, StoredSkill)


def load_live_skills(tx: Connection, endpoint_id: str) -> list[StoredSkill]:
    return load_skills(tx, skills.c.endpoint_id == endpoint_id, skills.c.revoked_at_ms.is_(None))


def load_revision(tx: Connection, endpoint_id: str, revision: int) -> StoredSkill:
    return load_skills(tx, skills.c.endpoint_id == endpoint_id, skills.c.revision == revision)[0]


def update_revision(tx: Connection, endpoint_id: str, revision: int, **values: object) -> None:
    tx.execute(update(skills).filter_by(endpoint_id=endpoint_id, revision=revision).values(values))


def record_adoptions(
    tx: Connection, run_ids: Mapping[tuple[str, int], str]
) -> set[tuple[str, int]]:
    """A skill is called active only once a run shows that Google answered with it.

    `run_ids` names such a run for each pair of endpoint and revision. Gives the pairs that
    were adopted already, which stays true even if this transaction fails.
    """
    if not run_ids:
        return set()
    unproven = select(skills.c.endpoint_id, skills.c.revision).where(
        skills.c.endpoint_id.in_({endpoint_id for endpoint_id, _ in run_ids}),
        skills.c.first_run_id.is_(None),
    )
    waiting = [(endpoint_id, revision) for endpoint_id, revision in tx.execute(unproven)]
    for endpoint_id, revision in waiting:
        if run_id := run_ids.get((endpoint_id, revision)):
            row = {"endpoint_id": endpoint_id, "revision": revision, "first_run_id": None}
            if tx.execute(update(skills).filter_by(**row).values(first_run_id=run_id)).rowcount:
                record_event(tx, endpoint_id, revision, "adopted", GATEWAY_ACTOR, run_id)
    return run_ids.keys() - waiting
