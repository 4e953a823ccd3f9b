"""The operator's own prices, for every organization or for one."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec
from sqlalchemy import ColumnElement, Connection, delete, insert, select

from ledger.accounts.actors import Actor
from ledger.accounts.organizations import get_organization
from ledger.accounts.revision import raise_revision
from ledger.clock import now_ms
from ledger.database.rows import View, fetch_all, new_id
from ledger.errors import InvalidError, NotFoundError
from ledger.prices.price import Price
from ledger.prices.table import PriceOverride, PriceTable
from ledger.prices.tables import price_overrides
from wire.routes import MODEL_ID

# The end of the year 9999.
_LATEST_MS = 253_402_300_799_999


class StoredOverride(View, frozen=True):
    id: str
    # None is every organization, and both backends.
    organization_id: str | None
    backend: str | None
    model: str
    effective_at_ms: int
    price: Price
    actor: str
    created_at_ms: int


class ModelPrice(View, frozen=True):
    backend: str
    model: str
    price: Price


class PriceList(View, frozen=True):
    # Added to these prices on managed runs.
    markup_basis_points: int
    prices: list[ModelPrice]


def load_prices(tx: Connection, organization_id: str | None) -> PriceTable:
    """One organization's table, or with None that of an organization with no prices of its own."""
    overrides = load_overrides(tx, _reaching(organization_id))
    return layered_prices(PriceTable.bundled(), overrides, organization_id)


def load_overrides(
    tx: Connection, *where: ColumnElement[bool]
) -> dict[str | None, list[PriceOverride]]:
    """By organization id; those under None hold for all."""
    by_organization = defaultdict(list)
    for each in _stored(tx, *where):
        override = PriceOverride(each.backend, each.model, each.effective_at_ms, each.price)
        by_organization[each.organization_id].append(override)
    return dict(by_organization)


def layered_prices(
    bundled: PriceTable,
    overrides: Mapping[str | None, Sequence[PriceOverride]],
    organization_id: str | None,
) -> PriceTable:
    """An organization's overrides, over those for all, over the bundled prices."""
    shared = bundled.with_overrides(overrides.get(None, ()))
    return shared.with_overrides(overrides.get(organization_id, ())) if organization_id else shared


def set_override(
    tx: Connection, actor: Actor, organization_id: str | None, override: PriceOverride
) -> StoredOverride:
    """It replaces one for the same backend, model and moment. Settled runs keep their cost."""
    _check_operator(tx, actor, organization_id)
    model = override.model.strip().removeprefix("models/")
    if not re.fullmatch(MODEL_ID, model):
        raise InvalidError(f"{model!r} is not a model id. Give it exactly, like gemini-2.5-flash.")
    if not 0 <= override.effective_at_ms <= _LATEST_MS:
        raise InvalidError("An override takes effect between the years 1970 and 9999.")
    raise_revision(tx, organization_id)
    slot = {
        "organization_id": organization_id,
        "backend": override.backend,
        "model": model,
        "effective_at_ms": override.effective_at_ms,
    }
    tx.execute(delete(price_overrides).filter_by(**slot))
    override_id = new_id()
    tx.execute(
        insert(price_overrides).values(
            **slot,
            id=override_id,
            price=_checked_price(override.price),
            actor=actor.name,
            created_at_ms=now_ms(),
        )
    )
    return _stored(tx, price_overrides.c.id == override_id)[0]


def remove_override(tx: Connection, actor: Actor, override_id: str) -> StoredOverride:
    actor.require_operator()
    found = _stored(tx, price_overrides.c.id == override_id)
    if not found:
        raise NotFoundError("There is no such price override.")
    raise_revision(tx, found[0].organization_id)
    tx.execute(delete(price_overrides).filter_by(id=override_id))
    return found[0]


def list_overrides(
    tx: Connection, actor: Actor, organization_id: str | None = None
) -> list[StoredOverride]:
    """Every override, or only those that reach one organization."""
    _check_operator(tx, actor, organization_id)
    return _stored(tx) if organization_id is None else _stored(tx, _reaching(organization_id))


def list_prices(tx: Connection, actor: Actor, organization_id: str | None, at_ms: int) -> PriceList:
    """The prices in force for an organization, or with None for one that has none of its own."""
    markup_basis_points = 0
    if organization_id is None:
        actor.require_operator()
    else:
        actor.require_scope(organization_id, "usage:read")
        markup_basis_points = get_organization(tx, actor, organization_id).markup_basis_points
    in_force = load_prices(tx, organization_id).models(at_ms)
    return PriceList(
        markup_basis_points, [ModelPrice(*key, card) for key, card in in_force.items()]
    )


def _reaching(organization_id: str | None) -> ColumnElement[bool]:
    owner = price_overrides.c.organization_id
    return owner.is_(None) | (owner == organization_id)


def _check_operator(tx: Connection, actor: Actor, organization_id: str | None) -> None:
    if organization_id is not None:
        get_organization(tx, actor, organization_id)
    actor.require_operator()


def _checked_price(price: Price) -> object:
    """A struct's bounds hold only when it is decoded, and a bad row would stop every reload."""
    fields = msgspec.to_builtins(price)
    try:
        msgspec.convert(fields, Price)
    except msgspec.ValidationError as error:
        raise InvalidError(f"The price is not valid: {error}.") from None
    return fields


def _stored(tx: Connection, *where: ColumnElement[bool]) -> list[StoredOverride]:
    columns = price_overrides.c
    order = columns.model, columns.effective_at_ms, columns.created_at_ms, columns.id
    return fetch_all(tx, select(price_overrides).where(*where).order_by(*order), StoredOverride)
