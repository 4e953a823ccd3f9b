"""An event as it is stored."""

from typing import Literal

import msgspec
from sqlalchemy import Connection, delete, select, update

from learning.calls.blockers import Problem
from learning.calls.tables import jobs
from learning.evaluations.judging import JudgeUsage, Rubric
from learning.evaluations.sidecar.examining import Capture
from learning.evaluations.sidecar.tables import events
from learning.judges.grading import Verdict
from learning.policies.consents import MAX_RETENTION_DAYS
from ledger.accounts.bindings import Funding
from ledger.clock import DAY_MS
from ledger.database.rows import View, fetch_all
from ledger.runs.ids import lowest_id_at

SCORING_JOB = "sidecar"
# An event outlasts its content, whatever the consent.
KEPT_MS = (MAX_RETENTION_DAYS + 1) * DAY_MS
_EXPIRY_BATCH = 500

EventStatus = Literal["pending", "completed", "failed"]


class Commission(View, frozen=True):
    """The terms on which an event is to be scored."""

    rubric: Rubric
    binding_id: str
    funding: Funding
    ceiling_credits: int


class Ruling(View, frozen=True):
    """A mark without its reason."""

    dimension: str
    verdict: Verdict
    severe: bool


class Outcome(View, frozen=True, kw_only=True):
    finished_at_ms: int
    failure: Problem | None
    rulings: tuple[Ruling, ...] = ()
    # Of the reasons, by dimension.
    note_id: str | None = None
    run_ids: tuple[str, ...] = ()
    usage: JudgeUsage = JudgeUsage()
    cost_microusd: int = 0
    charged_credits: int = 0
    # Those of the runs whose cost is not known yet.
    open_run_ids: tuple[str, ...] = ()


class StoredEvent(msgspec.Struct, frozen=True):
    id: str
    organization_id: str
    provider_request_id: str
    endpoint_id: str
    agent_id: str | None
    status: EventStatus
    received_at_ms: int
    capture: Capture
    commission: Commission | None
    outcome: Outcome | None


def load_event(tx: Connection, event_id: str) -> StoredEvent:
    return fetch_all(tx, select(events).filter_by(id=event_id), StoredEvent)[0]


def save_outcome(tx: Connection, event_id: str, outcome: Outcome) -> None:
    status = "failed" if outcome.failure else "completed"
    ended = {"status": status, "outcome": msgspec.to_builtins(outcome)}
    tx.execute(update(events).filter_by(id=event_id), ended)


def expire_events(tx: Connection, at_ms: int) -> int:
    """Delete one batch of old events, and say how many. One with a charge still to waive stays."""
    busy = select(jobs).filter_by(kind=SCORING_JOB, subject_id=events.c.id).exists()
    old = select(events.c.id).where(events.c.id < lowest_id_at(at_ms - KEPT_MS), ~busy)
    batch = list(tx.scalars(old.limit(_EXPIRY_BATCH)))
    return tx.execute(delete(events).where(events.c.id.in_(batch))).rowcount
