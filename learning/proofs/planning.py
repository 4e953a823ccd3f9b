"""Pricing a proof, and creating one: a paused study policy on an endpoint of its own."""

from typing import Annotated

import msgspec
from msgspec import Meta
from sqlalchemy import Connection, func, insert, select

from learning.judges.judge import Grader
from learning.policies.config import DEFAULT_GRADER_MODEL, PolicyConfig, StudyScope
from learning.policies.contracts import install_starter_contract
from learning.policies.editing import create_policy
from learning.policies.forecast import GRADE_USAGE
from learning.policies.policy import Policy
from learning.policies.tariffs import tariff_of
from learning.proofs.cases import SET_SIZES, contract_for
from learning.proofs.proof import Proof
from learning.proofs.tables import proofs
from ledger.accounts.actors import Actor
from ledger.accounts.bindings import get_binding
from ledger.accounts.endpoints import create_endpoint
from ledger.accounts.names import checked_name
from ledger.accounts.organizations import begin_change
from ledger.database.rows import View
from ledger.money import Microusd
from wire.usage import Demand

# About one reference in seven is graded twice more.
_CALIBRATION_CALLS = 130
# From the review on, counted in grades: both arms of 120 cases are replayed and graded, a third of
# them twice more, and the review, the proposals and the drafts' trials come to about sixty.
CALLS_AFTER_CALIBRATION = 700
_BYTES_PER_TOKEN = 4
# Of a larger case, most is media, which takes far fewer tokens than its bytes suggest.
_MOST_CASE_TOKENS = 50_000


class ProofPlan(View, frozen=True, forbid_unknown_fields=True):
    """Proofs with one `studyId` are the versions of one study."""

    study_id: Annotated[str, Meta(min_length=1, max_length=80)]
    binding_id: str
    evidence_policy_id: str
    budget_microusd: Microusd
    model: str = DEFAULT_GRADER_MODEL
    purpose: Annotated[str, Meta(max_length=1000)] = ""


class Estimate(View, frozen=True):
    model: str
    calls: int
    cost_microusd: int
    # With room to reserve one call that sets no output limit.
    budget_microusd: int


def estimate_proof(
    tx: Connection,
    actor: Actor,
    organization_id: str,
    binding_id: str,
    model: str,
    size_bytes: int,
    at_ms: int,
) -> Estimate:
    """For cases of that size in all. Every call is taken to cost what a grade does."""
    get_binding(tx, actor, organization_id, binding_id)
    tariff = tariff_of(tx, actor, organization_id, binding_id, model, at_ms)
    case_tokens = min(size_bytes // sum(SET_SIZES.values()) // _BYTES_PER_TOKEN, _MOST_CASE_TOKENS)
    usage = msgspec.structs.replace(
        GRADE_USAGE, input_tokens=GRADE_USAGE.input_tokens + case_tokens
    )
    calls = _CALIBRATION_CALLS + CALLS_AFTER_CALIBRATION
    cost = calls * tariff.cost_microusd(usage)
    hold = tariff.worst_case_microusd(Demand())
    return Estimate(model, calls, cost, cost + hold)


def create_proof(tx: Connection, actor: Actor, organization_id: str, plan: ProofPlan) -> Policy:
    begin_change(tx, actor, organization_id)
    study_id = checked_name(plan.study_id)
    earlier = select(func.count()).select_from(proofs)
    earlier = earlier.filter_by(organization_id=organization_id, study_id=study_id)
    version = tx.execute(earlier).scalar_one() + 1
    name = f"proof-{study_id}-v{version}"
    endpoint = create_endpoint(tx, actor, organization_id, name, plan.binding_id)
    config = PolicyConfig(
        schema="dharma.learning-policy/v1",
        name=name,
        endpoint_id=endpoint.id,
        evaluation_contract_id=install_starter_contract(tx, actor, organization_id).id,
        evidence_policy_id=plan.evidence_policy_id,
        generation_binding_id=plan.binding_id,
        evaluation_binding_id=plan.binding_id,
        batch_size=100,
        promotion_mode="automatic_gated",
        daily_cap_microusd=plan.budget_microusd,
        monthly_cap_microusd=plan.budget_microusd,
        state="paused",
        rubric_learning="calibrated_automatic",
        study_scope=StudyScope(study_id, plan.purpose),
        grader_model=plan.model,
        validation_evidence_contract=contract_for(plan.model),
    )
    policy = create_policy(tx, actor, organization_id, config)
    # A model with no price could never be called.
    tariff_of(tx, actor, organization_id, plan.binding_id, plan.model, policy.created_at_ms)
    proof = Proof(
        id=policy.id,
        organization_id=organization_id,
        endpoint_id=endpoint.id,
        study_id=study_id,
        version=version,
        grader=Grader(plan.model),
        planned_microusd=plan.budget_microusd,
        created_at_ms=policy.created_at_ms,
    )
    tx.execute(insert(proofs), msgspec.to_builtins(proof))
    return policy
