"""Reading events. What code checked and what a judge found are shown apart."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from sqlalchemy import Connection, select

from learning.calls.blockers import Problem, read_blockers
from learning.evaluations.judging import JudgeReceipt, JudgeUsage, SemanticVerdict
from learning.evaluations.sidecar.event import CONTRACT, Contract
from learning.evaluations.sidecar.examining import Capture
from learning.evaluations.sidecar.records import (
    SCORING_JOB,
    Commission,
    EventStatus,
    Outcome,
    Ruling,
    StoredEvent,
)
from learning.evaluations.sidecar.tables import events
from learning.evidence.members import Limitation, Member
from learning.evidence.places import locate_members
from learning.judges.grading import Mark
from learning.review.notes import NoteReader
from ledger.accounts.actors import Actor
from ledger.accounts.bindings import Funding
from ledger.accounts.organizations import get_organization
from ledger.accounts.vault import MasterKeys
from ledger.database.rows import View, fetch_all
from ledger.errors import NotFoundError
from ledger.money import MICROUSD_PER_CREDIT
from ledger.paging import MAX_SHORT_PAGE_SIZE, ForeignCursorError, check_page_size
from ledger.runs.ids import is_run_id


class DimensionScore(Ruling, frozen=True):
    # 0, 0.5 or 1, or null where the judge could not tell.
    score: float | None
    # Null once the content is gone.
    reason: str | None


class SemanticResult(View, frozen=True):
    status: EventStatus | Literal["not_requested"]
    # The worst of the dimensions that were scored.
    verdict: SemanticVerdict
    dimensions: list[DimensionScore]
    judge: JudgeReceipt | None
    usage: JudgeUsage | None


class SidecarBilling(View, frozen=True):
    ceiling_credits: int | None = None
    funding: Funding | None = None
    charged_credits: int = 0
    charged_microusd: int = 0
    # What the judge's calls cost, whoever bears that. Null while one's cost is unknown.
    cost_microusd: int | None = 0
    run_ids: tuple[str, ...] = ()


class SidecarReceipt(Capture, frozen=True, kw_only=True):
    ok: Literal[True]
    schema: Contract
    event_id: str
    status: EventStatus
    organization_id: str
    endpoint_id: str
    agent_id: str | None
    provider_request_id: str
    received_at_ms: int
    finished_at_ms: int | None
    data_role: Literal["source"]
    content: Literal["not_kept", "kept"] | Limitation
    evidence_policy_id: str | None
    evidence_revision: str | None
    semantic: SemanticResult
    billing: SidecarBilling
    blocker: Problem | None
    failure: Problem | None


class SidecarReceiptPage(View, frozen=True):
    items: list[SidecarReceipt]
    next_cursor: str | None


def read_event(
    tx: Connection, actor: Actor, keys: MasterKeys, organization_id: str, event_id: str, at_ms: int
) -> SidecarReceipt:
    """The token that sends events can follow them."""
    actor.require_scope(
        organization_id, "evals:run" if "evals:run" in actor.scopes else "evals:read"
    )
    query = select(events).filter_by(id=event_id, organization_id=organization_id)
    if found := fetch_all(tx, query, StoredEvent):
        return receipts_of(tx, keys, found, at_ms)[0]
    raise NotFoundError("There is no such event.")


def list_events(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    organization_id: str,
    limit: int,
    cursor: str | None,
    at_ms: int,
) -> SidecarReceiptPage:
    """Newest first."""
    actor.require_scope(organization_id, "evals:read")
    get_organization(tx, actor, organization_id)
    check_page_size(limit, MAX_SHORT_PAGE_SIZE)
    query = select(events).filter_by(organization_id=organization_id)
    if cursor is not None:
        if not is_run_id(cursor):
            raise ForeignCursorError
        query = query.where(events.c.id < cursor)
    found = fetch_all(tx, query.order_by(events.c.id.desc()).limit(limit + 1), StoredEvent)
    page = receipts_of(tx, keys, found[:limit], at_ms) if found else []
    return SidecarReceiptPage(page, page[-1].event_id if found[limit:] else None)


def receipts_of(
    tx: Connection, keys: MasterKeys | None, found: Sequence[StoredEvent], at_ms: int
) -> list[SidecarReceipt]:
    """Of one organization's events. Without `keys` they have no reasons."""
    owner_id = found[0].organization_id
    kept = [each.id for each in found if each.capture.content_policy != "metadata_only"]
    places = locate_members(tx, owner_id, kept, at_ms) if kept else {}
    note_ids = (each.outcome.note_id for each in found if each.outcome)
    notes = NoteReader(tx, keys, owner_id, at_ms).read(note_ids, dict[str, str]) if keys else {}
    pending = [each.id for each in found if each.status == "pending"]
    blockers = read_blockers(tx, SCORING_JOB, pending) if pending else {}
    receipts = []
    for event in found:
        note = notes.get(event.outcome.note_id or "") if event.outcome else None
        member = places[event.id].member if event.id in places else None
        reasons = note if isinstance(note, dict) else {}
        receipts.append(_receipt(event, member, reasons, blockers.get(event.id)))
    return receipts


