"""A person's rollback or cancellation of a release."""

import functools

from sqlalchemy import Connection, select

from learning.policies.access import open_policy
from learning.policies.mutations import Mutation, apply_once
from learning.policies.policy import Policy
from learning.release.endings import end_release, follow_skills, roll_back
from learning.release.reading import ReleaseSummary, load_named, summary_of
from learning.release.receipts import Recorder
from learning.release.tables import releases
from learning.skills.signing import Signer
from ledger.accounts.actors import Actor
from ledger.accounts.revision import raise_revision
from ledger.accounts.vault import MasterKeys
from ledger.errors import ConflictError


def roll_back_release(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    signer: Signer,
    organization_id: str,
    policy_id: str,
    release_id: str,
    now_ms: int,
    mutation: Mutation | None = None,
) -> ReleaseSummary:
    """Revoke its skill, or cancel it if it has none serving. Doing so again changes nothing."""
    policy = open_policy(tx, actor, organization_id, policy_id, "skills:write")
    stop = functools.partial(_stop, Recorder(tx, keys, now_ms), signer, actor, policy, release_id)
    return apply_once(tx, organization_id, mutation, ReleaseSummary, stop)


def _stop(
    recorder: Recorder, signer: Signer, actor: Actor, policy: Policy, release_id: str
) -> ReleaseSummary:
    tx = recorder.tx
    raise_revision(tx, policy.organization_id)
    # Locked, so that a worker which is only noting its progress cannot get in the way.
    tx.execute(select(releases.c.id).filter_by(endpoint_id=policy.endpoint_id).with_for_update())
    follow_skills(recorder, signer, policy.endpoint_id)
    release = load_named(tx, policy, release_id)
    if release.state in ("rejected", "superseded"):
        message = f"The release is {release.state}, so its skill is not being served."
        raise ConflictError(message, code="release_not_serving")
    if release.state in ("pending", "validating"):
        reason = "A person cancelled it."
        release = end_release(
            recorder, release, "cancellation", reason, "cancelled", actor=actor.name
        )
    elif release.state in ("canary", "active"):
        release = roll_back(recorder, signer, release, "A person rolled it back.", actor.name)
    return summary_of(release)
