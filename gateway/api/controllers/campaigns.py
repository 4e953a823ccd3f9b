"""Evaluation campaigns: the package format, preflight, launch, and results."""

import asyncio
from typing import Annotated, Literal

from litestar import Controller, delete, get, post
from msgspec import Meta

from gateway.api.call import Call
from gateway.api.decoding import decode_body
from gateway.api.shapes import EVALUATIONS, ROOT, Id, Input, Paging, Query
from learning.evaluations.campaigns import catalog, launching, lifecycle, results
from learning.evaluations.campaigns.campaign import CampaignRequest
from learning.evaluations.campaigns.catalog import (
    MAX_CAMPAIGNS_PER_PAGE,
    Campaign,
    CampaignPage,
    CampaignReport,
)
from learning.evaluations.campaigns.conversation import Trace
from learning.evaluations.campaigns.drafts import Draft, read_draft
from learning.evaluations.campaigns.package import (
    MAX_PACKAGE_BYTES,
    Json,
    package_schema,
    package_template,
)
from learning.evaluations.campaigns.preflight import CampaignPreflight, preflight_campaign
from learning.evaluations.campaigns.results import SessionPage, TrajectoryPage
from ledger.clock import now_ms
from ledger.database.rows import View

_CAMPAIGN = "/campaigns/{campaign_id:str}"


class CampaignQuery(Input, frozen=True):
    campaign_id: str | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_CAMPAIGNS_PER_PAGE)] = 20
    cursor: str | None = None


class TrajectoryQuery(Paging, frozen=True):
    passed: bool | None = None


class PreflightReply(View, frozen=True):
    ok: Literal[True]
    preflight: CampaignPreflight


class CampaignReply(View, frozen=True):
    ok: Literal[True]
    campaign: Campaign


class TaskPackages(Controller):
    path = ROOT + "/evaluation-runs"
    include_in_schema = False

    @get("/task-package.template.json", public=True, media_type="application/json")
    async def task_package_template(self) -> bytes:
        return package_template()

    @get("/task-package.schema.json", public=True)
    async def task_package_schema(self) -> Json:
        return package_schema()


class Campaigns(Controller):
    path = EVALUATIONS + "/managed-evals"

    @post(
        "/preflight", status_code=200, body=CampaignRequest, request_max_body_size=MAX_PACKAGE_BYTES
    )
    async def preflight_campaign(self, request: Call, org_id: Id) -> PreflightReply:
        """Check a campaign and price it. This runs no model, and stores and charges nothing."""
        draft, keys = await _read_draft(request, org_id), request.keyring.master_keys()
        database = request.installation.database
        plan = await preflight_campaign(database, request.user, org_id, keys, draft, now_ms())
        return PreflightReply(True, plan)

    @post(
        "/campaigns",
        status_code=202,
        idempotent=True,
        body=CampaignRequest,
        request_max_body_size=MAX_PACKAGE_BYTES,
    )
    async def launch_campaign(self, request: Call, org_id: Id) -> CampaignReply:
        """Launch a campaign, which may spend up to its `maximumCredits`."""
        draft, keys = await _read_draft(request, org_id), request.keyring.master_keys()
        database, mutation = request.installation.database, request.mutation(draft.request)
        launched = await launching.launch_campaign(
            database, request.user, org_id, keys, draft, mutation, now_ms()
        )
        return CampaignReply(True, launched)

    @get("/campaigns")
    async def list_campaigns(
        self, request: Call, org_id: Id, params: Query[CampaignQuery]
    ) -> CampaignPage:
        """List the campaigns, newest first, or the one that `campaignId` names."""
        if params.campaign_id is None:
            return await request.read(catalog.list_campaigns, org_id, params.limit, params.cursor)
        named = await request.read(catalog.read_campaign, org_id, params.campaign_id)
        return CampaignPage([named], None)

    @get(_CAMPAIGN)
    async def read_campaign(self, request: Call, org_id: Id, campaign_id: Id) -> CampaignReply:
        """Read a campaign's progress, cost and release decision."""
        return CampaignReply(True, await request.read(catalog.read_campaign, org_id, campaign_id))

    @get(_CAMPAIGN + "/sessions")
    async def list_campaign_sessions(
        self, request: Call, org_id: Id, campaign_id: Id, params: Query[Paging]
    ) -> SessionPage:
        """List the tasks, each with its outcome in every arm."""
        return await request.read(
            results.list_sessions, org_id, campaign_id, params.limit, params.cursor
        )

    @get(_CAMPAIGN + "/trajectories")
    async def list_campaign_trajectories(
        self, request: Call, org_id: Id, campaign_id: Id, params: Query[TrajectoryQuery]
    ) -> TrajectoryPage:
        """List the trajectories, each with its verdict."""
        paging = params.limit, params.cursor, params.passed
        return await request.read(results.list_trajectories, org_id, campaign_id, *paging)

    @get(_CAMPAIGN + "/report")
    async def read_campaign_report(
        self, request: Call, org_id: Id, campaign_id: Id
    ) -> CampaignReport:
        """Read a campaign with its failure clusters, remediation candidate and all its sessions."""
        return await request.read(catalog.read_report, org_id, campaign_id)

    @post(_CAMPAIGN + "/cancellation", status_code=200)
    async def cancel_campaign(self, request: Call, org_id: Id, campaign_id: Id) -> CampaignReply:
        """Stop a campaign. One that has ended stays as it is."""
        cancelled = await request.write(lifecycle.cancel_campaign, org_id, campaign_id, now_ms())
        return CampaignReply(True, cancelled)

    @delete(_CAMPAIGN + "/content", status_code=200)
    async def erase_campaign(self, request: Call, org_id: Id, campaign_id: Id) -> CampaignReply:
        """Stop a campaign, and erase its tasks and traces. Its verdicts stay."""
        erased = await request.write(lifecycle.erase_campaign, org_id, campaign_id, now_ms())
        await request.installation.database.scrub()
        return CampaignReply(True, erased)


class Traces(Controller):
    path = EVALUATIONS + "/managed-traces"

    @get("/{trajectory_id:str}")
    async def read_trace(self, request: Call, org_id: Id, trajectory_id: Id) -> Trace:
        """Read what the agent was shown and said in a trajectory, with its tool receipts."""
        keys = request.keyring.master_keys()
        return await request.read(results.read_trace, org_id, keys, trajectory_id)


async def _read_draft(request: Call, org_id: str) -> Draft:
    """Only for a caller who may launch, and off the loop that serves model calls."""
    request.user.require_scope(org_id, "evals:run")
    async with request.intake() as body:
        return await asyncio.to_thread(lambda: read_draft(decode_body(body, CampaignRequest)))
