"""Endpoints: one application's traffic, with its own keys, binding, skill and policy."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection, insert, select, update

from ledger.accounts.actors import Actor
from ledger.accounts.bindings import get_binding
from ledger.accounts.names import unused_name
from ledger.accounts.organizations import begin_change, get_organization
from ledger.accounts.origins import checked_origins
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
    # The web origins whose pages may call it.
    allowed_origins: tuple[str, ...]


def create_endpoint(
    tx: Connection, actor: Actor, organization_id: str, name: str, binding_id: str
) -> Endpoint:
    begin_change(tx, actor, organization_id)
    name = unused_name(tx, endpoints, name, endpoints.c.organization_id == organization_id)
    get_binding(tx, actor, organization_id, binding_id)
    endpoint = Endpoint(new_id(), organization_id, name, binding_id, now_ms(), allowed_origins=())
    tx.execute(insert(endpoints), msgspec.structs.asdict(endpoint))
    return endpoint


def change_endpoint(
    tx: Connection,
    actor: Actor,
    organization_id: str,
    endpoint_id: str,
    binding_id: str | None = None,
    origins: Sequence[str] | None = None,
) -> Endpoint:
    """What is None stays as it is."""
    begin_change(tx, actor, organization_id)
    get_endpoint(tx, actor, organization_id, endpoint_id)
    this = update(endpoints).where(endpoints.c.id == endpoint_id)
    if binding_id is not None:
        tx.execute(this.values(binding_id=get_binding(tx, actor, organization_id, binding_id).id))
    if origins is not None:
        tx.execute(this.values(allowed_origins=checked_origins(origins)))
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
