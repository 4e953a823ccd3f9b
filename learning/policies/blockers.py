"""What a policy is waiting for, and what to do about it."""

from collections.abc import Iterable, Iterator
from types import MappingProxyType
from typing import Literal, get_args

import msgspec

from learning.calls.model import WaitingError
from learning.policies.config import PolicyConfig
from learning.policies.consents import Consent
from learning.policies.contracts import Contract
from learning.policies.costs import Costs
from ledger.accounts.organizations import Organization
from ledger.clock import date_of, day_of
from ledger.database.rows import View
from ledger.money import format_usd

Stage = Literal["intake", "review", "validation", "canary", "monitoring", "calibration"]

_REMEDIES = MappingProxyType(
    {
        "daily_cap_reached": "Raise `dailyCapMicrousd`.",
        "monthly_cap_reached": "Raise `monthlyCapMicrousd`.",
        "daily_ceiling_reached": "Ask the operator to run `budget learning --daily-usd`.",
        "monthly_ceiling_reached": "Ask the operator to run `budget learning --monthly-usd`.",
        "uncertain_call": "Find it with `dharma-gateway ledger uncertain`, and settle it with "
        "`ledger reconcile`.",
        "provider_refused": "Check the credential, and that its project may call the model.",
        "model_not_priced": "Have the price added, or set another `graderModel`.",
        "no_credential": "Give the binding a credential. A worker needs GEMINI_API_KEY too.",
        "calibration_set_withheld": "Submit a set that passes every check, and bind it.",
        "job_failed": "Ask the operator to read the log.",
    }
)


class Blocker(View, frozen=True):
    code: str
    # The first stage that it holds up. Serving is never one.
    stage: Stage
    message: str
    next_step: str


class PolicyFacts(msgspec.Struct, frozen=True):
    config: PolicyConfig
    organization: Organization
    consent: Consent
    contract: Contract
    is_study_on_enrolled_endpoint: bool
    # The policy's BYOK bindings that hold no credential.
    empty_binding_ids: frozenset[str]
    costs: Costs


def find_blockers(facts: PolicyFacts, work_blockers: Iterable[Blocker]) -> list[Blocker]:
    """Those that follow from `facts`, with `work_blockers`: by stage, and each code once."""
    standing = (
        *_intake_blockers(facts),
        *_review_blockers(facts),
        *_validation_blockers(facts),
        *_calibration_blockers(facts.config),
    )
    by_code: dict[str, Blocker] = {}
    for blocker in (*standing, *work_blockers):
        by_code.setdefault(blocker.code, blocker)
    return sorted(by_code.values(), key=lambda blocker: get_args(Stage).index(blocker.stage))


def blocker_of(waiting: WaitingError, stage: Stage) -> Blocker:
    next_step = _REMEDIES.get(waiting.code, "Nothing: it is tried again by itself.")
    return Blocker(waiting.code, stage, waiting.message, next_step)


def _intake_blockers(facts: PolicyFacts) -> Iterator[Blocker]:
    if facts.organization.suspended:
        yield Blocker(
            "organization_suspended",
            "intake",
            "The organization is suspended.",
            "Ask the operator to lift the suspension.",
        )
    if not facts.organization.learning_granted:
        yield Blocker(
            "entitlement_required",
            "intake",
            "The operator has not granted learning to the organization.",
            f"Ask the operator to run `dharma-gateway org set {facts.organization.id} --learning`.",
        )
    if facts.consent.withdrawn_at_ms is not None:
        yield Blocker(
            "consent_withdrawn",
            "intake",
            "The consent has been withdrawn, so nothing is kept.",
            "Grant a new consent and set it as `evidencePolicyId`.",
        )
    if facts.config.state == "paused":
        yield Blocker(
            "policy_paused",
            "intake",
            "The policy is paused. Its partial batch is kept.",
            "Set `state` to `enabled`, or run `dharma-gateway learning resume`.",
        )
    if facts.is_study_on_enrolled_endpoint:
        yield Blocker(
            "study_endpoint_enrolled",
            "intake",
            "A study takes no evidence on an endpoint that another policy enrols.",
            "Create the study on an endpoint of its own.",
        )


def _review_blockers(facts: PolicyFacts) -> Iterator[Blocker]:
    if facts.contract.state != "active":
        yield Blocker(
            "contract_inactive",
            "review",
            f"The evaluation contract is {facts.contract.state}.",
            "Activate it, or set an active one as `evaluationContractId`.",
        )
    if facts.config.evaluation_binding_id in facts.empty_binding_ids:
        yield _empty_binding("evaluation", "review", facts.config.evaluation_binding_id)
    for period, costs in (("daily", facts.costs.daily), ("monthly", facts.costs.monthly)):
        if not costs.remaining_microusd:
            wait = f", or wait until {date_of(day_of(costs.resets_at_ms))} 00:00 UTC"
            yield Blocker(
                f"{period}_cap_reached",
                "review",
                f"Nothing is left of the {period} cap of {format_usd(costs.cap_microusd)}.",
                f"Raise `{period}CapMicrousd`{wait if costs.cap_microusd else ''}.",
            )


def _validation_blockers(facts: PolicyFacts) -> Iterator[Blocker]:
    if (binding_id := facts.config.generation_binding_id) is None:
        yield Blocker(
            "generation_binding_missing",
            "validation",
            "With no generation binding, no request can be replayed.",
            "Set `generationBindingId`.",
        )
    elif binding_id in facts.empty_binding_ids:
        yield _empty_binding("generation", "validation", binding_id)
    if facts.config.validation_evidence_contract is None:
        yield Blocker(
            "evidence_contract_missing",
            "validation",
            "Nothing says yet which requests are representative.",
            "Set `validationEvidenceContract`."
            if facts.config.study_scope
            else "Nothing: that is derived from the first window.",
        )


def _calibration_blockers(config: PolicyConfig) -> Iterator[Blocker]:
    if config.rubric_learning == "calibrated_automatic" and config.calibration_set_id is None:
        yield Blocker(
            "calibration_set_missing",
            "calibration",
            "With no calibration set, no grader can pass calibration.",
            "Set `calibrationSetId` to an admitted reference set, or `rubricLearning` to `off`.",
        )


def _empty_binding(role: str, stage: Stage, binding_id: str) -> Blocker:
    return Blocker(
        f"{role}_binding_empty",
        stage,
        f"The {role} binding holds no Google credential.",
        f"Add one with `dharma-gateway binding add --binding {binding_id}`.",
    )
