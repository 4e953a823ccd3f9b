"""Pins: which skill a request that goes straight to Google is to use."""

from collections.abc import Callable

import msgspec
from sqlalchemy import Connection, delete, select

from learning.evidence.intake import check_logical_id
from learning.evidence.keys import EndpointKeys, load_endpoint_keys
from learning.evidence.tables import logical_ids, stores
from learning.policies.access import open_policy, require_grant, require_intake
from learning.policies.mutations import Mutation, apply_once
from learning.policies.policy import Policy
from learning.skills.canaries import read_lineup
from learning.skills.lineup import in_canary_arm
from learning.skills.revisions import StoredSkill, load_revision
from learning.skills.tables import pins
from ledger.accounts.actors import Actor
from ledger.accounts.vault import MasterKeys
from ledger.clock import DAY_MS, now_ms
from ledger.database.rows import fetch_one, new_id, upsert
from ledger.errors import ConflictError, NotFoundError
from wire.pin import Pin, PinRequest
from wire.skill import SignedSkill, Skill, TrustedKeys

PIN_LIFETIME_MS = 7 * DAY_MS
_EXPIRY_BATCH = 500


class StoredPin(msgspec.Struct, frozen=True):
    id: str
    policy_id: str
    policy_revision: int
    consent_id: str
    request_id: str
    session_key: int
    skill_revision: int | None
    pinned_at_ms: int
    capture_hash: str | None = None
    member_id: str | None = None
    verified_skill_hash: str | None = None
    learned_revision: int | None = None
    canary_revision: int | None = None


def preview_skill(
    tx: Connection,
    actor: Actor,
    trusted: TrustedKeys,
    organization_id: str,
    policy_id: str,
    request_id: str,
) -> Pin:
    """What a new pin would get outside a canary. A paused policy's skills keep serving."""
    policy = open_policy(tx, actor, organization_id, policy_id, "evals:read")
    require_grant(tx, organization_id)
    check_logical_id(request_id)
    lineup = read_lineup(tx, trusted, policy.endpoint_id, now_ms())
    manual = load_pinned_skill(tx, policy, _revision_of(lineup.manual))
    learned = load_pinned_skill(tx, policy, _revision_of(lineup.learned))
    return _view(policy, request_id, manual, learned, None)


def pin_skill(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    trusted: TrustedKeys,
    organization_id: str,
    policy_id: str,
    mutation_of: Callable[[str, int], Mutation],
    request: PinRequest,
) -> Pin:
    """A logical request has one pin. Asking again, under any key, gives the same one.

    `mutation_of` binds the caller's key to the session's keyed hash, and never to its id.
    """
    actor.require_scope(organization_id, "evals:read")
    policy = open_policy(tx, actor, organization_id, policy_id, "learning:ingest")
    check_logical_id(request.request_id)
    endpoint_keys = load_endpoint_keys(tx, keys, organization_id, policy.endpoint_id)
    session_key = endpoint_keys.session_key(request.session_id) if request.session_id else 0
    pin_id = apply_once(
        tx,
        organization_id,
        mutation_of(request.request_id, session_key),
        str,
        lambda: _assign(tx, trusted, endpoint_keys, policy, request, session_key),
    )
    pin = load_pin(tx, policy, pin_id)
    manual = load_pinned_skill(tx, policy, pin.skill_revision)
    learned = load_pinned_skill(tx, policy, pin.learned_revision)
    if any(skill and skill.revoked_at_ms is not None for skill in (manual, learned)):
        raise ConflictError(
            "This request's skill has been rolled back. Make it again as a new request.",
            code="pin_revoked",
        )
    return _view(policy, pin.request_id, manual, learned, pin)


def load_pin(tx: Connection, policy: Policy, pin_id: str) -> StoredPin:
    if pin := fetch_one(tx, select(pins).filter_by(id=pin_id, policy_id=policy.id), StoredPin):
        return pin
    raise NotFoundError("The policy has no such pin. A pin lasts 7 days.", code="pin_not_found")


def load_pinned_skill(tx: Connection, policy: Policy, revision: int | None) -> StoredSkill | None:
    return None if revision is None else load_revision(tx, policy.endpoint_id, revision)


def expire_pins(tx: Connection, at_ms: int) -> int:
    """Delete one batch of pins for which no capture can arrive, and say how many there were."""
    expired = select(pins.c.id).where(pins.c.pinned_at_ms < at_ms - PIN_LIFETIME_MS)
    return tx.execute(delete(pins).where(pins.c.id.in_(expired.limit(_EXPIRY_BATCH)))).rowcount


def _assign(
    tx: Connection,
    trusted: TrustedKeys,
    keys: EndpointKeys,
    policy: Policy,
    request: PinRequest,
    session_key: int,
) -> str:
    consent, request_id = require_intake(tx, policy), request.request_id
    lineup = read_lineup(tx, trusted, policy.endpoint_id, now_ms())
    # A study borrows an endpoint, and has no part in its releases.
    canary = lineup.canary if policy.enrolled_endpoint_id and not request.evidence_role else None
    in_canary = canary and in_canary_arm(canary, session_key or keys.session_key(request_id))
    new = StoredPin(
        id=new_id(),
        policy_id=policy.id,
        policy_revision=policy.revision,
        consent_id=consent.id,
        request_id=request_id,
        session_key=session_key,
        skill_revision=_revision_of(lineup.manual),
        pinned_at_ms=now_ms(),
        learned_revision=_revision_of(canary if in_canary else lineup.learned),
        canary_revision=_revision_of(canary),
    )
    tx.execute(upsert(tx, pins).on_conflict_do_nothing(), msgspec.structs.asdict(new))
    first = tx.execute(select(pins).filter_by(policy_id=policy.id, request_id=new.request_id)).one()
    if first.session_key != session_key:
        raise ConflictError("This request is pinned in another session.", code="pin_mismatch")
    if first.id == new.id and _was_reported(tx, policy, new.request_id):
        raise ConflictError(
            "This request has been reported already. A pin must come before its generation.",
            code="pin_too_late",
        )
    return str(first.id)


def _was_reported(tx: Connection, policy: Policy, request_id: str) -> bool:
    store_id = select(stores.c.id).filter_by(endpoint_id=policy.endpoint_id).scalar_subquery()
    query = select(logical_ids.c.member_id).filter_by(store_id=store_id, logical_id=request_id)
    return tx.scalar(query) is not None


def _revision_of(skill: Skill | None) -> int | None:
    return skill.revision if skill else None


def _view(
    policy: Policy,
    request_id: str,
    manual: StoredSkill | None,
    learned: StoredSkill | None,
    pin: StoredPin | None,
) -> Pin:
    return Pin(
        pinned=pin is not None,
        pin_id=pin.id if pin else None,
        organization_id=policy.organization_id,
        policy_id=policy.id,
        policy_revision=pin.policy_revision if pin else policy.revision,
        endpoint_id=policy.endpoint_id,
        request_id=request_id,
        assigned_at_ms=pin.pinned_at_ms if pin else now_ms(),
        skill=msgspec.convert(manual, SignedSkill | None, from_attributes=True),
        learned_skill=msgspec.convert(learned, SignedSkill | None, from_attributes=True),
        canary=learned is not None and learned.is_canary,
    )
