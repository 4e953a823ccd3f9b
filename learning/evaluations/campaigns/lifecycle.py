"""A campaign's end: finishing, cancelling and erasing."""

from sqlalchemy import Connection, select, update

from learning.calls.limits import lock_spending
from learning.calls.steps import forget
from learning.evaluations.campaigns.campaign import (
    Decision,
    StoredCampaign,
    load_campaign,
    open_campaign,
)
from learning.evaluations.campaigns.catalog import Campaign, tally_arms, view_campaign
from learning.evaluations.campaigns.remediations import propose_remediation, settle_backtest
from learning.evaluations.campaigns.tables import campaigns, sessions, trajectories
from ledger.accounts.actors import Actor
from ledger.database.engine import Database
from ledger.database.rows import fetch_one


def cancel_campaign(
    tx: Connection, actor: Actor, organization_id: str, campaign_id: str, at_ms: int
) -> Campaign:
    """No further call leaves. A campaign that has ended stays as it is."""
    campaign = open_campaign(tx, actor, organization_id, campaign_id, "evals:run")
    end_campaign(tx, campaign, at_ms)
    return view_campaign(tx, load_campaign(tx, campaign_id))


def erase_campaign(
    tx: Connection, actor: Actor, organization_id: str, campaign_id: str, at_ms: int
) -> Campaign:
    """Cancel it if it runs, and erase its tasks and traces. Its verdicts stay."""
    actor.require_admin(organization_id)
    _erase_content(tx, open_campaign(tx, actor, organization_id, campaign_id, "evals:run"), at_ms)
    return view_campaign(tx, load_campaign(tx, campaign_id))


async def expire_campaign(database: Database, at_ms: int) -> bool:
    """Erase the content of one campaign whose time is up, and say whether there was one."""
    overdue = select(campaigns).where(campaigns.c.content_expires_at_ms <= at_ms).limit(1)
    if campaign := await database.read(fetch_one, overdue, StoredCampaign):
        await database.write(_erase_content, campaign, at_ms)
        await database.scrub()
    return campaign is not None


def end_campaign(tx: Connection, campaign: StoredCampaign, at_ms: int) -> None:
    """It is completed if every trajectory was scored, and otherwise cancelled."""
    # So that no call is reserved, and no answer kept, once the answers are forgotten.
    lock_spending(tx, campaign.organization_id)
    if load_campaign(tx, campaign.id, lock=True).status != "running":
        return
    pending = update(trajectories).filter_by(campaign_id=campaign.id, status="pending")
    status = "cancelled" if tx.execute(pending.values(status="cancelled")).rowcount else "completed"
    decision = _decide(tx, campaign)
    ours = update(campaigns).filter_by(id=campaign.id)
    tx.execute(ours.values(status=status, release_decision=decision, finished_at_ms=at_ms))
    forget(tx, campaign.id)
    if candidate_id := campaign.plan.policy_candidate_id:
        settle_backtest(tx, candidate_id, decision, at_ms)
    elif status == "completed":
        propose_remediation(tx, campaign, at_ms)


def _decide(tx: Connection, campaign: StoredCampaign) -> Decision | None:
    """One failure in the primary arm decides it, so cancelling cannot hide one."""
    primary = tally_arms(tx, campaign)[campaign.plan.primary_arm]
    if primary.failed:
        return "fail"
    return None if primary.unscored else "pass"


def _erase_content(tx: Connection, campaign: StoredCampaign, at_ms: int) -> None:
    end_campaign(tx, campaign, at_ms)
    tx.execute(update(sessions).filter_by(campaign_id=campaign.id).values(sealed_task=None))
    tx.execute(update(trajectories).filter_by(campaign_id=campaign.id).values(sealed_trace=None))
    tx.execute(update(campaigns).filter_by(id=campaign.id).values(content_expires_at_ms=None))
