"""`learning`: consent, and the state of an endpoint's policy."""

import click
from sqlalchemy import Connection

from gateway.cli.choices import choose_endpoint
from gateway.cli.options import USD, endpoint_option, org_option
from gateway.cli.session import Report, Session, with_session
from learning.policies.config import PolicyState
from learning.policies.enrolment import enable_learning, set_learning_state
from learning.policies.policy import Policy
from ledger.accounts.actors import Actor
from ledger.accounts.endpoints import Endpoint
from ledger.accounts.organizations import OrganizationChange, change_organization
from ledger.errors import InvalidError
from ledger.money import format_usd


@click.group()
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
@org_option
@endpoint_option
@with_session
async def enable(
    session: Session,
    consent: bool,
    daily_cap_usd: int,
    monthly_cap_usd: int,
    org: str | None,
    endpoint: str | None,
) -> Report:
    """Grant learning to the organization, record consent, and enrol the endpoint."""
    if not consent:
        raise InvalidError(
            "Learning stores each of the endpoint's requests and answers whole, encrypted: "
            "prompts, system instructions, attachments, tool calls and the model's replies. "
            "Add --consent-to-store-content to agree."
        )
    chosen = await session.read(choose_endpoint, org, endpoint)
    policy = await session.write(_grant_and_enable, chosen, daily_cap_usd, monthly_cap_usd)
    return _report(chosen, policy)


@learning.command()
@org_option
@endpoint_option
@with_session
async def pause(session: Session, org: str | None, endpoint: str | None) -> Report:
    """Stop keeping evidence. The skill keeps serving."""
    return await _set_state(session, org, endpoint, "paused")


@learning.command()
@org_option
@endpoint_option
@with_session
async def resume(session: Session, org: str | None, endpoint: str | None) -> Report:
    """Carry on after a pause."""
    return await _set_state(session, org, endpoint, "enabled")


def _grant_and_enable(
    tx: Connection, actor: Actor, endpoint: Endpoint, daily_microusd: int, monthly_microusd: int
) -> Policy:
    owner = endpoint.organization_id
    change_organization(tx, actor, owner, OrganizationChange(learning_granted=True))
    return enable_learning(tx, actor, owner, endpoint.id, daily_microusd, monthly_microusd)


async def _set_state(
    session: Session, org: str | None, endpoint: str | None, state: PolicyState
) -> Report:
    chosen = await session.read(choose_endpoint, org, endpoint)
    policy = await session.write(set_learning_state, chosen.organization_id, chosen.id, state)
    return _report(chosen, policy)


def _report(endpoint: Endpoint, policy: Policy) -> Report:
    config = policy.config
    return Report(
        policy,
        f"Learning is {config.state} on endpoint {endpoint.name}, capped at "
        f"{format_usd(config.daily_cap_microusd)} a day and "
        f"{format_usd(config.monthly_cap_microusd)} a month. policyId: {policy.id}",
    )
