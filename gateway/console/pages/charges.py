"""Uncertain charges, of one organization or of all, and reconciling them."""

from typing import Literal

from litestar import Controller, get, post

from gateway.api.shapes import Id, Input, Query
from gateway.console.formats import exact_usd, number
from gateway.console.paging import PAGE_SIZE, Paging
from gateway.console.sections import ORG, ROOT
from gateway.console.visit import Page, Visit
from ledger.accounts.organizations import get_organization
from ledger.clock import now_ms
from ledger.errors import InvalidError
from ledger.money import parse_usd
from ledger.runs import reconciliation
from ledger.runs.charges import Decision, Resolution
from ledger.runs.reconciliation import Rule, Selection, UncertainPage


class Verdict(Input, frozen=True):
    resolution: Resolution
    reason: str = ""
    subject_ids: tuple[str, ...] = ()
    cost_usd: str | None = None


class RuleForm(Input, frozen=True):
    after_hours: int
    resolution: Literal["release", "reserved"]
    reason: str = ""


class Charges(Controller):
    path = ORG + "/charges"

    @get()
    async def show(self, request: Visit, org_id: Id, params: Query[Paging]) -> Page:
        found, names = await _list(request, org_id, params), await request.endpoint_names()
        return await request.page("charges.html", found=found, paging=params, names=names)

    @post()
    async def reconcile(self, request: Visit, org_id: Id) -> Page:
        return await _reconcile(request, org_id)


class AllCharges(Controller):
    path = ROOT + "/charges"

    @get()
    async def show(self, request: Visit, params: Query[Paging]) -> Page:
        found = await _list(request, None, params)
        owner_ids = {item.organization_id for item in found.items}
        return await request.page(
            "charges.html",
            found=found,
            paging=params,
            names={each: (await request.read(get_organization, each)).name for each in owner_ids},
            rule=await request.read(reconciliation.get_standing_rule),
        )

    @post()
    async def reconcile(self, request: Visit) -> Page:
        return await _reconcile(request, None)

    @post("/rule")
    async def set_rule(self, request: Visit) -> Page:
        form = await request.fields(RuleForm)
        rule = Rule(form.after_hours, form.resolution, form.reason)
        await request.write(reconciliation.set_standing_rule, rule, now_ms())
        return request.redirect(f"{ROOT}/charges", "The standing rule is set.")

    @post("/rule/remove")
    async def remove_rule(self, request: Visit) -> Page:
        await request.write(reconciliation.set_standing_rule, None, now_ms())
        return request.redirect(f"{ROOT}/charges", "The standing rule is removed.")


async def _list(request: Visit, org_id: str | None, paging: Paging) -> UncertainPage:
    arguments = org_id, Selection(), now_ms(), PAGE_SIZE, paging.cursor
    return await request.read(reconciliation.list_uncertain, *arguments)


async def _reconcile(request: Visit, org_id: str | None) -> Page:
    form = await request.fields(Verdict)
    if not form.subject_ids:
        raise InvalidError("Select the charges to reconcile first.")
    cost_microusd = parse_usd(form.cost_usd) if form.cost_usd else None
    decision = Decision(form.resolution, form.reason, cost_microusd)
    done = await request.write(
        reconciliation.reconcile, org_id, form.subject_ids, decision, now_ms()
    )
    return request.redirect(
        request.link(),
        f"Reconciled {number(done.count)}: {exact_usd(done.cleared_microusd)} is no longer "
        f"uncertain, and {exact_usd(done.charged_microusd)} is charged.",
    )
