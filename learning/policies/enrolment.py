"""Enrolling an endpoint in learning: consent, contract, bindings and policy in one step."""

import msgspec
from sqlalchemy import Connection, insert, select, update

from learning.policies.config import PolicyConfig, PolicyState
from learning.policies.contracts import install_starter_contract
from learning.policies.tables import consents, policies
from ledger.accounts.actors import Actor
from ledger.accounts.endpoints import get_endpoint
from ledger.accounts.organizations import begin_change
from ledger.clock import now_ms
from ledger.database.rows import View, fetch_one, new_id
from ledger.errors import ForbiddenError, NotFoundError


class Policy(View, frozen=True):
    id: str = msgspec.field(name="policyId")
    organization_id: str
    endpoint_id: str
    revision: int
    version: int
    config: PolicyConfig
    created_at_ms: int
    updated_at_ms: int


def enable_learning(
    tx: Connection,
    actor: Actor,
    organization_id: str,
    endpoint_id: str,
    daily_cap_microusd: int,
    monthly_cap_microusd: int,
) -> Policy:
    """Record the actor's consent to keep content, and enrol. Again, it sets caps and resumes."""
    if not begin_change(tx, actor, organization_id).learning_granted:
        raise ForbiddenError(
            "The operator has not granted learning to this organization.",
            code="entitlement_required",
        )
    endpoint = get_endpoint(tx, actor, organization_id, endpoint_id)
    if policy := _find_policy(tx, endpoint_id):
        consent_id = policy.config.evidence_policy_id
        if tx.scalar(select(consents.c.withdrawn_at_ms).where(consents.c.id == consent_id)):
            consent_id = _grant_consent(tx, actor, organization_id)
        return _revise(
            tx,
            policy,
            state="enabled",
            evidence_policy_id=consent_id,
            daily_cap_microusd=daily_cap_microusd,
            monthly_cap_microusd=monthly_cap_microusd,
        )
    config = PolicyConfig(
        name=endpoint.name,
        endpoint_id=endpoint_id,
        evaluation_contract_id=install_starter_contract(tx, organization_id),
        evidence_policy_id=_grant_consent(tx, actor, organization_id),
        generation_binding_id=endpoint.binding_id,
        evaluation_binding_id=endpoint.binding_id,
        daily_cap_microusd=daily_cap_microusd,
        monthly_cap_microusd=monthly_cap_microusd,
        state="enabled",
    )
    policy = Policy(new_id(), organization_id, endpoint_id, 1, 1, config, now_ms(), now_ms())
    tx.execute(insert(policies).values(_columns(policy)))
    return policy


def set_learning_state(
    tx: Connection, actor: Actor, organization_id: str, endpoint_id: str, state: PolicyState
) -> Policy:
    begin_change(tx, actor, organization_id)
    return _revise(tx, get_policy(tx, actor, organization_id, endpoint_id), state=state)


def get_policy(tx: Connection, actor: Actor, organization_id: str, endpoint_id: str) -> Policy:
    actor.require_scope(organization_id, "evals:read")
    get_endpoint(tx, actor, organization_id, endpoint_id)
    if policy := _find_policy(tx, endpoint_id):
        return policy
    raise NotFoundError("The endpoint is not enrolled in learning.")


def _find_policy(tx: Connection, endpoint_id: str) -> Policy | None:
    return fetch_one(tx, select(policies).where(policies.c.endpoint_id == endpoint_id), Policy)


def _grant_consent(tx: Connection, actor: Actor, organization_id: str) -> str:
    consent_id = new_id()
    tx.execute(insert(consents).values((consent_id, organization_id, actor.name, now_ms(), None)))
    return consent_id


def _revise(tx: Connection, policy: Policy, **changes: object) -> Policy:
    config = msgspec.structs.replace(policy.config, **changes)
    if config == policy.config:
        return policy
    revised = msgspec.structs.replace(
        policy,
        config=config,
        revision=policy.revision + 1,
        version=policy.version + policy.config.differs_in_substance(config),
        updated_at_ms=now_ms(),
    )
    tx.execute(update(policies).where(policies.c.id == policy.id).values(_columns(revised)))
    return revised


def _columns(policy: Policy) -> dict[str, object]:
    return msgspec.structs.asdict(policy) | {"config": msgspec.to_builtins(policy.config)}
