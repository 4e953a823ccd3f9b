"""Reading campaigns: how far each has come, what it has cost, and its report."""

import msgspec
from sqlalchemy import Connection, func, select

from learning.calls.blockers import Problem, read_blockers
from learning.calls.limits import read_exposure
from learning.evaluations.campaigns.campaign import (
    CAMPAIGN_JOB,
    Decision,
    Plan,
    Status,
    StoredCampaign,
    open_campaign,
)
from learning.evaluations.campaigns.clusters import Cluster, cluster_failures
from learning.evaluations.campaigns.package import Arm
from learning.evaluations.campaigns.remediations import Remediation, find_remediation
from learning.evaluations.campaigns.results import Session, load_sessions
from learning.evaluations.campaigns.tables import campaigns, trajectories
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import get_organization
from ledger.database.rows import View
from ledger.money import credits_of
from ledger.paging import check_page_size, newest_page

MAX_CAMPAIGNS_PER_PAGE = 100


class ArmTally(View, frozen=True):
    arm: Arm
    passed: int
    failed: int
    # Pending, or cancelled with the campaign.
    unscored: int


class Campaign(Plan, frozen=True):
    id: str
    organization_id: str
    status: Status
    release_decision: Decision | None
    blocker: Problem | None
    results: list[ArmTally]
    cost_microusd: int
    cost_credits: int
    uncertain_microusd: int
    launched_by: str
    launched_at_ms: int
    finished_at_ms: int | None
    # Null once its tasks and traces are erased.
    content_expires_at_ms: int | None


class CampaignPage(View, frozen=True):
    items: list[Campaign]
    next_cursor: str | None


class CampaignReport(View, frozen=True):
    campaign: Campaign
    clusters: list[Cluster]
    # The one that the campaign proposed, or that it backtests.
    remediation: Remediation | None
    sessions: list[Session]


def read_campaign(tx: Connection, actor: Actor, organization_id: str, campaign_id: str) -> Campaign:
    return view_campaign(tx, open_campaign(tx, actor, organization_id, campaign_id, "evals:read"))


def list_campaigns(
    tx: Connection, actor: Actor, organization_id: str, limit: int, cursor: str | None = None
) -> CampaignPage:
    """Newest first."""
    actor.require_scope(organization_id, "evals:read")
    get_organization(tx, actor, organization_id)
    check_page_size(limit, MAX_CAMPAIGNS_PER_PAGE)
    query = select(campaigns).filter_by(organization_id=organization_id)
    time = campaigns.c.launched_at_ms
    found, next_cursor = newest_page(tx, query, time, StoredCampaign, limit, cursor)
    return CampaignPage([view_campaign(tx, each) for each in found], next_cursor)


def read_report(
    tx: Connection, actor: Actor, organization_id: str, campaign_id: str
) -> CampaignReport:
    """While the campaign runs, it covers what has been scored so far."""
    campaign = open_campaign(tx, actor, organization_id, campaign_id, "evals:read")
    sessions = load_sessions(tx, campaign.id)
    clusters, remediation = cluster_failures(campaign.id, sessions), find_remediation(tx, campaign)
    return CampaignReport(view_campaign(tx, campaign), clusters, remediation, sessions)


def view_campaign(tx: Connection, campaign: StoredCampaign) -> Campaign:
    stored = msgspec.structs.asdict(campaign)
    exposure = read_exposure(tx, campaign.limit)
    blockers = (
        read_blockers(tx, CAMPAIGN_JOB, [campaign.id]) if campaign.status == "running" else {}
    )
    return Campaign(
        **msgspec.structs.asdict(stored.pop("plan")),
        **stored,
        blocker=blockers.get(campaign.id),
        results=list(tally_arms(tx, campaign).values()),
        cost_microusd=exposure.settled_microusd,
        cost_credits=credits_of(exposure.settled_microusd),
        uncertain_microusd=exposure.uncertain_microusd,
    )


def tally_arms(tx: Connection, campaign: StoredCampaign) -> dict[Arm, ArmTally]:
    outcome = trajectories.c.arm, trajectories.c.passed
    query = select(*outcome, func.count()).filter_by(campaign_id=campaign.id).group_by(*outcome)
    counts = {(arm, passed): count for arm, passed, count in tx.execute(query)}
    return {
        arm: ArmTally(arm, *(counts.get((arm, passed), 0) for passed in (True, False, None)))
        for arm in campaign.plan.arms
    }
