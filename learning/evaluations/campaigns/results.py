"""Reading a campaign's sessions, trajectories and traces."""

from itertools import groupby
from typing import Any, Literal

import msgspec
from sqlalchemy import Connection, Row, Text, cast, select

from learning.evaluations.campaigns.campaign import DataRole, open_campaign
from learning.evaluations.campaigns.conversation import FailureState, Trace
from learning.evaluations.campaigns.package import MAX_TASKS, Arm
from learning.evaluations.campaigns.scoring import Failure
from learning.evaluations.campaigns.tables import campaigns, sessions, trajectories
from learning.evaluations.campaigns.verdicts import Verdict
from ledger.accounts.actors import Actor
from ledger.accounts.vault import MasterKeys, load_cipher
from ledger.database.rows import View
from ledger.errors import ConflictError, NotFoundError
from ledger.paging import ForeignCursorError, check_page_size, number_in

Progress = Literal["pending", "completed", "cancelled"]

_TRAJECTORIES = select(
    *(trajectories.c[name] for name in ("id", "session_id", "position", "arm", "status")),
    # As text, so that a report decodes only the few fields that it needs of each.
    cast(trajectories.c.verdict, Text).label("verdict"),
    sessions.c.task_id,
    sessions.c.data_role,
).join_from(trajectories, sessions)


class Metadata(View, frozen=True):
    verdict: Verdict | None


class Trajectory(View, frozen=True):
    id: str
    session_id: str
    task_id: str
    arm: Arm
    status: Progress
    metadata: Metadata


class Outcome(View, frozen=True):
    """A trajectory in brief."""

    trajectory_id: str
    arm: Arm
    status: Progress
    passed: bool | None = None
    task_score: float | None = None
    failure_state: FailureState | None = None
    failures: tuple[Failure, ...] = ()


class _Brief(View, frozen=True):
    passed: bool
    task_score: float
    failure_state: FailureState | None
    failures: tuple[Failure, ...]


_decode_brief = msgspec.json.Decoder(_Brief | None).decode
_decode_verdict = msgspec.json.Decoder(Verdict | None).decode


class Session(View, frozen=True):
    """One task, and how each arm did on it."""

    id: str
    task_id: str
    data_role: DataRole
    status: Progress
    outcomes: list[Outcome]


class SessionPage(View, frozen=True):
    items: list[Session]
    next_cursor: str | None


class TrajectoryPage(View, frozen=True):
    items: list[Trajectory]
    next_cursor: str | None


def list_sessions(
    tx: Connection,
    actor: Actor,
    organization_id: str,
    campaign_id: str,
    limit: int,
    cursor: str | None = None,
) -> SessionPage:
    """In the package's order."""
    open_campaign(tx, actor, organization_id, campaign_id, "evals:read")
    check_page_size(limit)
    first = _position(campaign_id, cursor)
    found = load_sessions(tx, campaign_id, first, limit + 1)
    return SessionPage(found[:limit], f"{campaign_id}.{first + limit}" if found[limit:] else None)


def list_trajectories(
    tx: Connection,
    actor: Actor,
    organization_id: str,
    campaign_id: str,
    limit: int,
    cursor: str | None = None,
    passed: bool | None = None,
) -> TrajectoryPage:
    """In the package's order, and within a task in that of the arms."""
    open_campaign(tx, actor, organization_id, campaign_id, "evals:read")
    check_page_size(limit)
    listing = f"{campaign_id}.{passed}".lower()
    query = _TRAJECTORIES.where(
        trajectories.c.campaign_id == campaign_id,
        trajectories.c.position >= _position(listing, cursor),
    )
    if passed is not None:
        query = query.where(trajectories.c.passed == passed)
    rows = tx.execute(query.order_by(trajectories.c.position).limit(limit + 1)).all()
    items = list(map(_trajectory, rows[:limit]))
    return TrajectoryPage(items, f"{listing}.{rows[limit].position}" if rows[limit:] else None)


def read_trajectory(
    tx: Connection, actor: Actor, organization_id: str, campaign_id: str, trajectory_id: str
) -> Trajectory:
    open_campaign(tx, actor, organization_id, campaign_id, "evals:read")
    named = trajectories.c.campaign_id == campaign_id, trajectories.c.id == trajectory_id
    if row := tx.execute(_TRAJECTORIES.where(*named)).first():
        return _trajectory(row)
    raise NotFoundError("There is no such trajectory.")


def read_trace(
    tx: Connection, actor: Actor, organization_id: str, keys: MasterKeys, trajectory_id: str
) -> Trace:
    actor.require_scope(organization_id, "traces:read")
    query = select(trajectories.c.status, trajectories.c.sealed_trace).filter_by(id=trajectory_id)
    row = tx.execute(query.join(campaigns).filter_by(organization_id=organization_id)).first()
    if row is None:
        raise NotFoundError("There is no such trajectory.")
    if row.status != "completed":
        raise ConflictError(f"The trajectory is {row.status}, and has no trace.", code="no_trace")
    if row.sealed_trace is None:
        raise ConflictError("The campaign's content has been erased.", code="content_erased")
    opened = load_cipher(tx, keys, organization_id).open(row.sealed_trace, trajectory_id)
    return msgspec.json.decode(opened, type=Trace)


def load_sessions(
    tx: Connection, campaign_id: str, first: int = 0, count: int = MAX_TASKS
) -> list[Session]:
    query = _TRAJECTORIES.where(
        sessions.c.campaign_id == campaign_id, sessions.c.position.between(first, first + count - 1)
    )
    rows = tx.execute(query.order_by(trajectories.c.position))
    return [_session(list(arms)) for _, arms in groupby(rows, lambda row: row.session_id)]


def _trajectory(row: Row[*tuple[Any, ...]]) -> Trajectory:
    metadata = Metadata(_decode_verdict(row.verdict or "null"))
    return Trajectory(row.id, row.session_id, row.task_id, row.arm, row.status, metadata)


def _session(rows: list[Row[*tuple[Any, ...]]]) -> Session:
    first, outcomes = rows[0], list(map(_outcome, rows))
    status = next((each for each in outcomes if each.status != "completed"), outcomes[0]).status
    return Session(first.session_id, first.task_id, first.data_role, status, outcomes)


def _outcome(row: Row[*tuple[Any, ...]]) -> Outcome:
    if brief := _decode_brief(row.verdict or "null"):
        return Outcome(row.id, row.arm, row.status, *msgspec.structs.astuple(brief))
    return Outcome(row.id, row.arm, row.status)


def _position(listing: str, cursor: str | None) -> int:
    """A cursor is the name of the list that gave it, a dot, and the next row's position."""
    if cursor is None:
        return 0
    given_by, _, position = cursor.rpartition(".")
    if given_by != listing:
        raise ForeignCursorError
    return number_in(position)
