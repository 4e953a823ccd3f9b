"""Evidence history. history.js sends the API's own requests here, and gets each reply as HTML."""

from litestar import Controller, get, post

from gateway.api.controllers.history import (
    CatalogRequest,
    EvidencePageRequest,
    EvidenceRequest,
    ResourceRequest,
    require_admin,
    retrieve,
)
from gateway.api.shapes import Body, Id, Input, Query
from gateway.console.sections import ORG
from gateway.console.visit import Page, Visit
from learning.history import reading
from learning.history.selections import EVIDENCE_KINDS, MAX_TEXT_BYTES, UNSCOPED_KINDS, ResourceKind
from learning.policies.agents import list_agents
from ledger.clock import now_ms

AREAS: dict[str, tuple[ResourceKind, ...]] = {
    "Experiences": ("experience",),
    "Learning & policies": ("procedure", "strategy", "policy", "context"),
    "Learned tools": ("tool_development", "tool_artifact", "executor"),
}


class Choice(Input, frozen=True):
    kind: ResourceKind = "procedure"
    text: str = ""


class History(Controller):
    path = f"{ORG}/history"
    guards = (require_admin,)

    @get()
    async def show(self, request: Visit, params: Query[Choice]) -> Page:
        projects = {} if params.kind in UNSCOPED_KINDS else await request.endpoint_names()
        return await request.page(
            "history/page.html",
            areas=AREAS,
            kind=params.kind,
            text=params.text,
            most_text=MAX_TEXT_BYTES,
            evidence_kinds=EVIDENCE_KINDS.get(params.kind, ()),
            projects=projects.items(),
        )

    @post("/query")
    async def query_catalog(self, request: Visit, org_id: Id, data: Body[CatalogRequest]) -> Page:
        reply = await retrieve(request, org_id, data, reading.query_catalog, data.query)
        return await request.page("history/entries.html", reply=reply, query=data.query)

    @post("/read")
    async def read_resource(self, request: Visit, org_id: Id, data: Body[ResourceRequest]) -> Page:
        reply = await retrieve(request, org_id, data, reading.read_resource, data.resource)
        names = await request.endpoint_names()
        names |= {each.id: each.name for each in await request.read(list_agents, org_id)}
        return await request.page(
            "history/resource.html",
            reply=reply,
            names=names,
            has_evidence=data.resource.kind in EVIDENCE_KINDS,
            observed_at_ms=now_ms(),
        )

    @post("/evidence/query")
    async def query_evidence(
        self, request: Visit, org_id: Id, data: Body[EvidencePageRequest]
    ) -> Page:
        reply = await retrieve(request, org_id, data, reading.query_evidence, data.query)
        return await request.page("history/entries.html", reply=reply, query=data.query)

    @post("/evidence/read")
    async def read_evidence(self, request: Visit, org_id: Id, data: Body[EvidenceRequest]) -> Page:
        reply = await retrieve(request, org_id, data, reading.read_evidence, data.evidence)
        return await request.page("history/receipt.html", reply=reply)
