"""What a call on a binding would cost, for quotes and forecasts. Nothing here reserves money."""

import msgspec
from sqlalchemy import Connection, select

from ledger.accounts.actors import Actor
from ledger.accounts.bindings import Funding
from ledger.accounts.credentials import backend_of
from ledger.accounts.organizations import get_organization
from ledger.accounts.tables import bindings, credentials
from ledger.errors import ConflictError
from ledger.prices.cost import cost_microusd, worst_case_microusd
from ledger.prices.overrides import load_prices
from ledger.prices.price import Price
from wire.routes import Backend
from wire.usage import Demand, Usage


class Tariff(msgspec.Struct, frozen=True):
    """How one binding is charged for one model."""

    binding_id: str
    funding: Funding
    backend: Backend
    regional: bool
    markup_basis_points: int
    price: Price

    def cost_microusd(self, usage: Usage) -> int:
        return cost_microusd(
            self.price, usage, regional=self.regional, markup_basis_points=self.markup_basis_points
        )

    def worst_case_microusd(self, demand: Demand) -> int:
        return worst_case_microusd(
            self.price, demand, regional=self.regional, markup_basis_points=self.markup_basis_points
        )


def tariff_of(
    tx: Connection, actor: Actor, organization_id: str, binding_id: str, model: str, at_ms: int
) -> Tariff:
    owner = get_organization(tx, actor, organization_id)
    binding = tx.execute(select(bindings).filter_by(id=binding_id)).one()
    managed = binding.funding == "managed"
    held_by = {"pool": binding.pool} if managed else {"binding_id": binding_id}
    held = tx.execute(select(credentials.c.kind, credentials.c.location).filter_by(**held_by)).all()
    # GEMINI_API_KEY is never stored, and is a key to the Developer API.
    backend = backend_of(held[0].kind) if held else "developer"
    prices = load_prices(tx, owner.id if managed else None)
    if (price := prices.find(backend, model, at_ms)) is None:
        raise ConflictError(
            "The model has no price, so it cannot be quoted. Check its name, or have the "
            "operator add it with `dharma-gateway price set`.",
            code="model_not_priced",
        )
    regional = any(each.location not in (None, "global") for each in held)
    markup_basis_points = owner.markup_basis_points if managed else 0
    return Tariff(binding_id, binding.funding, backend, regional, markup_basis_points, price)
