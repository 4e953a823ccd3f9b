"""Experiences: captured requests. Their events are the capture and each reconciliation since."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

import msgspec
from sqlalchemy import select

from learning.evidence.members import Facts, Member, Source, decode_facts, describe
from learning.evidence.sheets import Extent, read_bytes
from learning.evidence.stores import RANGE_BITS, Store, read_store
from learning.evidence.tables import evidence, stores
from learning.history.pages import Key, Unverified, digest_of, require, unverified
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
    descending,
    title_of,
)
from learning.skills.events import GATEWAY_ACTOR
from ledger.accounts.vault import TAG_BYTES
from ledger.runs.entries import LEDGER_ACTOR
from ledger.runs.ids import issued_at_ms
from ledger.runs.run import RunStatus, decode_run
from ledger.runs.tables import entries, runs
from wire.capture import hash_bytes
from wire.routes import GENERATIONS

Outcome = Literal["unknown", "succeeded", "failed", "cancelled"]

_OUTCOMES: dict[RunStatus, Outcome] = {
    "completed": "succeeded",
    "failed": "failed",
    "cancelled": "cancelled",
    "interrupted": "unknown",
}


class CaptureFacts(HistoryStruct, frozen=True):
    experience_id: str
    source: Source
    model: str
    skill_hash: str | None
    policy_id: str
    policy_version: int
    consent_id: str


class ExperienceRecord(HistoryStruct, frozen=True):
    """Costs are in micro-USD. A reported one may be unknown; an observed one is a lower bound."""

    receipt: CaptureFacts
    revision: int
    outcome: Outcome
    last_event_id: str
    reported_cost_units: int | None
    reported_latency_ms: int | None
    observed_cost_units: int | None
    observed_latency_ms: int | None


class Experience(ExperienceRecord, frozen=True):
    """`member` gives its lane today, and says whether its content is still kept."""

    member: Member


class EvidenceReference(HistoryStruct, frozen=True):
    reference: str
    sha256: str


class ExperienceCommand(HistoryStruct, frozen=True):
    event_id: str
    expected_revision: int
    context_digest: str
    outcome: Outcome
    evidence: EvidenceReference
    cost_units: int | None
    latency_ms: int | None


class ExperienceEvent(HistoryStruct, frozen=True, kw_only=True):
    schema_version: Literal[1] = 1
    command: ExperienceCommand
    actor: RecordedActor | None
    record: ExperienceRecord
    recorded_at_millis: int
    event_digest: str


class ExperienceDetails(Details, frozen=True, tag="experience"):
    record: Experience


class ExperienceEventDetails(Details, frozen=True, tag="experience_event"):
    record: ExperienceEvent


class _Report(msgspec.Struct, frozen=True):
    """What one stored row, the capture or a reconciliation, said of the request's cost."""

    row: AnyRow
    reference: str
    actor: RecordedActor | None
    cost_microusd: int | None
    lower_bound_microusd: int | None
    at_ms: int


def walk(company: Company, search: Search) -> Iterator[Unverified[Resource | None]]:
    """Endpoint by endpoint, the newest first. Each has a range of positions to itself."""
    tx, position = company.tx, evidence.c.position
    owned = select(stores.c.endpoint_id).filter_by(organization_id=company.id)
    owned = owned.where(stores.c.members > 0)
    query = select(evidence)
    if search.id:
        owned = owned.where(stores.c.id.in_(select(evidence.c.store_id).filter_by(id=search.id)))
        query = query.filter_by(id=search.id)
    if search.project_id:
        owned = owned.filter_by(endpoint_id=search.project_id)
    if search.after:
        owned = owned.where(stores.c.id <= search.after.number >> RANGE_BITS)
    for endpoint_id in tx.scalars(owned.order_by(stores.c.id.desc())).all():
        store = read_store(tx, company.id, endpoint_id)
        # One upper bound only: given two, SQLite may seek to the wrong one and scan from there.
        end = min(store.next_position, search.after.number) if search.after else store.next_position
        within = query.where(position >= store.first_position)
        for rows in descending(tx, within, Key(end), position):
            records = _run_records(company, rows)
            for row in rows:
                interpret = partial(_interpret, company, store, row, records.get(row.id))
                yield unverified(Key(row.position), row, interpret)


def _run_records(company: Company, rows: Sequence[AnyRow]) -> dict[str, bytes]:
    query = select(runs.c.id, runs.c.record).where(runs.c.id.in_([row.id for row in rows]))
    return {row.id: row.record for row in company.tx.execute(query)}


def _interpret(
    company: Company, store: Store, row: AnyRow, record: bytes | None
) -> Resource | None:
    """A sidecar event shares the store, but is kept under no policy and is no part of learning."""
    facts = decode_facts(row.facts)
    return (
        None if facts.source == "sidecar" else _CapturedRequest(company, store, row, facts, record)
    )


