"""Adding, revoking and renewing revisions: everything that signs."""

import asyncio
from collections.abc import Collection

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import ColumnElement, Connection, func, insert, select, tuple_

from learning.skills.events import GATEWAY_ACTOR, EventKind, record_event
from learning.skills.lineup import choose_skills
from learning.skills.revisions import load_live_skills, load_skills, update_revision
from learning.skills.tables import skills
from ledger.accounts.revision import raise_revision
from ledger.clock import DAY_MS
from ledger.database.engine import Database
from wire.scope import Scope
from wire.skill import Skill, TrustedKeys, hash_text, key_id_of, sign

SKILL_LIFETIME_MS = 30 * DAY_MS
RENEW_WITHIN_MS = 15 * DAY_MS
# A new key makes every skill due at once, and serving needs SQLite's write lock meanwhile.
RENEWAL_BATCH = 100
_RENEWAL_REST_SECONDS = 0.1


class Signer(msgspec.Struct, frozen=True):
    key: Ed25519PrivateKey
    trusted: TrustedKeys


def add_revision(
    tx: Connection,
    signer: Signer,
    organization_id: str,
    endpoint_id: str,
    text: str,
    scope: Scope | None,
    now_ms: int,
) -> Skill:
    """With a scope it is a learned skill, which starts as a canary. With none it is manual."""
    newest = tx.scalar(select(func.max(skills.c.revision)).filter_by(endpoint_id=endpoint_id))
    skill = Skill(
        schema="dharma.skill/v2" if scope else "dharma.skill/v1",
        organization_id=organization_id,
        endpoint_id=endpoint_id,
        revision=(newest or 0) + 1,
        text=text,
        hash=hash_text(text),
        expires_at_ms=now_ms + SKILL_LIFETIME_MS,
        scope=scope,
    )
    tx.execute(
        insert(skills).values(
            organization_id=organization_id,
            endpoint_id=endpoint_id,
            revision=skill.revision,
            hash=skill.hash,
            origin="validated" if scope else "manual",
            is_canary=scope is not None,
            created_at_ms=now_ms,
            **_signed_columns(skill, signer),
        )
    )
    return skill


def revoke_revisions(
    tx: Connection,
    signer: Signer,
    endpoint_id: str,
    revisions: Collection[int],
    actor_name: str,
    reason: str,
    now_ms: int,
) -> list[int]:
    """Return the revisions revoked. Any canary is among them, since its baseline is changing."""
    live = load_live_skills(tx, endpoint_id)
    revoked = [each for each in live if each.revision in revisions or each.is_canary]
    for stored in revoked:
        update_revision(tx, endpoint_id, stored.revision, revoked_at_ms=now_ms)
        record_event(tx, endpoint_id, stored.revision, "revoked", actor_name, reason)
    if not all(each.is_canary for each in revoked):
        # A target may have expired while it was not being served, but it must be one we signed.
        lineup = choose_skills(load_live_skills(tx, endpoint_id), signer.trusted, None).lineup
        for target in lineup.by_revision().values():
            _sign_afresh(tx, signer, target, now_ms, "restored", actor_name)
    return [each.revision for each in revoked]


async def renew_skills(database: Database, signer: Signer, now_ms: int) -> int:
    """Sign afresh each live revision that is near its expiry or under an earlier key. Say how many.

    Superseded revisions are renewed too: they are what serves if a newer one fails verification.
    """
    is_due = skills.c.revoked_at_ms.is_(None) & (
        (skills.c.expires_at_ms < now_ms + RENEW_WITHIN_MS)
        | (skills.c.key_id != key_id_of(signer.key.public_key()))
    )
    query = select(*skills.primary_key).where(is_due).order_by(skills.c.organization_id)
    due = await database.read(lambda tx: list(map(tuple, tx.execute(query))))
    renewed = 0
    for start in range(0, len(due), RENEWAL_BATCH):
        await asyncio.sleep(_RENEWAL_REST_SECONDS if start else 0)
        in_batch = tuple_(*skills.primary_key).in_(due[start : start + RENEWAL_BATCH])
        renewed += await database.write(_renew, signer, is_due & in_batch, now_ms)
    return renewed


def _renew(tx: Connection, signer: Signer, where: ColumnElement[bool], now_ms: int) -> int:
    # A fresh signature must never vouch for a row that somebody has altered.
    sound = [skill for row in load_skills(tx, where) if (skill := row.vouched_for(signer.trusted))]
    for organization_id in {skill.organization_id for skill in sound}:
        raise_revision(tx, organization_id)
    for skill in sound:
        _sign_afresh(tx, signer, skill, now_ms, "renewed", GATEWAY_ACTOR)
    return len(sound)


def _signed_columns(skill: Skill, signer: Signer) -> dict[str, object]:
    return msgspec.structs.asdict(sign(skill, signer.key)) | {"expires_at_ms": skill.expires_at_ms}


def _sign_afresh(
    tx: Connection, signer: Signer, skill: Skill, now_ms: int, why: EventKind, actor: str
) -> None:
    fresh = msgspec.structs.replace(skill, expires_at_ms=now_ms + SKILL_LIFETIME_MS)
    update_revision(tx, skill.endpoint_id, skill.revision, **_signed_columns(fresh, signer))
    record_event(tx, skill.endpoint_id, skill.revision, why, actor)
