"""Remediation candidates: proposed by a failed campaign, and settled by one held-out backtest."""

from collections import Counter
from typing import Literal

import msgspec
from sqlalchemy import Connection, insert, select, update

from learning.evaluations.campaigns.campaign import Decision, StoredCampaign
from learning.evaluations.campaigns.clusters import cluster_id, rule_for
from learning.evaluations.campaigns.tables import remediations, trajectories
from learning.release.candidate import SkillRule
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import get_organization
from ledger.database.rows import View, fetch_one, new_id
from ledger.errors import ConflictError, NotFoundError
from ledger.paging import check_page_size, newest_page

RemediationState = Literal["proposed", "backtesting", "validated", "rejected", "handed_off"]


class Remediation(View, frozen=True):
    id: str
    organization_id: str
    campaign_id: str
    # Each cites the cluster that it answers.
    rules: tuple[SkillRule, ...]
    state: RemediationState
    # The tasks and contract of its first backtest. It can be tested on no others.
    test_revision: str | None
    backtest_id: str | None
    release_id: str | None
    handed_off_by: str | None
    created_at_ms: int
    updated_at_ms: int

    @property
    def text(self) -> str:
        return "\n".join(f"- {rule.text}" for rule in self.rules)

    def require_testable(self, test_revision: str) -> None:
        """Trying again until it passes would prove nothing."""
        if self.state != "proposed":
            raise ConflictError(
                f"The candidate is {self.state}, and gets one backtest.", code="backtest_spent"
            )
        if self.test_revision not in (None, test_revision):
            raise ConflictError(
                "The candidate is bound to the tasks and contract of its cancelled backtest. "
                "Send those again.",
                code="test_revision_bound",
            )


class RemediationPage(View, frozen=True):
    items: list[Remediation]
    next_cursor: str | None


def propose_remediation(tx: Connection, campaign: StoredCampaign, at_ms: int) -> None:
    """One candidate for all that the primary arm failed, since a pass needs all of it mended."""
    rules = [
        SkillRule(f"campaign-{cause}", rule_for(cause), (cluster_id(campaign.id, cause),))
        for cause, _ in _count_breaches(tx, campaign).most_common()
    ]
    if rules:
        tx.execute(
            insert(remediations).values(
                id=new_id(),
                organization_id=campaign.organization_id,
                campaign_id=campaign.id,
                rules=msgspec.to_builtins(rules),
                state="proposed",
                created_at_ms=at_ms,
                updated_at_ms=at_ms,
            )
        )


def _count_breaches(tx: Connection, campaign: StoredCampaign) -> Counter[str]:
    """By gate or requirement. A trajectory with no answer is for the agent's owner to mend."""
    verdict = trajectories.c.verdict
    failed = select(verdict["failures"]).where(
        trajectories.c.campaign_id == campaign.id,
        trajectories.c.arm == campaign.plan.primary_arm,
        ~trajectories.c.passed,
        verdict["failureState"].as_string().is_(None),
    )
    failures = tx.scalars(failed.order_by(trajectories.c.position))
    return Counter(cause for some in failures for cause in dict.fromkeys(f["id"] for f in some))


def bind_backtest(tx: Connection, candidate_id: str, backtest: StoredCampaign) -> None:
    test_revision = backtest.plan.test_revision
    locked = load_remediation(tx, backtest.organization_id, candidate_id, lock=True)
    locked.require_testable(test_revision)
    bound = {"test_revision": test_revision, "backtest_id": backtest.id}
    move_remediation(tx, candidate_id, "backtesting", backtest.launched_at_ms, **bound)


def settle_backtest(
    tx: Connection, candidate_id: str, decision: Decision | None, at_ms: int
) -> None:
    if decision is None:
        move_remediation(tx, candidate_id, "proposed", at_ms)
    else:
        move_remediation(tx, candidate_id, "validated" if decision == "pass" else "rejected", at_ms)


def move_remediation(
    tx: Connection, candidate_id: str, state: RemediationState, at_ms: int, **columns: str
) -> None:
    ours = update(remediations).filter_by(id=candidate_id)
    tx.execute(ours.values(state=state, updated_at_ms=at_ms, **columns))


def list_remediations(
    tx: Connection, actor: Actor, organization_id: str, limit: int, cursor: str | None = None
) -> RemediationPage:
    """Newest first."""
    actor.require_scope(organization_id, "evals:read")
    get_organization(tx, actor, organization_id)
    check_page_size(limit)
    query = select(remediations).filter_by(organization_id=organization_id)
    time = remediations.c.created_at_ms
    return RemediationPage(*newest_page(tx, query, time, Remediation, limit, cursor))


def find_remediation(tx: Connection, campaign: StoredCampaign) -> Remediation | None:
    """The one that the campaign proposed, or that it backtests."""
    tested = campaign.plan.policy_candidate_id
    named = {"id": tested} if tested else {"campaign_id": campaign.id}
    return fetch_one(tx, select(remediations).filter_by(**named), Remediation)


def load_remediation(
    tx: Connection, organization_id: str, candidate_id: str, *, lock: bool = False
) -> Remediation:
    query = select(remediations).filter_by(id=candidate_id, organization_id=organization_id)
    if found := fetch_one(tx, query.with_for_update() if lock else query, Remediation):
        return found
    raise NotFoundError("There is no such remediation candidate.")