def _receipt(
    event: StoredEvent, member: Member | None, reasons: dict[str, str], blocker: Problem | None
) -> SidecarReceipt:
    outcome = event.outcome
    finished_at_ms = outcome.finished_at_ms if outcome else event.received_at_ms
    return SidecarReceipt(
        **msgspec.structs.asdict(event.capture),
        ok=True,
        schema=CONTRACT,
        event_id=event.id,
        status=event.status,
        organization_id=event.organization_id,
        endpoint_id=event.endpoint_id,
        agent_id=event.agent_id,
        provider_request_id=event.provider_request_id,
        received_at_ms=event.received_at_ms,
        finished_at_ms=None if event.status == "pending" else finished_at_ms,
        data_role="source",
        content=(member.limitation or "kept") if member else "not_kept",
        evidence_policy_id=member.consent_id if member else None,
        evidence_revision=member.source_hash if member else None,
        semantic=_semantic(event, reasons),
        billing=_billing(event.commission, outcome),
        blocker=blocker,
        failure=outcome.failure if outcome else None,
    )


def _semantic(event: StoredEvent, reasons: dict[str, str]) -> SemanticResult:
    if event.commission is None:
        return SemanticResult("not_requested", "insufficient_evidence", [], None, None)
    rulings = event.outcome.rulings if event.outcome else ()
    given = {each.verdict for each in rulings}
    worst_first: tuple[SemanticVerdict, ...] = ("fail", "partial", "pass")
    return SemanticResult(
        status=event.status,
        verdict=next((each for each in worst_first if each in given), "insufficient_evidence"),
        dimensions=[_score(each, reasons.get(each.dimension)) for each in rulings],
        judge=event.commission.rubric.receipt(),
        usage=event.outcome.usage if event.outcome else None,
    )


def _score(ruling: Ruling, reason: str | None) -> DimensionScore:
    score = Mark("", ruling.verdict, ruling.severe).score
    number = None if score is None else float(score)
    return DimensionScore(ruling.dimension, ruling.verdict, ruling.severe, number, reason)


def _billing(commission: Commission | None, outcome: Outcome | None) -> SidecarBilling:
    if commission is None:
        return SidecarBilling()
    if outcome is None:
        return SidecarBilling(commission.ceiling_credits, commission.funding, cost_microusd=None)
    return SidecarBilling(
        ceiling_credits=commission.ceiling_credits,
        funding=commission.funding,
        charged_credits=outcome.charged_credits,
        charged_microusd=outcome.charged_credits * MICROUSD_PER_CREDIT,
        cost_microusd=None if outcome.open_run_ids else outcome.cost_microusd,
        run_ids=outcome.run_ids,
    )
