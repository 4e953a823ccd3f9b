"""Endpoints: one application's traffic, with its own keys, binding, skill and policy."""

from sqlalchemy import Connection, insert, select, update

from ledger.accounts.actors import Actor
from ledger.accounts.bindings import get_binding
from ledger.accounts.names import unused_name
from ledger.accounts.organizations import begin_change, get_organization
from ledger.accounts.tables import endpoints
from ledger.clock import now_ms
from ledger.database.rows import View, fetch_all, fetch_one, new_id
from ledger.errors import NotFoundError


class Endpoint(View, frozen=True):
    id: str
    organization_id: str
    name: str
    binding_id: str
    created_at_ms: int


def create_endpoint(
    tx: Connection, actor: Actor, organization_id: str, name: str, binding_id: str
) -> Endpoint:
    begin_change(tx, actor, organization_id)
    endpoint_id = new_id()
    tx.execute(
        insert(endpoints).values(
            id=endpoint_id,
            organization_id=organization_id,
            name=unused_name(tx, endpoints, name, endpoints.c.organization_id == organization_id),
            binding_id=get_binding(tx, actor, organization_id, binding_id).id,
            created_at_ms=now_ms(),
        )
    )
    return get_endpoint(tx, actor, organization_id, endpoint_id)


def bind_endpoint(
    tx: Connection, actor: Actor, organization_id: str, endpoint_id: str, binding_id: str
) -> Endpoint:
    begin_change(tx, actor, organization_id)
    get_endpoint(tx, actor, organization_id, endpoint_id)
    get_binding(tx, actor, organization_id, binding_id)
    tx.execute(update(endpoints).where(endpoints.c.id == endpoint_id).values(binding_id=binding_id))
    return get_endpoint(tx, actor, organization_id, endpoint_id)


def get_endpoint(tx: Connection, actor: Actor, organization_id: str, endpoint_id: str) -> Endpoint:
    actor.require_member(organization_id)
    query = select(endpoints).where(
        endpoints.c.id == endpoint_id, endpoints.c.organization_id == organization_id
    )
    if endpoint := fetch_one(tx, query, Endpoint):
        return endpoint
    raise NotFoundError("There is no such endpoint.")


def list_endpoints(tx: Connection, actor: Actor, organization_id: str) -> list[Endpoint]:
    get_organization(tx, actor, organization_id)
    query = select(endpoints).where(endpoints.c.organization_id == organization_id)
    return fetch_all(tx, query.order_by(endpoints.c.name), Endpoint)
