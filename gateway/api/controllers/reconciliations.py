"""Uncertain runs, and the decisions that settle them."""

from typing import Annotated

from litestar import Controller, delete, get, post, put
from msgspec import Meta

from gateway.api.call import Call
from gateway.api.shapes import ORG, ROOT, Body, Id, PageSize, Query
from ledger.clock import now_ms
from ledger.database.rows import View
from ledger.runs.charges import Decision
from ledger.runs.reconciliation import (
    BATCH_SIZE,
    Reconciled,
    Rule,
    Selection,
    StandingRule,
    UncertainPage,
    get_standing_rule,
    list_uncertain,
    reconcile,
    reconcile_all,
    set_standing_rule,
)


class UncertainQuery(Selection, frozen=True):
    limit: PageSize = 50
    cursor: str | None = None


class NamedDecision(Decision, frozen=True, kw_only=True):
    """`costMicrousd` goes with the resolution `cost`, and with no other."""

    subject_ids: Annotated[list[str], Meta(min_length=1, max_length=BATCH_SIZE)]


class BulkDecision(Decision, frozen=True, kw_only=True):
    """An empty `matching` is everything. The resolution `cost` is refused."""

    matching: Selection


class RuleInForce(View, frozen=True):
    rule: StandingRule | None


class Reconciliations(Controller):
    path = ORG

    @get("/uncertain-runs")
    async def list_uncertain_runs(
        self, request: Call, org_id: Id, params: Query[UncertainQuery]
    ) -> UncertainPage:
        """List the runs and lost slices whose cost is uncertain."""
        return await _list(request, org_id, params)

    @post("/reconciliations", status_code=200)
    async def reconcile(self, request: Call, org_id: Id, data: Body[NamedDecision]) -> Reconciled:
        """Reconcile all of the named runs, or none. Only the operator may name a managed one."""
        return await request.write(reconcile, org_id, data.subject_ids, data, now_ms())

    @post("/reconciliations/bulk", status_code=200)
    async def reconcile_matching(
        self, request: Call, org_id: Id, data: Body[BulkDecision]
    ) -> Reconciled:
        """Reconcile every match that the caller may."""
        return await _reconcile_matching(request, org_id, data)


class OperatorReconciliations(Controller):
    path = ROOT

    @get("/uncertain-runs")
    async def list_all_uncertain_runs(
        self, request: Call, params: Query[UncertainQuery]
    ) -> UncertainPage:
        """List what is uncertain in every organization."""
        return await _list(request, None, params)

    @post("/reconciliations", status_code=200)
    async def reconcile_anywhere(self, request: Call, data: Body[NamedDecision]) -> Reconciled:
        """Reconcile all of the named runs, in any organization, or none."""
        return await request.write(reconcile, None, data.subject_ids, data, now_ms())

    @post("/reconciliations/bulk", status_code=200)
    async def reconcile_matching_anywhere(
        self, request: Call, data: Body[BulkDecision]
    ) -> Reconciled:
        """Reconcile every match, in every organization."""
        return await _reconcile_matching(request, None, data)

    @get("/standing-rule")
    async def get_standing_rule(self, request: Call) -> RuleInForce:
        """Read the rule that reconciles runs once they have waited long enough."""
        return RuleInForce(await request.read(get_standing_rule))

    @put("/standing-rule")
    async def set_standing_rule(self, request: Call, data: Body[Rule]) -> RuleInForce:
        """Set the standing rule."""
        return RuleInForce(await request.write(set_standing_rule, data, now_ms()))

    @delete("/standing-rule")
    async def remove_standing_rule(self, request: Call) -> None:
        """Remove the standing rule."""
        await request.write(set_standing_rule, None, now_ms())


async def _list(request: Call, org_id: str | None, query: UncertainQuery) -> UncertainPage:
    return await request.read(list_uncertain, org_id, query, now_ms(), query.limit, query.cursor)


async def _reconcile_matching(request: Call, org_id: str | None, bulk: BulkDecision) -> Reconciled:
    database = request.installation.database
    done = await reconcile_all(database, request.user, org_id, bulk.matching, bulk, now_ms())
    await request.announce_change()
    return done
