"""The prices in force, and the operator's overrides."""

from litestar import Controller, delete, get, post

from gateway.api.call import Call
from gateway.api.shapes import ORG, ROOT, Body, Id, Input, Items, Query
from ledger.clock import now_ms
from ledger.prices import overrides
from ledger.prices.overrides import PriceList, StoredOverride
from ledger.prices.price import Price
from ledger.prices.table import PriceOverride
from wire.routes import Backend


class NewOverride(Input, frozen=True):
    """Unless it says otherwise, it holds for every organization, on both backends, from now."""

    model: str
    price: Price
    organization_id: str | None = None
    backend: Backend | None = None
    effective_at_ms: int | None = None


class OverrideQuery(Input, frozen=True):
    organization_id: str | None = None


class Prices(Controller):
    @get(f"{ORG}/prices")
    async def list_prices(self, request: Call, org_id: Id) -> PriceList:
        """List the prices in force for the organization, with its markup."""
        return await request.read(overrides.list_prices, org_id, now_ms())

    @get(f"{ROOT}/prices")
    async def list_shared_prices(self, request: Call) -> PriceList:
        """List the prices in force for an organization that has none of its own."""
        return await request.read(overrides.list_prices, None, now_ms())


class PriceOverrides(Controller):
    path = f"{ROOT}/price-overrides"

    @post()
    async def set_override(self, request: Call, data: Body[NewOverride]) -> StoredOverride:
        """Price a model. Runs that are already settled keep their cost."""
        from_ms = now_ms() if data.effective_at_ms is None else data.effective_at_ms
        override = PriceOverride(data.backend, data.model, from_ms, data.price)
        return await request.write(overrides.set_override, data.organization_id, override)

    @get()
    async def list_overrides(
        self, request: Call, params: Query[OverrideQuery]
    ) -> Items[StoredOverride]:
        """List every override, or those that reach one organization."""
        return Items(await request.read(overrides.list_overrides, params.organization_id))

    @delete("/{override_id:str}")
    async def remove_override(self, request: Call, override_id: Id) -> None:
        """Remove an override."""
        await request.write(overrides.remove_override, override_id)
