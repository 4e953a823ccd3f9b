"""`semanticMaxCredits`: whether an event's score can be expected to cost no more than that."""

from sqlalchemy import Connection

from learning.calls.blockers import Problem
from learning.evaluations.judging import rubric_in_force
from learning.evaluations.sidecar.examining import Capture
from learning.evaluations.sidecar.records import Commission, Outcome
from learning.policies.tariffs import tariff_of
from ledger.accounts.actors import Actor
from ledger.accounts.endpoints import Endpoint
from ledger.money import credits_of
from ledger.prices.cost import estimated_usage
from wire.usage import Demand

# A mark with a short reason. Thinking is left out, so that little is refused that would fit.
_MARK_BYTES = 256


def commission_score(
    tx: Connection, actor: Actor, endpoint: Endpoint, capture: Capture, credits: int, at_ms: int
) -> tuple[Commission, Outcome | None]:
    """The terms of the score, and a failure if its estimate is already over the ceiling."""
    owner_id, binding_id = endpoint.organization_id, endpoint.binding_id
    rubric = rubric_in_force(tx, owner_id)
    tariff = tariff_of(tx, actor, owner_id, binding_id, rubric.grader.model, at_ms)
    commission = Commission(rubric, binding_id, tariff.funding, credits)
    judge = rubric.judge_on(binding_id)
    text_bytes = len(judge.instruction("grader")) + sum(each.size_bytes for each in capture.texts)
    usage = estimated_usage(
        Demand(text_bytes, inline_images=len(capture.images)),
        answer_bytes=_MARK_BYTES * len(judge.dimension_ids),
    )
    failure = over_ceiling(commission, "would cost about", tariff.cost_microusd(usage))
    return commission, Outcome(finished_at_ms=at_ms, failure=failure) if failure else None


def over_ceiling(commission: Commission, verb: str, microusd: int) -> Problem | None:
    credits, ceiling = credits_of(microusd), commission.ceiling_credits
    message = f"Scoring {verb} {credits} credits, and `semanticMaxCredits` is {ceiling}."
    return Problem("ceiling_exceeded", message) if credits > ceiling else None
