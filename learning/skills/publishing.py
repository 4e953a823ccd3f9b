"""Publishing, rolling back and renewing skills: everything that signs."""

import itertools
from typing import Literal

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import Connection, insert, update

from learning.skills.events import GATEWAY_ACTOR, EventKind, record_event
from learning.skills.revisions import Origin, StoredSkill, choose_skill, load_skills
from learning.skills.tables import skills
from ledger.accounts.actors import Actor
from ledger.accounts.endpoints import get_endpoint
from ledger.accounts.revision import raise_revision
from ledger.clock import DAY_MS
from ledger.database.rows import View
from ledger.errors import ConflictError, InvalidError
from wire.skill import (
    MAX_SKILL_BYTES,
    Skill,
    SkillError,
    TrustedKeys,
    hash_text,
    key_id_of,
    sign,
)

SKILL_LIFETIME_MS = 30 * DAY_MS
RENEW_WITHIN_MS = 15 * DAY_MS

SkillState = Literal["published", "active", "superseded", "revoked", "unverified"]


class Signer(msgspec.Struct, frozen=True):
    key: Ed25519PrivateKey
    trusted: TrustedKeys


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
    stored = _begin_change(tx, actor, organization_id, endpoint_id)
    text = checked_text(text)
    serving = _serving(stored, signer.trusted, now_ms)
    if serving and serving.text == text:
        return serving
    skill = Skill(
        organization_id=organization_id,
        endpoint_id=endpoint_id,
        revision=stored[0].revision + 1 if stored else 1,
        text=text,
        hash=hash_text(text),
        expires_at_ms=now_ms + SKILL_LIFETIME_MS,
    )
    tx.execute(
        insert(skills).values(
            organization_id=organization_id,
            endpoint_id=endpoint_id,
            revision=skill.revision,
            hash=skill.hash,
            origin="manual",
            created_at_ms=now_ms,
            **_signed_columns(skill, signer),
        )
    )
    record_event(tx, endpoint_id, skill.revision, "published", actor.name)
    return _describe(_load(tx, endpoint_id), signer.trusted, now_ms)[0]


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
    stored = _begin_change(tx, actor, organization_id, endpoint_id)
    live = [each.revision for each in stored if each.revoked_at_ms is None]
    if to_revision and to_revision not in live:
        raise ConflictError(f"Revision {to_revision} does not exist, or has been revoked.")
    revoked = live[:1] if to_revision is None else [each for each in live if each > to_revision]
    if not revoked:
        raise ConflictError("There is no skill to roll back.")
    for revision in revoked:
        _update(tx, endpoint_id, revision, revoked_at_ms=now_ms)
        record_event(tx, endpoint_id, revision, "revoked", actor.name)
    # The target may have expired while it was not being served, but it must be one we signed.
    if target := choose_skill(_load(tx, endpoint_id), signer.trusted, None).skill:
        _sign_afresh(tx, signer, target, now_ms, "restored", actor.name)
    return Rollback(revoked, _serving(_load(tx, endpoint_id), signer.trusted, now_ms))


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
    return _describe(_load(tx, endpoint_id), trusted, now_ms)


def renew_skills(tx: Connection, signer: Signer, now_ms: int) -> int:
    """Sign afresh each live revision that is near its expiry or under an earlier key.

    Superseded revisions are renewed too: they are what serves if a newer one fails verification.
    """
    due = load_skills(
        tx,
        skills.c.revoked_at_ms.is_(None),
        (skills.c.expires_at_ms < now_ms + RENEW_WITHIN_MS)
        | (skills.c.key_id != key_id_of(signer.key.public_key())),
    )
    # A fresh signature must never vouch for a row that somebody has altered.
    sound = [skill for stored in due if (skill := _vouched_for(stored, signer.trusted))]
    sound.sort(key=lambda skill: skill.organization_id)
    for organization_id, group in itertools.groupby(sound, lambda skill: skill.organization_id):
        raise_revision(tx, organization_id)
        for skill in group:
            _sign_afresh(tx, signer, skill, now_ms, "renewed", GATEWAY_ACTOR)
    return len(sound)


def _begin_change(
    tx: Connection, actor: Actor, organization_id: str, endpoint_id: str
) -> list[StoredSkill]:
    actor.require_scope(organization_id, "skills:write")
    get_endpoint(tx, actor, organization_id, endpoint_id)
    raise_revision(tx, organization_id)
    return _load(tx, endpoint_id)


def _load(tx: Connection, endpoint_id: str) -> list[StoredSkill]:
    return load_skills(tx, skills.c.endpoint_id == endpoint_id)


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


def _signed_columns(skill: Skill, signer: Signer) -> dict[str, object]:
    return msgspec.structs.asdict(sign(skill, signer.key)) | {"expires_at_ms": skill.expires_at_ms}


def _sign_afresh(
    tx: Connection, signer: Signer, skill: Skill, now_ms: int, why: EventKind, actor: str
) -> None:
    fresh = msgspec.structs.replace(skill, expires_at_ms=now_ms + SKILL_LIFETIME_MS)
    _update(tx, skill.endpoint_id, skill.revision, **_signed_columns(fresh, signer))
    record_event(tx, skill.endpoint_id, skill.revision, why, actor)


def _update(tx: Connection, endpoint_id: str, revision: int, **values: object) -> None:
    row = (skills.c.endpoint_id == endpoint_id) & (skills.c.revision == revision)
    tx.execute(update(skills).where(row).values(values))


def _vouched_for(stored: StoredSkill, trusted: TrustedKeys) -> Skill | None:
    try:
        return stored.verify(trusted, None)
    except SkillError:
        return None


def _serving(stored: list[StoredSkill], trusted: TrustedKeys, now_ms: int) -> SkillRevision | None:
    described = _describe(stored, trusted, now_ms)
    return next((each for each in described if each.state in ("published", "active")), None)


def _describe(stored: list[StoredSkill], trusted: TrustedKeys, now_ms: int) -> list[SkillRevision]:
    choice = choose_skill(stored, trusted, now_ms)

    def state(each: StoredSkill) -> SkillState:
        if each.revoked_at_ms is not None:
            return "revoked"
        if choice.skill and choice.skill.revision == each.revision:
            return "active" if each.first_run_id else "published"
        return "unverified" if each.revision in choice.failures else "superseded"

    return [
        SkillRevision(
            endpoint_id=each.endpoint_id,
            revision=each.revision,
            hash=each.hash,
            origin=each.origin,
            state=state(each),
            text=skill.text if (skill := _vouched_for(each, trusted)) else None,
            key_id=each.key_id,
            expires_at_ms=each.expires_at_ms,
            created_at_ms=each.created_at_ms,
            first_run_id=each.first_run_id,
        )
        for each in stored
    ]
