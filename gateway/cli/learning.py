"""`learning`: consent, and the state of an endpoint's policy."""

from collections.abc import Iterator

import click
import msgspec
from sqlalchemy import Connection

from gateway.cli import review
from gateway.cli.check import check
from gateway.cli.options import USD
from gateway.cli.session import Report, Session, with_endpoint
from gateway.cli.text import aligned, counted
from learning.calls.ceilings import lift_default_ceilings
from learning.policies.config import DEFAULT_GRADER_MODEL, PolicyState
from learning.policies.costs import PeriodCosts
from learning.policies.deriving import adopt_contract, derive_contract
from learning.policies.enrolment import enable_learning, get_policy, set_learning_state
from learning.policies.forecast import Forecast, about_usd, forecast_first_skill
from learning.policies.policy import Policy
from learning.policies.status import PolicyStatus, read_policy
from ledger.accounts.actors import Actor
from ledger.accounts.endpoints import Endpoint
from ledger.accounts.organizations import OrganizationChange, change_organization
from ledger.clock import now_ms
from ledger.errors import InvalidError
from ledger.money import format_usd


class _Enabled(Policy, frozen=True):
    forecast: Forecast


@click.group(commands=[check, review.atlas, review.findings, review.window])
def learning() -> None:
    """Enrol an endpoint in learning."""


@learning.command()
@click.option(
    "--consent-to-store-content",
    "consent",
    is_flag=True,
    help="Agree that the endpoint's requests and answers are kept.",
)
@click.option("--daily-cap-usd", type=USD, required=True, help="What learning may spend a day.")
@click.option("--monthly-cap-usd", type=USD, required=True, help="What it may spend a month.")
@click.option(
    "--grader-model", help=f"It reviews, proposes and grades. At first, {DEFAULT_GRADER_MODEL}."
)
@with_endpoint
async def enable(
    session: Session,
    chosen: Endpoint,
    consent: bool,
    daily_cap_usd: int,
    monthly_cap_usd: int,
    grader_model: str | None,
) -> Report:
    """Grant learning to the organization, record consent, and enrol the endpoint."""
    if not consent:
        raise InvalidError(
            "Learning stores each of the endpoint's requests and answers whole, encrypted: "
            "prompts, system instructions, attachments, tool calls and the model's replies. "
            "Add --consent-to-store-content to agree."
        )
    caps, model = (
        (daily_cap_usd, monthly_cap_usd),
        grader_model and grader_model.removeprefix("models/"),
    )
    policy, forecast = await session.write(_grant_and_enable, chosen, caps, model)
    keys = session.keyring.master_keys()
    if contract := await session.database.read(derive_contract, keys, policy, now_ms()):
        policy = await session.database.write(adopt_contract, policy, contract)
    view = _Enabled(**msgspec.structs.asdict(policy), forecast=forecast)
    return Report(view, [_summary(chosen, policy), _scope(policy), *_expectations(forecast)])


@learning.command()
@with_endpoint
async def pause(session: Session, chosen: Endpoint) -> Report:
    """Stop keeping evidence and spending, and withdraw a canary. The skill keeps serving."""
    return await _set_state(session, chosen, "paused")


@learning.command()
@with_endpoint
async def resume(session: Session, chosen: Endpoint) -> Report:
    """Carry on after a pause."""
    return await _set_state(session, chosen, "enabled")


@learning.command()
@with_endpoint
async def status(session: Session, chosen: Endpoint) -> Report:
    """Show progress, costs, and what learning is waiting for."""
    policy = await session.read(get_policy, chosen.organization_id, chosen.id)
    found = await session.read(read_policy, chosen.organization_id, policy.id, now_ms())
    lines = [_summary(chosen, found), _scope(found), "", *aligned(_figures(found))]
    for blocker in found.blockers:
        lines += ["", f"Holding up {blocker.stage}: {blocker.message}", f"  {blocker.next_step}"]
    return Report(found, lines)


