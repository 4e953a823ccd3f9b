"""What a policy is waiting for, and what to do about it."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from learning.evidence.progress import Progress
from learning.policies.config import PolicyConfig
from learning.policies.consents import Consent
from learning.policies.contracts import Contract
from learning.policies.costs import Costs
from ledger.accounts.organizations import Organization
from ledger.clock import date_of, day_of
from ledger.database.rows import View
from ledger.money import format_usd

Stage = Literal["intake", "review", "validation", "calibration"]

# Four requests in five are drawn for learning, and the fifth is held out.
_REQUESTS_PER_MEMBER = 1.25


class Blocker(View, frozen=True):
    code: str
    # The first stage that it holds up. Serving is never one.
    stage: Stage
    message: str
    next_step: str


class Circumstances(msgspec.Struct, frozen=True):
    config: PolicyConfig
    organization: Organization
    consent: Consent
    contract: Contract
    crowded_out: bool
    # The policy's BYOK bindings that hold no credential.
    empty_binding_ids: frozenset[str]
    progress: Progress
    costs: Costs


def find_blockers(now: Circumstances) -> list[Blocker]:
    """In the order of the stages."""
    return [*_of_intake(now), *_of_review(now), *_of_validation(now), *_of_calibration(now.config)]


def _of_intake(now: Circumstances) -> Iterator[Blocker]:
    if now.organization.suspended:
        yield Blocker(
            "organization_suspended",
            "intake",
            "The organization is suspended.",
            "Ask the operator to lift the suspension.",
        )
    if not now.organization.learning_granted:
        yield Blocker(
            "entitlement_required",
            "intake",
            "The operator has not granted learning to the organization.",
            f"Ask the operator to run `dharma-gateway org set {now.organization.id} --learning`.",
        )
    if now.consent.withdrawn_at_ms is not None:
        yield Blocker(
            "consent_withdrawn",
            "intake",
            "The consent has been withdrawn, so nothing is kept.",
            "Grant a new consent and set it as `evidencePolicyId`.",
        )
    if now.config.state == "paused":
        yield Blocker(
            "policy_paused",
            "intake",
            "The policy is paused. Its partial batch is kept.",
            "Set `state` to `enabled`, or run `dharma-gateway learning resume`.",
        )
    if now.crowded_out:
        yield Blocker(
            "study_endpoint_enrolled",
            "intake",
            "A study takes no evidence on an endpoint that another policy enrols.",
            "Create the study on an endpoint of its own.",
        )


def _of_review(now: Circumstances) -> Iterator[Blocker]:
    if now.contract.state != "active":
        yield Blocker(
            "contract_inactive",
            "review",
            "The evaluation contract is retired.",
            "Activate it, or set an active one as `evaluationContractId`.",
        )
    if now.config.evaluation_binding_id in now.empty_binding_ids:
        yield _empty_binding("evaluation", "review", now.config.evaluation_binding_id)
    for period, costs in (("daily", now.costs.daily), ("monthly", now.costs.monthly)):
        if not costs.remaining_microusd:
            wait = f", or wait until {date_of(day_of(costs.resets_at_ms))} 00:00 UTC"
            yield Blocker(
                f"{period}_cap_reached",
                "review",
                f"Nothing is left of the {period} cap of {format_usd(costs.cap_microusd)}.",
                f"Raise `{period}CapMicrousd`{wait if costs.cap_microusd else ''}.",
            )
    yield _windows(now.progress)


def _windows(progress: Progress) -> Blocker:
    if queued := progress.windows - progress.expired_windows:
        return Blocker(
            "windows_unreviewed",
            "review",
            f"Frozen windows that have not been reviewed: {queued}. "
            "This version of the gateway collects evidence, and does not review it.",
            "Read them under the policy's `/windows`. Their content is kept until it expires.",
        )
    missing = progress.batch_size - progress.partial_batch
    return Blocker(
        "awaiting_traffic",
        "review",
        f"The next window has {progress.partial_batch} of its {progress.batch_size} requests.",
        f"Send about {round(missing * _REQUESTS_PER_MEMBER)} more: a fifth of traffic is held out.",
    )


def _of_validation(now: Circumstances) -> Iterator[Blocker]:
    if (binding_id := now.config.generation_binding_id) is None:
        yield Blocker(
            "generation_binding_missing",
            "validation",
            "With no generation binding, no request can be replayed.",
            "Set `generationBindingId`.",
        )
    elif binding_id in now.empty_binding_ids:
        yield _empty_binding("generation", "validation", binding_id)
    if now.config.validation_evidence_contract is None:
        yield Blocker(
            "evidence_contract_missing",
            "validation",
            "Nothing says yet which requests are representative.",
            "Set `validationEvidenceContract`.",
        )


def _of_calibration(config: PolicyConfig) -> Iterator[Blocker]:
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
