"""Setting up an installation, and a tenant that can make its first call, each in one step."""

import msgspec
from sqlalchemy import Connection

from ledger.accounts.actors import Actor
from ledger.accounts.bindings import Funding, create_binding
from ledger.accounts.endpoints import create_endpoint
from ledger.accounts.names import DEFAULT_NAME
from ledger.accounts.organizations import (
    OrganizationChange,
    change_organization,
    create_organization,
)
from ledger.accounts.tables import installation
from ledger.accounts.tokens import issue_token
from ledger.accounts.vault import MasterKeys
from ledger.database.rows import View, upsert


class NewTenant(View, frozen=True):
    organization_id: str
    endpoint_id: str
    gateway_key: str
    admin_token: str


class NewInstallation(NewTenant, frozen=True):
    operator_token: str


def create_tenant(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    name: str,
    funding: Funding,
    pool: str | None = None,
) -> NewTenant:
    owner = create_organization(tx, actor, keys, name).id
    binding = create_binding(tx, actor, owner, DEFAULT_NAME, funding, pool)
    endpoint = create_endpoint(tx, actor, owner, DEFAULT_NAME, binding.id)
    key = issue_token(tx, actor, owner, "gateway", DEFAULT_NAME, endpoint_id=endpoint.id)
    admin = issue_token(tx, actor, owner, "admin", DEFAULT_NAME)
    return NewTenant(owner, endpoint.id, key.secret, admin.secret)


def initialize(tx: Connection, actor: Actor, keys: MasterKeys) -> NewInstallation | None:
    """Set up an empty database. None if it was set up before."""
    first = upsert(tx, installation).values(id=1, revision=0, wrapped_key=keys.new_wrapped_key())
    if tx.scalar(first.on_conflict_do_nothing().returning(installation.c.id)) is None:
        return None
    tenant = create_tenant(tx, actor, keys, DEFAULT_NAME, "managed")
    # The first organization is the operator's own.
    grant = OrganizationChange(learning_granted=True)
    change_organization(tx, actor, tenant.organization_id, grant)
    operator = issue_token(tx, actor, None, "operator", DEFAULT_NAME)
    return NewInstallation(**msgspec.structs.asdict(tenant), operator_token=operator.secret)
