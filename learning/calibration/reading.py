"""Where a policy's calibration stands, and what it is waiting for."""

from collections.abc import Iterator

from sqlalchemy import Connection, select

from learning.calibration.attempts import MAX_ATTEMPTS, attempts_left, find_verdict, measured_hashes
from learning.calibration.driver import must_rest
from learning.calibration.manifest import Manifest
from learning.calibration.revisions import (
    GraderEvent,
    GraderRevision,
    events_of,
    find_revision,
)
from learning.calibration.sets import WithheldError, load_set, open_set
from learning.calibration.standing import grader_in_force, is_calibrated
from learning.calibration.tables import revisions, sets
from learning.calls.model import WaitingError
from learning.judges.judge import Grader
from learning.policies.access import open_policy
from learning.policies.blockers import Blocker, blocker_of
from learning.policies.policy import Policy
from learning.release.records import Entry
from ledger.accounts.actors import Actor
from ledger.accounts.vault import MasterKeys
from ledger.database.rows import View
from ledger.errors import NotFoundError
from ledger.paging import check_page_size, newest_page


class CalibrationStatus(View, frozen=True):
    # The one that the next window and its candidate will be judged by.
    grader: Grader
    calibrated: bool
    # These two are null with no set bound.
    set_expires_at_ms: int | None
    attempts_left: int | None
    latest_revision: GraderRevision | None


class SetSummary(View, frozen=True):
    id: str
    authority_id: str
    manifest_hash: str
    expires_at_ms: int
    admitted_by: str
    admitted_at_ms: int


class GraderRevisionPage(View, frozen=True):
    items: list[GraderRevision]
    next_cursor: str | None


def read_calibration(tx: Connection, policy: Policy, now_ms: int) -> CalibrationStatus:
    grader, set_id = grader_in_force(tx, policy), policy.config.calibration_set_id
    return CalibrationStatus(
        grader=grader,
        calibrated=is_calibrated(tx, policy, grader, now_ms),
        set_expires_at_ms=load_set(tx, policy.id, set_id).expires_at_ms if set_id else None,
        attempts_left=attempts_left(measured_hashes(tx, set_id)) if set_id else None,
        latest_revision=find_revision(tx, policy.id),
    )


def calibration_blockers(
    tx: Connection, policy: Policy, status: CalibrationStatus, now_ms: int
) -> Iterator[Blocker]:
    set_id, renew = policy.config.calibration_set_id, "Label new references, and bind their set."
    if set_id is None or status.calibrated:
        return
    try:
        open_set(tx, policy, set_id, now_ms)
    except WithheldError as withheld:
        yield blocker_of(WaitingError(withheld.code, str(withheld)), "calibration")
        return
    if must_rest(tx, policy):
        message = "Calibration rests while a canary is live or a review is open."
        yield Blocker(
            "calibration_resting", "calibration", message, "Nothing: it goes on afterwards."
        )
    if status.attempts_left == 0:
        message = f"The set's {MAX_ATTEMPTS} attempts have been made."
        yield Blocker("calibration_attempts_spent", "calibration", message, renew)
    if verdict := find_verdict(tx, policy, status.grader):
        message = f"The grader in force is not calibrated. {verdict.reason}"
        next_step = "Wait for a review to suggest guidance, or set another `graderModel`."
        yield Blocker(
            "grader_below_bar", "calibration", message, next_step if status.attempts_left else renew
        )


def list_sets(
    tx: Connection, actor: Actor, organization_id: str, policy_id: str
) -> list[SetSummary]:
    """Newest first, and without their labels."""
    open_policy(tx, actor, organization_id, policy_id, "evals:read")
    query = select(*(sets.c[name] for name in SetSummary.__struct_fields__))
    ours = query.filter_by(policy_id=policy_id).order_by(sets.c.admitted_at_ms.desc(), sets.c.id)
    return [SetSummary(*row) for row in tx.execute(ours)]


def read_set(
    tx: Connection, actor: Actor, organization_id: str, policy_id: str, set_id: str, now_ms: int
) -> Manifest:
    """Only an admin sees labels, and only while the set passes every check."""
    actor.require_admin(organization_id)
    policy = open_policy(tx, actor, organization_id, policy_id, "evals:read")
    return open_set(tx, policy, set_id, now_ms)


def list_grader_revisions(
    tx: Connection,
    actor: Actor,
    organization_id: str,
    policy_id: str,
    limit: int,
    cursor: str | None,
) -> GraderRevisionPage:
    open_policy(tx, actor, organization_id, policy_id, "evals:read")
    check_page_size(limit)
    query = select(revisions).filter_by(policy_id=policy_id)
    items, next_cursor = newest_page(tx, query, revisions.c.number, GraderRevision, limit, cursor)
    return GraderRevisionPage(items, next_cursor)


def list_grader_events(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    organization_id: str,
    policy_id: str,
    revision_id: str,
) -> list[Entry[GraderEvent]]:
    """A revision has three at most."""
    open_policy(tx, actor, organization_id, policy_id, "evals:read")
    if revision := find_revision(tx, policy_id, revisions.c.id == revision_id):
        return events_of(tx, keys, revision).read()
    raise NotFoundError("The policy has no such grader revision.")
