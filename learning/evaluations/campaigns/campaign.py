"""A campaign: what is asked for, what preflight makes of it, and what is stored at launch."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from sqlalchemy import Connection, select

from learning.calls.limits import Limit
from learning.evaluations.campaigns.package import (
    MAX_TASKS,
    Arm,
    CampaignContract,
    GateId,
    Json,
    Label,
)
from learning.evaluations.campaigns.tables import campaigns
from ledger.accounts.actors import Actor, Scope
from ledger.accounts.bindings import Funding
from ledger.accounts.names import MAX_NAME_LENGTH
from ledger.database.rows import View, fetch_one
from ledger.errors import NotFoundError

CAMPAIGN_JOB = "campaign"

IntegrationMode = Literal["observe_existing_runtime", "migrate_to_dharma_managed"]
Status = Literal["running", "completed", "cancelled"]
Decision = Literal["pass", "fail"]
DataRole = Literal["source", "held_out", "regression_control"]


class CampaignRequest(View, frozen=True, forbid_unknown_fields=True):
    """`tasks` and `evaluationContract` are a task package's, whose JSON Schema describes them.

    With `maximumCredits`, a campaign that could cost more is refused. So is any `automationMode`.
    """

    name: Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
    agent_id: str
    arms: Annotated[tuple[Arm, ...], Meta(min_length=1, max_length=3)]
    evaluation_contract: Json
    tasks: Annotated[tuple[Json, ...], Meta(min_length=1, max_length=MAX_TASKS)]
    package_id: Label | None = None
    integration_mode: IntegrationMode = "observe_existing_runtime"
    description: Annotated[str, Meta(max_length=2000)] = ""
    topic_category: Label | None = None
    policy_candidate_id: str | None = None
    maximum_credits: Annotated[int, Meta(ge=0)] | None = None
    automation_mode: Literal["continuous_100"] | None = None


class Plan(View, frozen=True):
    """What a launch runs, and the most that it may cost. It holds no task."""

    name: str
    description: str
    topic_category: str | None
    package_id: str | None
    product_scope: Literal["evaluation_runs"]
    integration_mode: IntegrationMode
    # The agent that is run is a copy, so this is never production telemetry.
    evidence_class: Literal["evaluation_evidence"]
    agent_id: str
    agent_revision: int
    model: str
    endpoint_id: str
    binding_id: str
    funding: Funding
    task_count: int
    trajectory_count: int
    arms: tuple[Arm, ...]
    hard_gates: tuple[GateId, ...]
    evaluation_contract: CampaignContract
    # A keyed hash of the tasks and the contract.
    test_revision: str
    policy_candidate_id: str | None
    maximum_credits: int
    maximum_microusd: int

    @property
    def primary_arm(self) -> Arm:
        return self.evaluation_contract.comparison.primary_arm


class StoredCampaign(msgspec.Struct, frozen=True):
    id: str
    organization_id: str
    plan: Plan
    status: Status
    release_decision: Decision | None
    launched_by: str
    launched_at_ms: int
    finished_at_ms: int | None
    content_expires_at_ms: int | None

    @property
    def limit(self) -> Limit:
        cap_microusd = self.plan.maximum_microusd
        return Limit(name="preauthorization", cap_microusd=cap_microusd, key_ids=(self.id,))


def open_campaign(
    tx: Connection, actor: Actor, organization_id: str, campaign_id: str, scope: Scope
) -> StoredCampaign:
    actor.require_scope(organization_id, scope)
    query = select(campaigns).filter_by(id=campaign_id, organization_id=organization_id)
    if campaign := fetch_one(tx, query, StoredCampaign):
        return campaign
    raise NotFoundError("There is no such campaign.")


def load_campaign(tx: Connection, campaign_id: str, *, lock: bool = False) -> StoredCampaign:
    query = select(campaigns).filter_by(id=campaign_id)
    row = tx.execute(query.with_for_update(key_share=True) if lock else query).one()
    return msgspec.convert(row, StoredCampaign, from_attributes=True)
