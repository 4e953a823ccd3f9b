"""An event's job: have it graded within its ceiling, and then store the result and the charge."""

from collections.abc import Mapping

import msgspec
from sqlalchemy import Connection, select

from learning.calls import steps
from learning.calls.blockers import Problem
from learning.calls.limits import Limit, Payer
from learning.calls.model import Answer, Ask, ModelCall, UncertainCallError
from learning.calls.tables import steps as paid_steps
from learning.calls.work import Workshop
from learning.evaluations.sidecar.ceiling import over_ceiling
from learning.evaluations.sidecar.charging import CALLS_KEY, adjust, read_bill
from learning.evaluations.sidecar.records import (
    Commission,
    Outcome,
    Ruling,
    StoredEvent,
    load_event,
    save_outcome,
)
from learning.evaluations.spending import BINDING_WAITS, require_spending_granted
from learning.evidence.members import MissingEvidenceError, open_evidence
from learning.evidence.notes import Note, write_notes
from learning.judges.cases import case_of, output_of
from learning.judges.grading import Mark, grade
from ledger.clock import DAY_MS
from ledger.errors import LedgerError
from ledger.money import MICROUSD_PER_CREDIT, credits_of

# How long a judge that is busy, or a grant that is missing, is waited for.
PATIENCE_MS = DAY_MS
_RECONCILIATION_POLL_MS = 5 * 60_000


class _UnscoredError(LedgerError):
    """The event ends without a score."""


async def score_event(workshop: Workshop, event_id: str) -> int | None:
    """It lives on after the result while a run's cost is unknown, to waive that too."""
    database = workshop.database
    event = await database.read(load_event, event_id)
    commission, outcome = event.commission, event.outcome
    assert commission is not None
    if outcome is None:
        marks, failure = await _attempt(workshop, event, commission)
        outcome = await database.write(_finish, workshop, event, commission, marks, failure)
    elif outcome.open_run_ids:
        outcome = await database.write(_waive, event, commission, outcome, workshop.now_ms())
    return workshop.now_ms() + _RECONCILIATION_POLL_MS if outcome.open_run_ids else None


async def _attempt(
    workshop: Workshop, event: StoredEvent, commission: Commission
) -> tuple[Mapping[str, Mark], Problem | None]:
    try:
        return await _grade(workshop, event, commission), None
    except (_UnscoredError, MissingEvidenceError) as error:
        return {}, Problem(error.code, str(error))
    except UncertainCallError:
        message = "The judge's answer was lost. Google may have charged, so it is not asked again."
        return {}, Problem("scoring_interrupted", message)
    except BINDING_WAITS as wait:
        if workshop.now_ms() < event.received_at_ms + PATIENCE_MS:
            raise
        return {}, Problem("judge_unavailable", f"It waited for a day. {wait.message}")


async def _grade(workshop: Workshop, event: StoredEvent, commission: Commission) -> dict[str, Mark]:
    place = event.organization_id, event.endpoint_id, event.id
    exchange = await workshop.database.read(open_evidence, workshop.keys, *place, workshop.now_ms())
    case = case_of(event.id, exchange)
    if output_of(case) is None:
        raise _UnscoredError("The response has no whole answer to score.", code="no_output")
    judge = commission.rubric.judge_on(commission.binding_id)
    graded = await grade(_asker(workshop, event, commission), "grade", judge, case)
    if graded.limitation:
        message = f"The judge gave no usable result: {graded.limitation}."
        raise _UnscoredError(message, code=f"judge_{graded.limitation}")
    if all(mark.score is None for mark in graded.marks.values()):
        message = "The judge could score no dimension from this evidence."
        raise _UnscoredError(message, code="insufficient_evidence")
    return graded.marks


def _asker(workshop: Workshop, event: StoredEvent, commission: Commission) -> Ask:
    """A managed score that passes the ceiling is waived, so it need only be likely to fit.

    Nothing can waive what Google bills a BYOK organization, so there the worst case must fit.
    """
    owner_id, spent_microusd = event.organization_id, 0

    def limits(tx: Connection, at_ms: int) -> list[Limit]:
        # A lost call is never asked again, even if it has been reconciled since.
        lost = select(paid_steps.c.uncertain_run_id).filter_by(job_id=event.id)
        if run_id := next(filter(None, tx.scalars(lost).all()), None):
            raise UncertainCallError(run_id, at_ms)
        require_spending_granted(tx, owner_id, at_ms)
        return []

    paid = workshop.calls.asker(Payer(owner_id, event.endpoint_id, CALLS_KEY, limits), event.id)

    async def ask(step: str, call: ModelCall) -> Answer:
        nonlocal spent_microusd
        # Intake has weighed the first try, and a second costs about as much.
        next_microusd = spent_microusd
        if commission.funding == "byok":
            next_microusd = await workshop.calls.worst_case_microusd(owner_id, call)
        if over := over_ceiling(commission, "could cost", spent_microusd + next_microusd):
            raise _UnscoredError(over.message, code=over.code)
        answer = await paid(step, call)
        spent_microusd += answer.cost_microusd
        return answer

    return ask


def _finish(
    tx: Connection,
    workshop: Workshop,
    event: StoredEvent,
    commission: Commission,
    marks: Mapping[str, Mark],
    failure: Problem | None,
) -> Outcome:
    at_ms = workshop.now_ms()
    run_ids = sorted(tx.scalars(select(paid_steps.c.run_id).filter_by(job_id=event.id)))
    bill = read_bill(tx, run_ids)
    credits = max(1, credits_of(bill.cost_microusd))
    if not failure and (failure := over_ceiling(commission, "cost", bill.cost_microusd)):
        marks = {}
    charged_credits = 0 if failure or commission.funding == "byok" else credits
    adjust(tx, event, commission, charged_credits * MICROUSD_PER_CREDIT, bill, at_ms)
    reasons = msgspec.json.encode({name: mark.reason for name, mark in marks.items()})
    notes = [Note([event.id], reasons)] if marks else []
    note_ids = write_notes(tx, workshop.keys, event.organization_id, notes, at_ms)
    outcome = Outcome(
        finished_at_ms=at_ms,
        failure=failure,
        rulings=tuple(Ruling(name, mark.verdict, mark.severe) for name, mark in marks.items()),
        note_id=next(iter(note_ids), None),
        run_ids=tuple(run_ids),
        usage=bill.usage,
        cost_microusd=bill.cost_microusd,
        charged_credits=charged_credits,
        open_run_ids=bill.open_run_ids,
    )
    save_outcome(tx, event.id, outcome)
    steps.forget(tx, event.id)
    return outcome


def _waive(
    tx: Connection, event: StoredEvent, commission: Commission, outcome: Outcome, at_ms: int
) -> Outcome:
    bill = read_bill(tx, outcome.open_run_ids)
    adjust(tx, event, commission, 0, bill, at_ms)
    cost_microusd = outcome.cost_microusd + bill.cost_microusd
    outcome = msgspec.structs.replace(
        outcome, cost_microusd=cost_microusd, open_run_ids=bill.open_run_ids
    )
    save_outcome(tx, event.id, outcome)
    return outcome
