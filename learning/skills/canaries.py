"""Starting, promoting and revoking a learned skill. Only a release calls these."""

from sqlalchemy import Connection

from learning.skills.events import GATEWAY_ACTOR, record_event
from learning.skills.lineup import Lineup, choose_skills
from learning.skills.revisions import load_live_skills, load_revision, update_revision
from learning.skills.signing import Signer, add_revision, revoke_revisions
from ledger.accounts.revision import raise_revision
from ledger.errors import ConflictError
from wire.scope import Scope
from wire.skill import Skill, TrustedKeys


def read_lineup(tx: Connection, trusted: TrustedKeys, endpoint_id: str, now_ms: int) -> Lineup:
    return choose_skills(load_live_skills(tx, endpoint_id), trusted, now_ms).lineup


def start_canary(
    tx: Connection,
    signer: Signer,
    organization_id: str,
    endpoint_id: str,
    text: str,
    scope: Scope,
    detail: str,
    now_ms: int,
) -> Skill:
    """Sign a validated skill, and serve it to a tenth of the conversations in its scope."""
    raise_revision(tx, organization_id)
    if any(each.is_canary for each in load_live_skills(tx, endpoint_id)):
        raise ConflictError("The endpoint has a canary already.", code="promotion_in_progress")
    skill = add_revision(tx, signer, organization_id, endpoint_id, text, scope, now_ms)
    record_event(tx, endpoint_id, skill.revision, "canary_started", GATEWAY_ACTOR, detail)
    return skill


def promote_canary(tx: Connection, organization_id: str, endpoint_id: str, revision: int) -> bool:
    """Serve it to all calls in its scope. False if it has been revoked meanwhile."""
    raise_revision(tx, organization_id)
    stored = load_revision(tx, endpoint_id, revision)
    if stored.revoked_at_ms is not None:
        return False
    if stored.is_canary:
        update_revision(tx, endpoint_id, revision, is_canary=False)
        record_event(tx, endpoint_id, revision, "promoted", GATEWAY_ACTOR)
    return True


def revoke_skill(
    tx: Connection,
    signer: Signer,
    organization_id: str,
    endpoint_id: str,
    revision: int,
    actor_name: str,
    reason: str,
    now_ms: int,
) -> None:
    """Revoking one that is revoked already changes nothing."""
    raise_revision(tx, organization_id)
    if load_revision(tx, endpoint_id, revision).revoked_at_ms is None:
        revoke_revisions(tx, signer, endpoint_id, [revision], actor_name, reason, now_ms)
