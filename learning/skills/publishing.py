"""What a person does with an endpoint's skills: publish, roll back and list."""

from typing import Literal

from sqlalchemy import Connection

from learning.skills.events import record_event
from learning.skills.lineup import Choice, choose_skills
from learning.skills.revisions import Origin, StoredSkill, load_live_skills, load_skills
from learning.skills.signing import Signer, add_revision, revoke_revisions
from learning.skills.tables import skills
from ledger.accounts.actors import Actor
from ledger.accounts.endpoints import get_endpoint
from ledger.accounts.revision import raise_revision
from ledger.database.rows import View
from ledger.errors import ConflictError, InvalidError
from wire.scope import Scope
from wire.skill import MAX_SKILL_BYTES, TrustedKeys

SkillState = Literal["canary", "published", "active", "superseded", "revoked", "unverified"]


class SkillRevision(View, frozen=True):
    endpoint_id: str
    revision: int
    hash: str
    origin: Origin
    # `published` is being served; it is `active` once a run proves that it reached the model.
    state: SkillState
    # None when the signature does not vouch for it.
    text: str | None
    key_id: str
    expires_at_ms: int
    created_at_ms: int
    first_run_id: str | None
    # The calls that a learned skill goes into.
    scope: Scope | None


class Rollback(View, frozen=True):
    revoked_revisions: list[int]
    serving: SkillRevision | None


def publish_skill(
    tx: Connection,
    actor: Actor,
    signer: Signer,
    organization_id: str,
    endpoint_id: str,
    text: str,
    now_ms: int,
) -> SkillRevision:
    """Sign and serve a person's own skill. Publishing the one being served changes nothing."""
    _begin_change(tx, actor, organization_id, endpoint_id)
    text = checked_text(text)
    for each in _serving(tx, signer.trusted, endpoint_id, now_ms):
        if (each.origin, each.text) == ("manual", text):
            return each
    # With no revision named, this revokes only the canary.
    revoke_revisions(tx, signer, endpoint_id, (), actor.name, "a manual skill replaces it", now_ms)
    skill = add_revision(tx, signer, organization_id, endpoint_id, text, None, now_ms)
    record_event(tx, endpoint_id, skill.revision, "published", actor.name)
    return _serving(tx, signer.trusted, endpoint_id, now_ms)[0]


def roll_back_skill(
    tx: Connection,
    actor: Actor,
    signer: Signer,
    organization_id: str,
    endpoint_id: str,
    now_ms: int,
    to_revision: int | None = None,
) -> Rollback:
    """Revoke the newest revision, or all after `to_revision`; revision 0 is "no skill"."""
    _begin_change(tx, actor, organization_id, endpoint_id)
    live = [each.revision for each in load_live_skills(tx, endpoint_id)]
    if to_revision and to_revision not in live:
        raise ConflictError(f"Revision {to_revision} does not exist, or has been revoked.")
    revoked = live[:1] if to_revision is None else [each for each in live if each > to_revision]
    if not revoked:
        raise ConflictError("There is no skill to roll back.")
    revoked = revoke_revisions(tx, signer, endpoint_id, revoked, actor.name, "", now_ms)
    serving = _serving(tx, signer.trusted, endpoint_id, now_ms)
    return Rollback(revoked, serving[0] if serving else None)


def list_skills(
    tx: Connection,
    actor: Actor,
    trusted: TrustedKeys,
    organization_id: str,
    endpoint_id: str,
    now_ms: int,
) -> list[SkillRevision]:
    """Newest first."""
    actor.require_scope(organization_id, "skills:read")
    get_endpoint(tx, actor, organization_id, endpoint_id)
    stored = load_skills(tx, skills.c.endpoint_id == endpoint_id)
    choice = choose_skills(stored, trusted, now_ms)
    return [_describe(each, choice, trusted) for each in stored]


def checked_text(text: str) -> str:
    # The same skill has the same hash, whichever editor saved it.
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").strip()
    if not text:
        raise InvalidError("The skill is empty. To serve no skill, roll back to revision 0.")
    if "\0" in text:
        raise InvalidError("The skill has NUL characters in it. Save it as UTF-8 text.")
    if (size := len(text.encode())) > MAX_SKILL_BYTES:
        raise InvalidError(f"The skill is {size} bytes; the most is {MAX_SKILL_BYTES}.")
    return text


def _begin_change(tx: Connection, actor: Actor, organization_id: str, endpoint_id: str) -> None:
    actor.require_scope(organization_id, "skills:write")
    get_endpoint(tx, actor, organization_id, endpoint_id)
    raise_revision(tx, organization_id)


def _serving(
    tx: Connection, trusted: TrustedKeys, endpoint_id: str, now_ms: int
) -> list[SkillRevision]:
    """The learned skill and then the manual one, where each is being served."""
    live = load_live_skills(tx, endpoint_id)
    choice = choose_skills(live, trusted, now_ms)
    served = [each for each in live if _state_of(each, choice) in ("published", "active")]
    return [_describe(each, choice, trusted) for each in served]


def _describe(stored: StoredSkill, choice: Choice, trusted: TrustedKeys) -> SkillRevision:
    skill = stored.vouched_for(trusted)
    return SkillRevision(
        endpoint_id=stored.endpoint_id,
        revision=stored.revision,
        hash=stored.hash,
        origin=stored.origin,
        state=_state_of(stored, choice),
        text=skill.text if skill else None,
        key_id=stored.key_id,
        expires_at_ms=stored.expires_at_ms,
        created_at_ms=stored.created_at_ms,
        first_run_id=stored.first_run_id,
        scope=skill.scope if skill else None,
    )


def _state_of(stored: StoredSkill, choice: Choice) -> SkillState:
    if stored.revoked_at_ms is not None:
        return "revoked"
    if stored.revision not in choice.lineup.by_revision():
        return "unverified" if stored.revision in choice.failures else "superseded"
    if stored.is_canary:
        return "canary"
    return "active" if stored.first_run_id else "published"
