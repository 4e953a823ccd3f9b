"""Analysis windows, and the trajectories, failures and remediations that they report."""

from typing import Annotated

from litestar import Controller, get, post
from msgspec import Meta

from gateway.api.call import Call
from gateway.api.shapes import FABRIC, Body, Id, Input, Query
from learning.evaluations.analysis import catalog, failures, opening, trajectories
from learning.evaluations.analysis.catalog import (
    MAX_WINDOWS_PER_PAGE,
    AnalysisPage,
    AnalysisWindow,
    WindowChoice,
)
from learning.evaluations.analysis.failures import FailureFamilyPage, ProposedRulePage
from learning.evaluations.analysis.trajectories import AnalysedTrajectoryPage
from learning.evaluations.analysis.window import AnalysisRequest
from ledger.clock import now_ms
from ledger.paging import MAX_SHORT_PAGE_SIZE


class AnalysisPaging(Input, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=MAX_WINDOWS_PER_PAGE)] = 10
    cursor: str | None = None


class AnalysisQuery(AnalysisPaging, frozen=True):
    window_id: str | None = None

    @property
    def choice(self) -> WindowChoice:
        return WindowChoice(self.window_id, self.limit, self.cursor)


class FailureQuery(AnalysisQuery, frozen=True):
    campaign_id: str | None = None


class AnalysedTrajectoryQuery(Input, frozen=True):
    window_id: str | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_SHORT_PAGE_SIZE)] = 50
    cursor: str | None = None


class Analyses(Controller):
    path = FABRIC

    @post("/evals", idempotent=True)
    async def request_analysis(
        self, request: Call, org_id: Id, data: Body[AnalysisRequest]
    ) -> AnalysisWindow:
        """Close a window of trajectories and analyse it, for at most `maximumCredits`."""
        database, mutation = request.installation.database, request.mutation(data)
        return await opening.request_analysis(
            database, request.user, org_id, data, mutation, now_ms()
        )

    @get("/evals")
    async def list_analyses(
        self, request: Call, org_id: Id, params: Query[AnalysisPaging]
    ) -> AnalysisPage:
        """List the analysis windows, newest first."""
        return await request.read(catalog.list_analyses, org_id, params.limit, params.cursor)

    @get("/evals/{analysis_id:str}")
    async def read_analysis(self, request: Call, org_id: Id, analysis_id: Id) -> AnalysisWindow:
        """Read an analysis window's status, summary and cost."""
        return await request.read(catalog.read_analysis, org_id, analysis_id)

    @get("/trajectories")
    async def list_trajectories(
        self, request: Call, org_id: Id, params: Query[AnalysedTrajectoryQuery]
    ) -> AnalysedTrajectoryPage:
        """List the trajectories, or a window's, with their provenance, checks and findings."""
        keys, page = request.keyring.master_keys(), (params.window_id, params.limit, params.cursor)
        return await request.read(trajectories.list_trajectories, keys, org_id, *page, now_ms())

    @get("/failures")
    async def list_failures(
        self, request: Call, org_id: Id, params: Query[FailureQuery]
    ) -> FailureFamilyPage:
        """List the failure families of one campaign, one window, or the newest `limit` windows."""
        if params.campaign_id is not None:
            return await request.read(failures.list_campaign_failures, org_id, params.campaign_id)
        keys = request.keyring.master_keys()
        return await request.read(failures.list_failures, keys, org_id, params.choice, now_ms())

    @get("/remediations")
    async def list_proposed_rules(
        self, request: Call, org_id: Id, params: Query[AnalysisQuery]
    ) -> ProposedRulePage:
        """List the rules that one window proposed, or that the newest `limit` windows did."""
        keys, listing = request.keyring.master_keys(), failures.list_proposed_rules
        return await request.read(listing, keys, org_id, params.choice, now_ms())
