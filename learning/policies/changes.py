"""Finding the policies whose job should run. Serving announces nothing, so this is polled.

Each run of a job leaves a mark of how things stood. A policy that differs from its mark is due.
"""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, func, select

from learning.calls.leases import read_waiting, wake
from learning.calls.tables import jobs
from learning.evidence.tables import IS_REFERENCE, evidence, stores, windows
from learning.policies.blockers import Blocker, Stage, blocker_of
from learning.policies.policy import Policy
from learning.policies.tables import marks, policies
from learning.release.tables import IN_FLIGHT, releases
from ledger.accounts.tables import organizations
from ledger.database.rows import fetch_all, upsert
from ledger.runs.tables import standing_rule, unresolved

POLICY_JOB = "policy"
_BATCH = 500
# How each stage goes on if its uncertain call is never reconciled.
_WITHOUT_THE_CALL = MappingProxyType(
    {
        "review": " Review goes on without it once four more windows are frozen.",
        "validation": " A release goes on with other requests after a day at most, or after its "
        "canary's deadline.",
    }
)


class Mark(msgspec.Struct, frozen=True):
    """How things stood when a policy's job last looked."""

    policy_id: str
    revision: int
    members: int
    windows: int
    # A change to either of these may end a wait: a new credential, say, or a reconciliation.
    organization_revision: int
    unresolved: int


def read_mark(tx: Connection, policy_id: str) -> Mark:
    query = _from_policies(
        select(
            policies.c.id.label("policy_id"),
            policies.c.revision,
            func.coalesce(stores.c.members, 0).label("members"),
            _windows().label("windows"),
            organizations.c.revision.label("organization_revision"),
            _unresolved().label("unresolved"),
        )
    )
    return fetch_all(tx, query.where(policies.c.id == policy_id), Mark)[0]


def save_mark(tx: Connection, mark: Mark, quiet_until_ms: int, stage: Stage | None) -> None:
    """`stage` is the one that is waiting. Until `quiet_until_ms`, traffic alone wakes nothing."""
    columns = msgspec.structs.asdict(mark) | {"quiet_until_ms": quiet_until_ms, "stage": stage}
    # The job's own calls may have become uncertain since it looked.
    columns["unresolved"] = max(mark.unresolved, read_mark(tx, mark.policy_id).unresolved)
    new = upsert(tx, marks).values(columns)
    tx.execute(new.on_conflict_do_update(index_elements=["policy_id"], set_=columns))


def read_wait(tx: Connection, policy: Policy) -> Blocker | None:
    """What the policy's job was left waiting for, unless the policy has been changed since."""
    current = select(marks.c.stage).filter_by(policy_id=policy.id, revision=policy.revision)
    stage = tx.scalar(current)
    waiting = read_waiting(tx, POLICY_JOB, policy.id)
    if not (waiting and stage):
        return None
    blocker = blocker_of(waiting, stage)
    if waiting.code != "uncertain_call":
        return blocker
    next_step = f"{_automatic_outcome(tx, stage)} {blocker.next_step}"
    return msgspec.structs.replace(blocker, next_step=next_step)


def find_changed(tx: Connection, at_ms: int) -> list[str]:
    """One batch of the policies that have evidence, have changed, and are not already due."""
    live_releases = select(releases).where(
        releases.c.endpoint_id == policies.c.enrolled_endpoint_id,
        releases.c.state.in_((*IN_FLIGHT, "active", "superseded")),
    )
    # Only a release has a use for single requests. Review waits for a whole window.
    has_traffic = (
        (marks.c.members != stores.c.members)
        & (marks.c.quiet_until_ms <= at_ms)
        & (live_releases.exists() | (marks.c.windows != _windows()))
    )
    # A person's `skill publish` or `skill rollback` can end a release that waits for nothing.
    wait_may_be_over = (marks.c.stage.is_not(None) | live_releases.exists()) & (
        (marks.c.organization_revision != organizations.c.revision)
        | (marks.c.unresolved != _unresolved())
    )
    # A new policy's job would find nothing to do, and thousands can get their first call at once.
    has_references = select(evidence).where(evidence.c.store_id == stores.c.id, IS_REFERENCE)
    has_first_work = marks.c.revision.is_(None) & (
        (_windows() > 0) | live_releases.exists() | has_references.exists()
    )
    is_revised = func.coalesce(marks.c.revision, 1) != policies.c.revision
    changed = has_first_work | is_revised | has_traffic | wait_may_be_over
    already_due = select(jobs).filter_by(kind=POLICY_JOB, subject_id=policies.c.id)
    already_due = already_due.where(jobs.c.lease_id.is_not(None) | (jobs.c.due_at_ms <= at_ms))
    query = _from_policies(select(policies.c.id)).outerjoin(
        marks, marks.c.policy_id == policies.c.id
    )
    return list(
        tx.scalars(query.where(stores.c.members > 0, changed, ~already_due.exists()).limit(_BATCH))
    )


def wake_policies(tx: Connection, policy_ids: Sequence[str], at_ms: int) -> None:
    # In one order everywhere, so that two workers cannot deadlock.
    for policy_id in sorted(policy_ids):
        wake(tx, POLICY_JOB, policy_id, at_ms)


def _automatic_outcome(tx: Connection, stage: Stage) -> str:
    """What becomes of an uncertain call if no person reconciles it."""
    if hours := tx.scalar(select(standing_rule.c.after_hours)):
        rule = f"The operator's standing rule reconciles it once it is {hours} h old."
    else:
        rule = "No standing rule (`ledger rule`) is set, so only a person can reconcile it."
    return rule + _WITHOUT_THE_CALL.get(stage, "")


def _from_policies(query: Select[*tuple[Any, ...]]) -> Select[*tuple[Any, ...]]:
    return (
        query.select_from(policies)
        .outerjoin(stores, stores.c.endpoint_id == policies.c.enrolled_endpoint_id)
        .join(organizations, organizations.c.id == policies.c.organization_id)
    )


def _windows() -> ColumnElement[int]:
    newest = select(func.max(windows.c.number)).filter_by(policy_id=policies.c.id)
    return func.coalesce(newest.scalar_subquery(), 0)


def _unresolved() -> ColumnElement[int]:
    counted = select(func.count()).select_from(unresolved)
    ours = counted.filter_by(organization_id=policies.c.organization_id, key_id=policies.c.id)
    return ours.scalar_subquery()
