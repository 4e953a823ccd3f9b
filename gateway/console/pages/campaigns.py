"""Campaigns: their progress, verdicts and rubrics, and what is done with a result."""

from collections import Counter

from litestar import Controller, get, post

from gateway.api.shapes import Id, Input, Query
from gateway.console.paging import PAGE_SIZE, SHORT_PAGE_SIZE, Paging
from gateway.console.sections import ORG, holds
from gateway.console.visit import Page, Visit
from learning.evaluations.campaigns import catalog, lifecycle, results
from learning.evaluations.campaigns.catalog import Campaign, CampaignReport
from learning.evaluations.campaigns.handoff import hand_off
from learning.policies.catalog import list_policies
from ledger.clock import now_ms
from ledger.paging import MAX_PAGE_SIZE

CAMPAIGNS = ORG + "/campaigns"

_CAMPAIGN = "/{campaign_id:str}"


class HandOffForm(Input, frozen=True):
    candidate_id: str
    policy_id: str


class Campaigns(Controller):
    path = CAMPAIGNS

    @get()
    async def show_all(self, request: Visit, org_id: Id, params: Query[Paging]) -> Page:
        found = await request.read(catalog.list_campaigns, org_id, SHORT_PAGE_SIZE, params.cursor)
        return await request.page("campaigns/list.html", campaigns=found, cursor=params.cursor)

    @get(_CAMPAIGN)
    async def show(
        self, request: Visit, org_id: Id, campaign_id: Id, params: Query[Paging]
    ) -> Page:
        campaign = await request.read(catalog.read_campaign, org_id, campaign_id)
        policies = await request.read(list_policies, org_id, MAX_PAGE_SIZE)
        paging = PAGE_SIZE, params.cursor
        return await request.page(
            "campaigns/results.html",
            campaign=campaign,
            report=await _final_report(request, campaign),
            sessions=await request.read(results.list_sessions, org_id, campaign_id, *paging),
            policies=[(each.id, each.config.name) for each in policies.items],
            cursor=params.cursor,
        )

    @get(_CAMPAIGN + "/rubrics")
    async def show_rubrics(self, request: Visit, org_id: Id, campaign_id: Id) -> Page:
        campaign = await request.read(catalog.read_campaign, org_id, campaign_id)
        report = await _final_report(request, campaign)
        failures = Counter(
            (outcome.arm, failure.id)
            for session in (report.sessions if report else ())
            for outcome in session.outcomes
            for failure in outcome.failures
        )
        return await request.page(
            "campaigns/rubrics.html", campaign=campaign, report=report, failures=failures
        )

    @get(_CAMPAIGN + "/trajectories/{trajectory_id:str}")
    async def show_trajectory(
        self, request: Visit, org_id: Id, campaign_id: Id, trajectory_id: Id
    ) -> Page:
        campaign = await request.read(catalog.read_campaign, org_id, campaign_id)
        trajectory = await request.read(results.read_trajectory, org_id, campaign_id, trajectory_id)
        is_kept = trajectory.status == "completed" and campaign.content_expires_at_ms is not None
        trace = None
        if is_kept and holds(request.user, "traces:read"):
            keys = request.keyring.master_keys()
            trace = await request.read(results.read_trace, org_id, keys, trajectory_id)
        return await request.page(
            "campaigns/trajectory.html", campaign=campaign, trajectory=trajectory, trace=trace
        )

    @post(_CAMPAIGN + "/cancellation")
    async def cancel(self, request: Visit, org_id: Id, campaign_id: Id) -> Page:
        ended = await request.write(lifecycle.cancel_campaign, org_id, campaign_id, now_ms())
        return request.redirect(
            f"{request.base}/campaigns/{ended.id}", f"The campaign is {ended.status}."
        )

    @post(_CAMPAIGN + "/erasure")
    async def erase(self, request: Visit, org_id: Id, campaign_id: Id) -> Page:
        erased = await request.write(lifecycle.erase_campaign, org_id, campaign_id, now_ms())
        await request.installation.database.scrub()
        return request.redirect(
            f"{request.base}/campaigns/{erased.id}", "Its tasks and traces are erased."
        )

    @post("/handoff")
    async def hand_off(self, request: Visit, org_id: Id) -> Page:
        form = await request.fields(HandOffForm)
        keys = request.keyring.master_keys(), request.keyring.trusted_keys()
        handed = await request.write(
            hand_off, org_id, *keys, form.candidate_id, form.policy_id, now_ms()
        )
        return request.redirect(
            f"{request.base}/learning/{form.policy_id}/releases/{handed.release_id}",
            "The release is open. It is served only if it passes the usual gates.",
        )


async def _final_report(request: Visit, campaign: Campaign) -> CampaignReport | None:
    """A report reads every verdict, which is too much for a page that is being polled."""
    if campaign.status == "running":
        return None
    return await request.read(catalog.read_report, campaign.organization_id, campaign.id)