def _figures(found: PolicyStatus) -> Iterator[tuple[str, object]]:
    progress, lanes = found.progress, found.progress.lanes
    yield "Frozen windows", f"{progress.windows:,}"
    yield "Next window", f"{progress.partial_batch} of {progress.batch_size}"
    yield "Lanes", f"{lanes.learning:,} learning, {lanes.held_out:,} held out"
    yield "Kept", f"{counted(progress.kept_requests, 'request')}, {progress.kept_bytes:,} bytes"
    for reason, count in progress.not_replayable.items():
        yield "Not replayable", f"{count:,} ({reason})"
    review, releases = found.review, found.releases
    yield "Unreviewed", f"{review.queued_windows:,} queued, {review.skipped_windows:,} skipped"
    reviewed = counted(review.reviewed_requests, "request"), counted(review.atlas_version, "window")
    yield "Reviewed", " in ".join(reviewed)
    yield "Open failure families", f"{review.open_families:,}"
    yield (
        "Candidates",
        (
            f"{releases.frozen:,} frozen, {releases.validated:,} validated, "
            f"{releases.activated:,} activated, {releases.rolled_back:,} rolled back"
        ),
    )
    yield "Grader calibrated", found.calibration.calibrated
    for period, costs in (("today", found.costs.daily), ("this month", found.costs.monthly)):
        left, cap = format_usd(costs.remaining_microusd), format_usd(costs.cap_microusd)
        yield f"Spent {period}", _spending(costs)
        yield f"Left {period}", f"{left} of {cap}"
    for label, complete in (("Phases with receipts", True), ("Phases without", False)):
        names = [phase.name for phase in found.acceptance if phase.complete == complete]
        yield label, ", ".join(names).replace("_", " ") or None


def _spending(costs: PeriodCosts) -> str:
    ours = [each for each in costs.categories if each.category != "generation"]
    amounts = {each.category.replace("_", " "): each.settled_microusd for each in ours} | {
        "uncertain": sum(each.uncertain_microusd for each in ours),
        "outstanding": costs.outstanding_microusd,
        "reserved for a canary": costs.earmarked_microusd,
    }
    return ", ".join(f"{format_usd(n)} {name}" for name, n in amounts.items() if n) or format_usd(0)


def _scope(policy: Policy) -> str:
    grader, contract = policy.config.grader_model, policy.config.validation_evidence_contract
    if contract is None:
        return f"{grader} grades. Which calls a skill is for will be derived from the first window."
    turns = (
        "" if contract.request_shape == "any" else contract.request_shape.replace("_", "-") + " "
    )
    images = f"{contract.min_images} to {contract.max_images}" if contract.max_images else "no"
    return f"{grader} grades. A skill is for {turns}calls to {contract.model} with {images} images."


def _expectations(forecast: Forecast) -> Iterator[str]:
    traffic, days = forecast.traffic, forecast.days
    lead = "The endpoint has" if traffic.measured else "With no traffic yet, this assumes"
    sizes = f"{traffic.input_tokens:,} tokens in and {traffic.output_tokens:,} out"
    yield f"{lead} {counted(traffic.requests_per_day, 'request')} a day, of {sizes}."
    wait = f"{forecast.requests:,} requests" + (f", {counted(days, 'day')}" if days else "")
    cost = f"about {about_usd(forecast.cost_microusd)}, or more if a candidate fails"
    yield f"If there is a fault to mend, expect a first skill after {wait} and {cost}."
    yield from forecast.obstacles


def _grant_and_enable(
    tx: Connection,
    actor: Actor,
    endpoint: Endpoint,
    caps: tuple[int, int],
    grader_model: str | None,
) -> tuple[Policy, Forecast]:
    """A grader with no price has no forecast, and then nothing is changed."""
    owner = endpoint.organization_id
    change_organization(tx, actor, owner, OrganizationChange(learning_granted=True))
    policy = enable_learning(tx, actor, owner, endpoint.id, *caps, grader_model)
    lift_default_ceilings(tx, actor, owner, caps, now_ms())
    return policy, forecast_first_skill(tx, actor, policy, now_ms())


async def _set_state(session: Session, chosen: Endpoint, state: PolicyState) -> Report:
    policy = await session.write(set_learning_state, chosen.organization_id, chosen.id, state)
    return _report(chosen, policy)


def _report(endpoint: Endpoint, policy: Policy) -> Report:
    return Report(policy, _summary(endpoint, policy))


def _summary(endpoint: Endpoint, policy: Policy) -> str:
    config = policy.config
    return (
        f"Learning is {config.state} on endpoint {endpoint.name}, capped at "
        f"{format_usd(config.daily_cap_microusd)} a day and "
        f"{format_usd(config.monthly_cap_microusd)} a month. policyId: {policy.id}"
    )
