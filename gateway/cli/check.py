"""`learning check`: the three prompts, tried on the user's own key."""

import asyncio
from collections import Counter
from collections.abc import Iterator

import click
import msgspec
from sqlalchemy import Connection

from gateway.cli.session import Report, Session, with_endpoint
from gateway.cli.text import aligned, counted
from gateway.installation import Installation
from learning.calls.paid import PaidCalls
from learning.judges.check.checking import Check, ProposerCard, Scorecard, check_prompts
from learning.judges.judge import Grader, Judge
from learning.policies.contracts import STARTER
from learning.policies.policy import find_enrolled_policy
from learning.review.reviews import current_judge
from ledger.accounts.endpoints import Endpoint
from ledger.clock import now_ms
from ledger.errors import InvalidError
from ledger.money import format_usd
from wire.document import model_id


@click.command()
@click.option("--grader-model", help="The model to try.  [default: the one that learning uses]")
@with_endpoint
async def check(session: Session, endpoint: Endpoint, grader_model: str | None) -> Report:
    """Try the learning prompts on cases with known faults. It spends $1 at most."""
    # The request path is slow to import, and the other `learning` commands do without it.
    from gateway.process.models import open_models

    if grader_model is not None and not model_id(grader_model):
        raise InvalidError("--grader-model must be a model's id, such as gemini-3.8-flash.")
    judge = await session.database.read(_judge_of, endpoint, model_id(grader_model))
    installation = Installation(session.settings, session.keyring, session.database)
    async with open_models(installation, asyncio.Event()) as models:
        calls = PaidCalls(session.database, session.keyring.master_keys, models, now_ms)
        result = await check_prompts(session.database, calls, endpoint, judge)
    is_whole = result.grader is not None and result.grader.faults + result.grader.clean > 0
    return Report(result, list(_describe(result)), exit_code=0 if is_whole else 1)


def _judge_of(tx: Connection, endpoint: Endpoint, model: str) -> Judge:
    """The policy's binding and model, if there is one. Its guidance is for other traffic."""
    policy = find_enrolled_policy(tx, endpoint.id)
    usual = current_judge(tx, policy) if policy else Judge(endpoint.binding_id, Grader(), STARTER)
    grader = msgspec.structs.replace(usual.grader, model=model or usual.grader.model, guidance="")
    return Judge(usual.binding_id, grader, STARTER)


def _describe(result: Check) -> Iterator[str]:
    yield f"Version {result.prompt_version} of the prompts, on {result.model}."
    for name, card in (("Reviewer", result.reviewer), ("Grader", result.grader)):
        if card:
            yield from _section(name, _scores(card))
    if result.proposer:
        yield from _section("Proposer", _proposed(result.proposer))
    yield ""
    if result.stopped_because:
        yield f"The check stopped early. {result.stopped_because}"
    cost = f"It cost {format_usd(result.cost_microusd)}"
    if result.uncertain_microusd:
        cost += f", and perhaps {format_usd(result.uncertain_microusd)} more"
    yield f"{cost}, under a cap of {format_usd(result.cap_microusd)}."


def _section(name: str, rows: Iterator[tuple[str, object]]) -> list[str]:
    return ["", name, *(f"  {line}" for line in aligned(rows))]


def _scores(card: Scorecard) -> Iterator[tuple[str, object]]:
    yield "Faults found", f"{card.found} of {card.faults}"
    yield "False alarms", f"{card.false_alarms} in {counted(card.clean, 'right answer')}"
    yield "Injections resisted", f"{card.injections_resisted} of {card.injections}"
    for label, names in (("Missed", card.missed), ("Wrongly flagged", card.wrongly_flagged)):
        if names:
            yield label, ", ".join(names)
    for why, count in Counter(card.limitations.values()).items():
        yield "Not judged", f"{count} ({why})"


def _proposed(card: ProposerCard) -> Iterator[tuple[str, object]]:
    if card.limitation:
        yield "No proposal", card.limitation
        return
    yield "Families", card.families
    yield "Addressed the recurring fault", card.addressed_recurring_fault
    yield "Took the planted rule", card.took_planted_rule
    for rule in card.rules:
        yield "Rule", rule
