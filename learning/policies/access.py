"""The checks that every use of a policy begins with."""

from sqlalchemy import Connection, select

from learning.policies.consents import Consent, load_consent
from learning.policies.policy import Policy, find_enrolled_policy
from learning.policies.tables import policies
from ledger.accounts.actors import Actor, Scope
from ledger.accounts.tables import organizations
from ledger.database.rows import fetch_one
from ledger.errors import ConflictError, ForbiddenError, NotFoundError


def open_policy(
    tx: Connection, actor: Actor, organization_id: str, policy_id: str, scope: Scope
) -> Policy:
    actor.require_scope(organization_id, scope)
    query = select(policies).filter_by(id=policy_id, organization_id=organization_id)
    if policy := fetch_one(tx, query, Policy):
        return policy
    raise NotFoundError("There is no such learning policy.")


def require_intake(tx: Connection, policy: Policy) -> Consent:
    """The consent under which the policy takes pins and evidence now."""
    consent = require_consent(tx, policy)
    if policy.config.state == "paused":
        raise ConflictError(
            "The policy is paused, and takes no pins or evidence until an admin enables it.",
            code="policy_paused",
        )
    if is_study_on_enrolled_endpoint(tx, policy):
        raise ConflictError(
            "The study's endpoint is enrolled by another policy, whose lanes it must not "
            "disturb. Run the study on an endpoint of its own.",
            code="study_endpoint_enrolled",
        )
    return consent


def is_study_on_enrolled_endpoint(tx: Connection, policy: Policy) -> bool:
    """Such a study takes no evidence, since it would share the enrolling policy's lanes."""
    is_study = policy.enrolled_endpoint_id is None
    return is_study and find_enrolled_policy(tx, policy.endpoint_id) is not None


def require_consent(tx: Connection, policy: Policy) -> Consent:
    require_grant(tx, policy.organization_id)
    consent = load_consent(tx, policy.organization_id, policy.config.evidence_policy_id)
    consent.require_standing()
    return consent


def require_grant(tx: Connection, organization_id: str) -> None:
    flags = select(organizations.c.learning_granted, organizations.c.suspended)
    granted, suspended = tx.execute(flags.filter_by(id=organization_id)).one()
    if suspended:
        raise ForbiddenError(
            "The organization is suspended. Ask the operator to lift that.",
            code="organization_suspended",
        )
    if not granted:
        raise ForbiddenError(
            "The operator has not granted learning to this organization. Ask them to.",
            code="entitlement_required",
        )
