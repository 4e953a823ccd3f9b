"""Tool developments: graders on their way through calibration. One that passes is an artifact."""

import functools
from collections.abc import Iterator
from typing import Literal

import msgspec
from msgspec.structs import replace
from sqlalchemy import select

from learning.calibration.revisions import GraderEvent, GraderRevision, RevisionState, events_of
from learning.calibration.tables import revisions
from learning.history.pages import Unverified, require
from learning.history.selections import EvidenceKind, HistoryStruct
from learning.history.walks import (
    AnyRow,
    CatalogEntry,
    Company,
    Details,
    Evidence,
    RecordedActor,
    Resource,
    Search,
    ascending,
    title_of,
)
from learning.policies.policy import Policy
from learning.release.records import Entry
from learning.skills.events import GATEWAY_ACTOR

DevelopmentState = Literal[
    "requested", "pending_or_unknown", "cancellation_requested", "succeeded", "failed", "cancelled"
]

_STATES: dict[RevisionState, DevelopmentState] = {
    "proposed": "requested",
    "calibrating": "pending_or_unknown",
    "accepted": "succeeded",
    "rejected": "failed",
    "cancelled": "cancelled",
}


class DevelopmentRequest(HistoryStruct, frozen=True):
    development_id: str
    objective: str
    grader_hash: str
    calibration_set_id: str


class DevelopmentRecord(HistoryStruct, frozen=True, kw_only=True):
    """Costs are in micro-USD. The observed one is a lower bound. No latency is recorded."""

    receipt: DevelopmentRequest
    revision: int
    state: DevelopmentState
    reason: str
    last_event_id: str
    artifact_id: str | None
    artifact_digest: str | None
    cost_units: int | None
    latency_ms: None = None
    observed_cost_units: int
    observed_latency_ms: None = None


class DevelopmentAction(HistoryStruct, frozen=True):
    type: Literal["report"]


class DevelopmentCommand(HistoryStruct, frozen=True):
    event_id: str
    expected_revision: int
    action: DevelopmentAction


class DevelopmentEvent(HistoryStruct, frozen=True, kw_only=True):
    """`original` is the stored record, with the grader's scorecard once it has one."""

    schema_version: Literal[1] = 1
    command: DevelopmentCommand
    actor: RecordedActor
    record: DevelopmentRecord
    recorded_at_millis: int
    original: Entry[GraderEvent]


class DevelopmentDetails(Details, frozen=True, tag="tool_development"):
    record: DevelopmentRecord


class ArtifactDetails(Details, frozen=True, tag="tool_artifact"):
    record: GraderRevision


class DevelopmentEventDetails(Details, frozen=True, tag="tool_development_event"):
    record: DevelopmentEvent


def walk(company: Company, search: Search) -> Iterator[Unverified[Resource]]:
    return company.newest(revisions, search, _Development)


def walk_artifacts(company: Company, search: Search) -> Iterator[Unverified[Resource]]:
    accepted = select(revisions).filter_by(state="accepted").subquery()
    return company.newest(accepted, search, _Artifact)


class _Development(Resource):
    def __init__(self, company: Company, row: AnyRow) -> None:
        self._revision = revision = msgspec.convert(row, GraderRevision, from_attributes=True)
        self._events = events_of(company.tx, company.keys, revision)
        self._check = functools.partial(require, subject=f"Grader revision {revision.id}")
        # Two are asked for, so that an event past the row's count is noticed.
        grader, latest = revision.grader, self._events.read(revision.event_count - 1, 2)
        self._check(
            grader is None or grader.hash == revision.grader_hash,
            fault="its grader is not the one that was proposed",
        )
        self._check(
            [each.record.state for each in latest] == [revision.state],
            fault="its state is not that of its last event",
        )
        whose = "suggested by review" if revision.checkpoint_id else "in force"
        self._objective = f"Grader revision {revision.number}: calibrate the grader {whose}"
        self._latest = self._record(latest[0])
        policy = company.policy(revision.policy_id, revision.endpoint_id)
        # It is `cancelled` only once the worker has stopped, and has said so in an event.
        if revision.state == "calibrating" and not _is_still_wanted(revision, policy):
            reason = "The policy's calibration set or grader model has been changed."
            self._latest = replace(self._latest, state="cancellation_requested", reason=reason)
        self.entry = CatalogEntry(
            company.selection("tool_development", revision.id, policy),
            self._objective,
            self._latest.state,
            revision.event_count,
            revision.created_at_ms,
        )

    def details(self) -> Details:
        return DevelopmentDetails(self._latest)

    def evidence(self, kind: EvidenceKind, after: int) -> Iterator[Unverified[Evidence | None]]:
        return ascending(self._events, after, self._event)

    def _record(self, entry: Entry[GraderEvent]) -> DevelopmentRecord:
        revision, event = self._revision, entry.record
        self._check(
            (event.grader_hash, event.set_id) == (revision.grader_hash, revision.set_id),
            fault=f"event {entry.number} is of another grader or reference set",
        )
        has_passed = event.state == "accepted"
        self._check(
            event.scorecard or not has_passed,
            fault=f"event {entry.number} accepts a grader that has no scorecard",
        )
        return DevelopmentRecord(
            receipt=DevelopmentRequest(
                revision.id, self._objective, event.grader_hash, event.set_id
            ),
            revision=entry.number,
            state=_STATES[event.state],
            reason=event.reason,
            last_event_id=f"event-{entry.number}",
            artifact_id=revision.id if has_passed else None,
            artifact_digest=event.grader_hash.removeprefix("sha256:") if has_passed else None,
            cost_units=event.cost_microusd,
            observed_cost_units=event.observed_cost_microusd,
        )

    def _event(self, entry: Entry[GraderEvent]) -> Evidence:
        record, at_ms = self._record(entry), entry.record.at_ms
        event = DevelopmentEvent(
            command=DevelopmentCommand(
                record.last_event_id, entry.number - 1, DevelopmentAction("report")
            ),
            actor=RecordedActor(GATEWAY_ACTOR, self._revision.policy_id),
            record=record,
            recorded_at_millis=at_ms,
            original=entry,
        )
        return Evidence(
            id=record.last_event_id,
            title=title_of(record.reason),
            status=record.state,
            revision=entry.number,
            recorded_at_millis=at_ms,
            details=DevelopmentEventDetails(event),
        )


class _Artifact(_Development):
    def __init__(self, company: Company, row: AnyRow) -> None:
        super().__init__(company, row)
        revision = self._revision
        model = revision.grader.model if revision.grader else "Grader"
        self.entry = CatalogEntry(
            replace(self.entry.resource, kind="tool_artifact"),
            title_of(f"{model}, as calibrated in grader revision {revision.number}"),
            "registered",
            None,
            revision.changed_at_ms,
        )

    def details(self) -> Details:
        return ArtifactDetails(self._revision)


def _is_still_wanted(revision: GraderRevision, policy: Policy) -> bool:
    config, model = policy.config, revision.grader and revision.grader.model
    return (config.calibration_set_id, config.grader_model) == (revision.set_id, model)
