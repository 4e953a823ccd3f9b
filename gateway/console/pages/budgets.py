"""Serving caps and learning ceilings, and what counts against each."""

from collections.abc import Iterable

from litestar import Controller, get, post

from gateway.api.shapes import Id, Input, Query
from gateway.console.paging import PAGE_SIZE, Numbered
from gateway.console.sections import ORG, holds
from gateway.console.visit import Page, Visit
from learning.calls.ceilings import list_ceilings, set_ceilings
from ledger.accounts.tokens import list_tokens
from ledger.budgets.caps import CapChange, list_budgets, set_caps
from ledger.budgets.standing import Cap, CapScope, Period
from ledger.clock import now_ms
from ledger.money import parse_usd


class LimitForm(Input, frozen=True):
    period: Period
    # With none, the limit is removed.
    limit_usd: str | None = None

    def change(self) -> CapChange:
        limit = parse_usd(self.limit_usd) if self.limit_usd else None
        return CapChange(**{f"{self.period}_microusd": limit})


class CapForm(LimitForm, frozen=True, kw_only=True):
    scope_id: str


class Budgets(Controller):
    path = ORG + "/budgets"

    @get()
    async def show(self, request: Visit, org_id: Id, params: Query[Numbered]) -> Page:
        scopes = await _scopes(request)
        places = {scope_id: place for place, scope_id in enumerate(scopes)}

        def this_page(caps: Iterable[Cap]) -> list[Cap]:
            ordered = sorted(caps, key=lambda cap: places.get(cap.scope_id, len(places)))
            return ordered[params.offset : params.offset + PAGE_SIZE + 1]

        found = await request.read(list_budgets, org_id, now_ms(), choose=this_page)
        return await request.page(
            "budgets.html",
            budgets=found[:PAGE_SIZE],
            paging=params,
            has_more=len(found) > PAGE_SIZE,
            scopes=scopes,
            ceilings=await request.read(list_ceilings, org_id, now_ms()),
        )

    @post()
    async def set_cap(self, request: Visit, org_id: Id) -> Page:
        form = await request.fields(CapForm)
        scope, _ = (await _scopes(request)).get(form.scope_id, ("key", ""))
        await request.write(set_caps, org_id, scope, form.scope_id, form.change(), now_ms())
        notice = f"The {form.period} cap is {'set' if form.limit_usd else 'removed'}."
        return request.redirect(f"{request.base}/budgets", notice)

    @post("/learning")
    async def set_ceiling(self, request: Visit, org_id: Id) -> Page:
        form = await request.fields(LimitForm)
        await request.write(set_ceilings, org_id, form.change(), now_ms())
        notice = f"The {form.period} learning ceiling is {'set' if form.limit_usd else 'reset'}."
        return request.redirect(f"{request.base}/budgets", notice)


async def _scopes(request: Visit) -> dict[str, tuple[CapScope, str]]:
    """All that can have a cap, with its name, widest first. Only an admin may list keys."""
    owner = request.organization
    scopes: dict[str, tuple[CapScope, str]] = {owner.id: ("organization", owner.name)}
    for endpoint_id, name in (await request.endpoint_names()).items():
        scopes[endpoint_id] = "endpoint", name
    if holds(request.user, "admin"):
        for token in await request.read(list_tokens, owner.id):
            if token.role == "gateway" and token.revoked_at_ms is None:
                scopes[token.id] = "key", token.name
    return scopes
