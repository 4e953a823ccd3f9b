"""Enrolling an endpoint in learning: consent, contract, bindings and policy in one step."""

import msgspec
from sqlalchemy import Connection

from learning.policies.config import DEFAULT_GRADER_MODEL, PolicyConfig, PolicyState
from learning.policies.consents import ConsentTerms, grant_consent, load_consent
from learning.policies.contracts import install_starter_contract
from learning.policies.editing import create_policy, replace_policy
from learning.policies.policy import Policy, find_enrolled_policy
from ledger.accounts.actors import Actor
from ledger.accounts.endpoints import get_endpoint
from ledger.accounts.organizations import begin_change
from ledger.errors import NotFoundError


def enable_learning(
    tx: Connection,
    actor: Actor,
    organization_id: str,
    endpoint_id: str,
    daily_cap_microusd: int,
    monthly_cap_microusd: int,
    grader_model: str | None = None,
) -> Policy:
    """Record consent to keep content, and enrol. If enrolled, set caps and resume."""
    begin_change(tx, actor, organization_id)
    endpoint = get_endpoint(tx, actor, organization_id, endpoint_id)
    if policy := find_enrolled_policy(tx, endpoint_id):
        return amend_policy(
            tx,
            actor,
            policy,
            state="enabled",
            evidence_policy_id=_standing_consent_id(tx, actor, policy),
            daily_cap_microusd=daily_cap_microusd,
            monthly_cap_microusd=monthly_cap_microusd,
            grader_model=grader_model or policy.config.grader_model,
        )
    config = PolicyConfig(
        schema="dharma.learning-policy/v1",
        name=endpoint.name,
        endpoint_id=endpoint_id,
        evaluation_contract_id=install_starter_contract(tx, actor, organization_id).id,
        evidence_policy_id=grant_consent(tx, actor, organization_id, ConsentTerms()).id,
        generation_binding_id=endpoint.binding_id,
        evaluation_binding_id=endpoint.binding_id,
        batch_size=100,
        promotion_mode="automatic_gated",
        daily_cap_microusd=daily_cap_microusd,
        monthly_cap_microusd=monthly_cap_microusd,
        state="enabled",
        grader_model=grader_model or DEFAULT_GRADER_MODEL,
    )
    return create_policy(tx, actor, organization_id, config)


def set_learning_state(
    tx: Connection, actor: Actor, organization_id: str, endpoint_id: str, state: PolicyState
) -> Policy:
    begin_change(tx, actor, organization_id)
    return amend_policy(tx, actor, get_policy(tx, actor, organization_id, endpoint_id), state=state)


def get_policy(tx: Connection, actor: Actor, organization_id: str, endpoint_id: str) -> Policy:
    """The policy that captures an endpoint's traffic."""
    actor.require_scope(organization_id, "evals:read")
    get_endpoint(tx, actor, organization_id, endpoint_id)
    if policy := find_enrolled_policy(tx, endpoint_id):
        return policy
    raise NotFoundError(
        "The endpoint is not enrolled in learning. Run `dharma-gateway learning enable`."
    )


def amend_policy(tx: Connection, actor: Actor, policy: Policy, **changes: object) -> Policy:
    """Replace some fields. If they are already so, there is no new revision."""
    config = msgspec.structs.replace(policy.config, **changes)
    if config == policy.config:
        return policy
    return replace_policy(tx, actor, policy.organization_id, policy.id, policy.revision, config)


def _standing_consent_id(tx: Connection, actor: Actor, policy: Policy) -> str:
    """A withdrawn consent is granted anew on its own terms, never on wider ones."""
    consent = load_consent(tx, policy.organization_id, policy.config.evidence_policy_id)
    if consent.withdrawn_at_ms is None:
        return consent.id
    terms = msgspec.convert(consent, ConsentTerms, from_attributes=True)
    return grant_consent(tx, actor, policy.organization_id, terms).id
