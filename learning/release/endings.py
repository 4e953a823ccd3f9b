"""How a release ends, and how it follows a person's change to the skills or the evidence."""

from collections.abc import Collection
from typing import Any, Literal, get_args

import msgspec
from sqlalchemy import Connection, select

from learning.calls.steps import forget
from learning.evidence.places import locate_members
from learning.policies.consents import load_consent
from learning.release.candidate import MIN_SUPPORTERS
from learning.release.progress import Setting
from learning.release.receipts import Kind, Recorder, Revocation
from learning.release.release import (
    Phase,
    Release,
    State,
    find_release,
    load_releases,
    save_progress,
)
from learning.release.rulebook import load_memory, newest_released, save_memory
from learning.release.tables import IN_FLIGHT, releases
from learning.skills.canaries import revoke_skill
from learning.skills.events import GATEWAY_ACTOR
from learning.skills.signing import Signer
from learning.skills.tables import skill_events, skills


class Consequence(msgspec.Struct, frozen=True):
    """What must become of a release, given how the skills now stand."""

    release: Release
    state: Literal["active", "superseded", "cancelled", "rolled_back"]
    reason: str
    actor: str = GATEWAY_ACTOR


def end_release(
    recorder: Recorder, release: Release, kind: Kind, reason: str, state: State, /, **details: Any
) -> Release:
    """Drop its work under way, and with that its stored answers and its reservation."""
    ended = recorder.decide(release, kind, reason, state, **details)
    for phase in get_args(Phase):
        forget(recorder.tx, release.job_id(phase))
    # A superseded skill may serve again.
    setting = release.progress.setting if state == "superseded" else Setting()
    return save_progress(
        recorder.tx, ended, proving=None, arms=None, lull=None, setting=setting, supporters=()
    )


def revoke(recorder: Recorder, signer: Signer, release: Release, reason: str, actor: str) -> None:
    if release.skill_revision is not None:
        place = release.organization_id, release.endpoint_id, release.skill_revision
        revoke_skill(recorder.tx, signer, *place, actor, reason, recorder.now_ms)


def roll_back(
    recorder: Recorder,
    signer: Signer,
    release: Release,
    reason: str,
    actor: str = GATEWAY_ACTOR,
    *,
    blamed: bool = True,
) -> Release:
    """Revoke its skill, and bring the endpoint's other releases into line."""
    revoke(recorder, signer, release, reason, actor)
    serving = newest_released(recorder.tx, release.endpoint_id)
    revocation = Revocation(release.skill_revision or 0, serving.revision if serving else None)
    release = save_progress(recorder.tx, release, blamed=blamed)
    details = {"actor": actor, "revocation": revocation}
    ended = end_release(recorder, release, "rollback", reason, "rolled_back", **details)
    follow_skills(recorder, signer, release.endpoint_id)
    return ended


def remember_harm(tx: Connection, release: Release, measures: Collection[str]) -> None:
    memory = load_memory(tx, release.endpoint_id)
    save_memory(tx, release.endpoint_id, memory.after_harm(measures))


def follow_skills(recorder: Recorder, signer: Signer, endpoint_id: str) -> None:
    while due := find_consequence(recorder.tx, endpoint_id):
        release = due.release
        if due.state == "rolled_back":
            roll_back(recorder, signer, release, due.reason, due.actor)
        elif due.state == "cancelled":
            revoke(recorder, signer, release, due.reason, due.actor)
            end_release(recorder, release, "cancellation", due.reason, due.state)
        elif due.state == "superseded":
            end_release(recorder, release, "succession", due.reason, due.state)
        else:
            recorder.decide(release, "succession", due.reason, due.state)


def find_consequence(tx: Connection, endpoint_id: str) -> Consequence | None:
    """The first release whose state no longer fits the skills or its evidence, if there is one."""
    stored = newest_released(tx, endpoint_id)
    serving = stored.revision if stored else None
    revoked = select(skills).where(
        skills.c.endpoint_id == endpoint_id,
        skills.c.revision == releases.c.skill_revision,
        skills.c.revoked_at_ms.is_not(None),
    )
    signed = releases.c.state.in_(("canary", "active", "superseded"))
    gone = find_release(tx, endpoint_id, signed, revoked.exists())
    # A canary also goes when what it was compared with changes, and is not to blame for that.
    if gone and (gone.state != "canary" or gone.terms.baseline_revision == serving):
        return Consequence(gone, "rolled_back", "Its skill was revoked.", _revoker(tx, gone))
    back = (releases.c.state == "superseded") & (releases.c.skill_revision == (serving or 0))
    for release in load_releases(
        tx, endpoint_id, releases.c.state.in_((*IN_FLIGHT, "active")) | back
    ):
        if release.state == "superseded":
            return Consequence(release, "active", "Its skill serves again, and is monitored.")
        if release.state == "active":
            if release.skill_revision != serving:
                return Consequence(release, "superseded", f"Revision {serving} has replaced it.")
        elif release.terms.baseline_revision != serving:
            return Consequence(
                release, "cancelled", "The skill that it was to replace has changed."
            )
        elif load_consent(tx, release.organization_id, release.terms.consent_id).withdrawn_at_ms:
            return Consequence(release, "cancelled", "The consent for its evidence was withdrawn.")
        elif _has_lost_support(tx, release):
            reason = (
                f"Withdrawals have left a rule with under {MIN_SUPPORTERS} conversations behind it."
            )
            return Consequence(release, "cancelled", reason)
    return None


def _has_lost_support(tx: Connection, release: Release) -> bool:
    """Evidence that has only expired still counts: nobody has taken it back."""
    supporters = release.progress.supporters
    if not supporters:
        return False
    member_ids = list({each for of_rule in supporters for each in of_rule})
    places = locate_members(tx, release.organization_id, member_ids, release.created_at_ms)
    withdrawn = {each.id for _, each in places.values() if each.limitation == "withdrawn"}
    return any(len(set(of_rule) - withdrawn) < MIN_SUPPORTERS for of_rule in supporters)


def _revoker(tx: Connection, release: Release) -> str:
    event = {"endpoint_id": release.endpoint_id, "revision": release.skill_revision}
    actor = tx.scalar(select(skill_events.c.actor).filter_by(kind="revoked", **event))
    return actor or GATEWAY_ACTOR
