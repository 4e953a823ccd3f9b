"""Managed agents. An agent runs on one endpoint, for good."""

import msgspec
from sqlalchemy import Connection, insert, select

from learning.policies.tables import agents
from ledger.accounts.actors import Actor
from ledger.accounts.endpoints import get_endpoint
from ledger.accounts.names import unused_name
from ledger.accounts.organizations import begin_change, get_organization
from ledger.clock import now_ms
from ledger.database.rows import View, fetch_all, fetch_one, new_id
from ledger.errors import ConflictError, NotFoundError


class Agent(View, frozen=True):
    id: str
    organization_id: str
    name: str
    endpoint_id: str
    # All of the endpoint's traffic is this agent's, so the agent's policy may capture it.
    dedicated_endpoint: bool
    created_at_ms: int


def create_agent(
    tx: Connection,
    actor: Actor,
    organization_id: str,
    name: str,
    endpoint_id: str,
    dedicated_endpoint: bool,
) -> Agent:
    begin_change(tx, actor, organization_id)
    get_endpoint(tx, actor, organization_id, endpoint_id)
    name = unused_name(tx, agents, name, agents.c.organization_id == organization_id)
    others = tx.scalars(select(agents.c.dedicated_endpoint).filter_by(endpoint_id=endpoint_id))
    if any(dedicated_endpoint or dedicated for dedicated in others.all()):
        raise ConflictError(
            "The endpoint has another agent, and a dedicated endpoint has only one.",
            code="endpoint_shared",
        )
    agent = Agent(new_id(), organization_id, name, endpoint_id, dedicated_endpoint, now_ms())
    tx.execute(insert(agents).values(msgspec.structs.asdict(agent)))
    return agent


def list_agents(tx: Connection, actor: Actor, organization_id: str) -> list[Agent]:
    actor.require_scope(organization_id, "evals:read")
    get_organization(tx, actor, organization_id)
    query = select(agents).filter_by(organization_id=organization_id)
    return fetch_all(tx, query.order_by("name"), Agent)


def load_agent(tx: Connection, organization_id: str, agent_id: str) -> Agent:
    query = select(agents).filter_by(id=agent_id, organization_id=organization_id)
    if agent := fetch_one(tx, query, Agent):
        return agent
    raise NotFoundError("There is no such managed agent.")
