"""Handing a validated remediation to the release process. Only an admin's own call does this."""

from sqlalchemy import Connection

from learning.calls.model import WaitingError
from learning.evaluations.campaigns.remediations import (
    Remediation,
    load_remediation,
    move_remediation,
)
from learning.judges.proposals import RuleEdit
from learning.policies.access import open_policy, require_intake
from learning.release.candidate import Candidate, Source
from learning.release.opening import open_release
from learning.release.release import load_releases
from learning.release.tables import releases
from learning.review.drafting import SkillInForce, apply_edits, load_in_force, write_skill
from learning.review.reviews import current_judge
from learning.review.screening import is_alike
from ledger.accounts.actors import Actor
from ledger.accounts.vault import MasterKeys
from ledger.errors import ConflictError
from wire.skill import TrustedKeys


def hand_off(
    tx: Connection,
    actor: Actor,
    organization_id: str,
    keys: MasterKeys,
    trusted: TrustedKeys,
    candidate_id: str,
    policy_id: str,
    at_ms: int,
) -> Remediation:
    """It serves nothing: the release is validated on the endpoint's own traffic, like any other."""
    actor.require_admin(organization_id)
    policy = open_policy(tx, actor, organization_id, policy_id, "evals:read")
    remediation = load_remediation(tx, organization_id, candidate_id, lock=True)
    if load_releases(tx, policy.endpoint_id, releases.c.id == remediation.release_id):
        return remediation
    if remediation.state != "validated":
        raise ConflictError(
            f"The candidate is {remediation.state}. It is handed off once, after it has passed "
            "its held-out backtest.",
            code="candidate_not_validated",
        )
    require_intake(tx, policy)
    try:
        in_force = load_in_force(tx, keys, trusted, policy, at_ms)
    except WaitingError as waiting:
        raise ConflictError(waiting.message, code=waiting.code) from None
    candidate, grader = _merged(remediation, in_force), current_judge(tx, policy).grader
    release = open_release(tx, keys, trusted, policy, candidate, grader, at_ms)
    move_remediation(
        tx, candidate_id, "handed_off", at_ms, release_id=release.id, handed_off_by=actor.name
    )
    return load_remediation(tx, organization_id, candidate_id)


def _merged(remediation: Remediation, in_force: SkillInForce) -> Candidate:
    """The endpoint's whole skill, with the candidate's rules added."""
    if any(is_alike(rule.text, bad.text) for rule in remediation.rules for bad in in_force.harmful):
        raise ConflictError("One of its rules has harmed this endpoint.", code="harmed_before")
    reason = "It passed a held-out backtest."
    edits = [RuleEdit("add", r.id, reason, r.text, r.family_ids) for r in remediation.rules]
    draft = apply_edits(in_force.baseline.rules, edits, {}, in_force.room_bytes)
    if draft.refused:
        raise ConflictError(
            "The endpoint's skill has no room for the rules. Raise the policy's `maxSkillBytes`.",
            code="skill_too_long",
        )
    if draft.rules == in_force.baseline.rules:
        raise ConflictError("The endpoint's skill has these rules already.", code="no_change")
    text = write_skill(in_force.manual_text, draft.rules)
    return Candidate(
        text, draft.rules, Source("campaign", remediation.campaign_id), in_force.baseline.revision
    )
