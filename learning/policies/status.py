"""Where a policy stands. Every figure comes from a counter, so its size does not slow the read."""

import msgspec
from sqlalchemy import Connection, select

from learning.evidence.progress import Progress, read_progress
from learning.policies.access import is_crowded_out, open_policy
from learning.policies.blockers import Blocker, Circumstances, find_blockers
from learning.policies.config import PolicyConfig
from learning.policies.consents import load_consent
from learning.policies.contracts import load_contract
from learning.policies.costs import Costs, read_costs
from learning.policies.policy import Policy
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import get_organization
from ledger.accounts.tables import bindings, credentials


class PolicyStatus(Policy, frozen=True):
    progress: Progress
    costs: Costs
    blockers: list[Blocker]


def read_policy(
    tx: Connection, actor: Actor, organization_id: str, policy_id: str, at_ms: int
) -> PolicyStatus:
    policy = open_policy(tx, actor, organization_id, policy_id, "evals:read")
    now = Circumstances(
        config=policy.config,
        organization=get_organization(tx, actor, organization_id),
        consent=load_consent(tx, organization_id, policy.config.evidence_policy_id),
        contract=load_contract(tx, organization_id, policy.config.evaluation_contract_id),
        crowded_out=is_crowded_out(tx, policy),
        empty_binding_ids=_empty_binding_ids(tx, policy.config),
        progress=read_progress(tx, policy),
        costs=read_costs(tx, policy, at_ms),
    )
    return PolicyStatus(
        **msgspec.structs.asdict(policy),
        progress=now.progress,
        costs=now.costs,
        blockers=find_blockers(now),
    )


def _empty_binding_ids(tx: Connection, config: PolicyConfig) -> frozenset[str]:
    """A managed pool can draw on GEMINI_API_KEY, which the database knows nothing of."""
    named = bindings.c.id.in_([config.generation_binding_id, config.evaluation_binding_id])
    held = select(credentials.c.id).where(credentials.c.binding_id == bindings.c.id).exists()
    return frozenset(
        tx.scalars(select(bindings.c.id).filter_by(funding="byok").where(named, ~held))
    )
