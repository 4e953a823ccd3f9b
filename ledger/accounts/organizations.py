"""Organizations: the tenants. Only the operator makes and changes them."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, UnsetType
from sqlalchemy import Connection, insert, select, update

from ledger.accounts.actors import Actor
from ledger.accounts.names import unused_name
from ledger.accounts.revision import lock_accounts, raise_revision
from ledger.accounts.tables import organizations
from ledger.accounts.vault import MasterKeys, load_cipher
from ledger.clock import now_ms
from ledger.database.rows import View, fetch_all, fetch_one, new_id
from ledger.errors import NotFoundError

MarkupBasisPoints = Annotated[int, Meta(ge=-10_000, le=1_000_000)]


class Organization(View, frozen=True):
    id: str
    name: str
    suspended: bool
    learning_granted: bool
    # Added to Google's prices on managed runs; 1,500 is 15%.
    markup_basis_points: int
    created_at_ms: int


class OrganizationChange(View, frozen=True, forbid_unknown_fields=True):
    suspended: bool | UnsetType = UNSET
    learning_granted: bool | UnsetType = UNSET
    markup_basis_points: MarkupBasisPoints | UnsetType = UNSET


def create_organization(tx: Connection, actor: Actor, keys: MasterKeys, name: str) -> Organization:
    actor.require_operator()
    organization_id = new_id()
    revision = lock_accounts(tx)
    # This fails if the master key was rotated meanwhile, before we wrap a new key under the old.
    load_cipher(tx, keys, None)
    tx.execute(
        insert(organizations).values(
            id=organization_id,
            name=unused_name(tx, organizations, name),
            suspended=False,
            learning_granted=False,
            markup_basis_points=0,
            wrapped_key=keys.new_wrapped_key(),
            revision=revision,
            created_at_ms=now_ms(),
        )
    )
    return get_organization(tx, actor, organization_id)


def change_organization(
    tx: Connection, actor: Actor, organization_id: str, change: OrganizationChange
) -> Organization:
    begin_change(tx, actor, organization_id)
    actor.require_operator()
    values = {k: v for k, v in msgspec.structs.asdict(change).items() if v is not UNSET}
    if values:
        tx.execute(update(organizations).where(organizations.c.id == organization_id), values)
    return get_organization(tx, actor, organization_id)


def get_organization(tx: Connection, actor: Actor, organization_id: str) -> Organization:
    actor.require_member(organization_id)
    query = select(organizations).where(organizations.c.id == organization_id)
    if organization := fetch_one(tx, query, Organization):
        return organization
    raise NotFoundError("There is no such organization.")


def list_organizations(
    tx: Connection, actor: Actor, named: Sequence[str] | None = None
) -> list[Organization]:
    actor.require_operator()
    query = select(organizations).order_by(organizations.c.name)
    if named is not None:
        query = query.where(organizations.c.name.in_(named))
    return fetch_all(tx, query, Organization)


def begin_change(tx: Connection, actor: Actor, organization_id: str) -> Organization:
    """The first step of every admin's change: check the actor, and announce the change."""
    actor.require_admin(organization_id)
    raise_revision(tx, organization_id)
    return get_organization(tx, actor, organization_id)
