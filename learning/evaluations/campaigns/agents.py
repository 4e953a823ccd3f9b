"""The agent that a campaign runs: setting one up, and what each arm makes of it."""

from sqlalchemy import Connection

from learning.evaluations.campaigns.campaign import load_campaign
from learning.evaluations.campaigns.package import Arm, CampaignContract
from learning.evaluations.campaigns.prompts import Setup
from learning.evaluations.campaigns.remediations import Remediation
from learning.policies.agents import (
    Agent,
    AgentRevision,
    Behaviour,
    create_agent,
    find_revision,
    load_instruction,
    revise_agent,
)
from ledger.accounts.actors import Actor
from ledger.accounts.endpoints import create_endpoint
from ledger.accounts.vault import MasterKeys
from ledger.errors import ConflictError


def set_up_agent(
    tx: Connection,
    actor: Actor,
    organization_id: str,
    keys: MasterKeys,
    name: str,
    binding_id: str,
    behaviour: Behaviour,
) -> Agent:
    """It gets an endpoint of its own name, since a campaign must stay off production's."""
    endpoint = create_endpoint(tx, actor, organization_id, name, binding_id)
    agent = create_agent(tx, actor, organization_id, name, endpoint.id, dedicated_endpoint=False)
    revise_agent(tx, actor, organization_id, keys, agent.id, behaviour)
    return agent


def revision_to_run(tx: Connection, agent_id: str, tested: Remediation | None) -> AgentRevision:
    """A backtest runs the revision that failed, so that a pass is the candidate's doing."""
    source = tested and load_campaign(tx, tested.campaign_id).plan
    if source and source.agent_id != agent_id:
        raise ConflictError("The candidate was proposed for another agent.", code="agent_mismatch")
    if revision := find_revision(tx, agent_id, source.agent_revision if source else None):
        return revision
    raise ConflictError(
        "The agent has no model yet. Give it a revision, with `dharma-gateway agent revise` or "
        "a POST to its `/revisions`.",
        code="agent_not_runnable",
    )


def load_setups(
    tx: Connection,
    keys: MasterKeys,
    organization_id: str,
    revision: AgentRevision,
    contract: CampaignContract,
    tested: Remediation | None,
) -> dict[Arm, Setup]:
    """A backtest runs the arm that failed, changed only by the candidate's rules."""
    instruction = load_instruction(tx, keys, organization_id, revision)

    def setup(arm: Arm, rules: str = "") -> Setup:
        stateful = arm == "stateful_dharma_runtime"
        return Setup(instruction, revision.tools, stateful, contract.operational_criteria, rules)

    if tested is None:
        return {arm: setup(arm) for arm in ("direct_baseline", "stateful_dharma_runtime")}
    failed_arm = load_campaign(tx, tested.campaign_id).plan.primary_arm
    return {"held_out_backtest": setup(failed_arm, tested.text)}
