"""Bindings: whose Google credentials an endpoint's calls go out on.

A managed binding draws on one of the operator's pools. A BYOK binding holds the organization's
own credentials.
"""

from typing import Literal

import msgspec
from sqlalchemy import Connection, insert, select

from ledger.accounts.actors import Actor
from ledger.accounts.names import DEFAULT_NAME, checked_name, unused_name
from ledger.accounts.organizations import begin_change, get_organization
from ledger.accounts.tables import bindings
from ledger.clock import now_ms
from ledger.database.rows import View, fetch_all, fetch_one, new_id
from ledger.errors import InvalidError, NotFoundError

Funding = Literal["managed", "byok"]


class Binding(View, frozen=True):
    id: str
    organization_id: str
    name: str
    funding: Funding
    pool: str | None
    created_at_ms: int


def create_binding(
    tx: Connection,
    actor: Actor,
    organization_id: str,
    name: str,
    funding: Funding,
    pool: str | None = None,
) -> Binding:
    begin_change(tx, actor, organization_id)
    if funding == "managed":
        actor.require_operator()
        pool = checked_name(pool or DEFAULT_NAME)
    elif pool is not None:
        raise InvalidError("Only a managed binding draws on a pool.")
    name = unused_name(tx, bindings, name, bindings.c.organization_id == organization_id)
    binding = Binding(new_id(), organization_id, name, funding, pool, now_ms())
    tx.execute(insert(bindings), msgspec.structs.asdict(binding))
    return binding


def get_binding(tx: Connection, actor: Actor, organization_id: str, binding_id: str) -> Binding:
    actor.require_admin(organization_id)
    query = select(bindings).where(
        bindings.c.id == binding_id, bindings.c.organization_id == organization_id
    )
    if binding := fetch_one(tx, query, Binding):
        return binding
    raise NotFoundError("There is no such binding.")


def list_bindings(tx: Connection, actor: Actor, organization_id: str) -> list[Binding]:
    actor.require_admin(organization_id)
    get_organization(tx, actor, organization_id)
    query = select(bindings).where(bindings.c.organization_id == organization_id)
    return fetch_all(tx, query.order_by(bindings.c.name), Binding)