class _CapturedRequest(Resource):
    def __init__(
        self, company: Company, store: Store, row: AnyRow, facts: Facts, record: bytes | None
    ) -> None:
        self._company, self._store, self._row, self._facts = company, store, row, facts
        # Only a gateway's call has a run, and only until the ledger folds it into its day.
        self._run = run = decode_run(record) if record else None
        self._subject = f"Request {row.id}"
        require(row.store_id == store.id, self._subject, "it lies among another endpoint's")
        if run:
            agrees = (run.endpoint_id, run.model) == (store.endpoint_id, facts.model)
            # An interaction that goes on at Google can complete after its call has ended.
            agrees &= run.status == facts.status or run.operation not in GENERATIONS
            require(agrees, self._subject, "the ledger has another account of its run")
        # An application reports its own `completed_at_ms`. The id has the time when we stored it.
        stored_at_ms = None if facts.source == "gateway" else issued_at_ms(row.id, company.id)
        policy = company.policy(facts.terms.policy_id, store.endpoint_id)
        self.entry = CatalogEntry(
            company.selection("experience", row.id, policy, f"{facts.conversation:016x}"),
            title_of(f"{facts.model} call {facts.logical_id or row.id}"),
            _OUTCOMES[facts.status],
            None,
            stored_at_ms or facts.completed_at_ms,
        )

    def details(self) -> ExperienceDetails:
        reports = self._reports()
        latest = msgspec.structs.asdict(self._record(len(reports), reports[-1]))
        (member,) = describe(self._company.tx, self._store, [self._row], self._company.now_ms)
        return ExperienceDetails(Experience(**latest, member=member))

    def evidence(self, kind: EvidenceKind, after: int) -> Iterator[Unverified[Evidence | None]]:
        for number, report in enumerate(self._reports()[after:], after + 1):
            yield unverified(Key(number), report.row, partial(self._event, number, report))

    def _reports(self) -> list[_Report]:
        facts, run, row = self._facts, self._run, self._row
        if not facts.erased:
            tail = Extent(facts.start + facts.size - TAG_BYTES, TAG_BYTES, facts.host_id)
            kept = read_bytes(self._company.tx, self._store, tail)
            require(kept == facts.tag, self._subject, "its hash is not that of its content")
        reference = f"{facts.source}:{facts.logical_id or row.id}"
        at_ms = self.entry.recorded_at_millis
        if run is None:
            return [_Report(row, reference, None, None, None, at_ms)]
        total = lower_bound = run.settled_microusd
        actor = RecordedActor(GATEWAY_ACTOR, run.key_id)
        reports = [_Report(row, reference, actor, run.cost_microusd, lower_bound, at_ms)]
        later = select(entries).filter_by(subject_id=run.id).order_by(entries.c.id)
        for entry in self._company.tx.execute(later):
            total += entry.settled_microusd
            lower_bound = max(lower_bound, total)
            # The ledger's own entries hold money or free it. Only a person's entry states a cost.
            if entry.actor != LEDGER_ACTOR:
                reference, actor = f"reconciliation:{entry.id}", RecordedActor(entry.actor, None)
                reports.append(_Report(entry, reference, actor, total, lower_bound, entry.at_ms))
        return reports

    def _record(self, revision: int, report: _Report) -> ExperienceRecord:
        facts, terms = self._facts, self._facts.terms
        latency_ms = self._run.duration_ms if self._run else None
        return ExperienceRecord(
            CaptureFacts(
                experience_id=self._row.id,
                source=facts.source,
                model=facts.model,
                skill_hash=facts.skill_hash,
                policy_id=terms.policy_id,
                policy_version=terms.policy_version,
                consent_id=terms.consent_id,
            ),
            revision,
            _OUTCOMES[facts.status],
            f"event-{revision}",
            reported_cost_units=report.cost_microusd,
            reported_latency_ms=latency_ms,
            observed_cost_units=report.lower_bound_microusd,
            observed_latency_ms=latency_ms,
        )

    def _event(self, revision: int, report: _Report) -> Evidence:
        record = self._record(revision, report)
        source_hash = hash_bytes(self._facts.tag).removeprefix("sha256:")
        command = ExperienceCommand(
            event_id=record.last_event_id,
            expected_revision=revision - 1,
            context_digest=digest_of(record.receipt),
            outcome=record.outcome,
            evidence=EvidenceReference(report.reference, source_hash),
            cost_units=record.reported_cost_units,
            latency_ms=record.reported_latency_ms,
        )
        event = ExperienceEvent(
            command=command,
            actor=report.actor,
            record=record,
            recorded_at_millis=report.at_ms,
            event_digest=digest_of([command, report.actor, record, report.at_ms]),
        )
        return Evidence(
            id=command.event_id,
            title=title_of(report.reference),
            status=record.outcome,
            revision=revision,
            recorded_at_millis=report.at_ms,
            details=ExperienceEventDetails(event),
        )
