"""What a release leaves behind: a receipt for each decision, and a record of each compared pair.

They hold references and figures, never content.
"""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from sqlalchemy import Connection

from learning.release.canary import CanaryVerdict
from learning.release.monitoring import Watch
from learning.release.records import Records
from learning.release.release import Phase, Release, State, save_release
from learning.release.tables import comparisons, receipts
from learning.release.validation import Validation
from learning.skills.events import GATEWAY_ACTOR
from ledger.accounts.vault import MasterKeys
from ledger.database.rows import View

Kind = Literal[
    "freezing",
    "cohort",
    "validation",
    "signing",
    "assignment",
    "canary",
    "activation",
    "monitoring",
    "revalidation",
    "succession",
    "cancellation",
    "rollback",
]


class Cohort(View, frozen=True):
    number: int
    member_ids: tuple[str, ...]
    # Of the ids, one to a line.
    membership_hash: str


class Signing(View, frozen=True):
    revision: int
    hash: str
    key_id: str
    expires_at_ms: int


class Assignment(View, frozen=True):
    revision: int
    # Of the conversations in the skill's scope.
    canary_percent: int
    deadline_ms: int
    reserved_microusd: int


class Activation(View, frozen=True):
    revision: int
    # The first run that Google answered with the skill in it.
    first_run_id: str


class Revocation(View, frozen=True):
    revision: int
    # The newest that is left.
    serving_revision: int | None


class ReleaseReceipt(View, frozen=True, kw_only=True, omit_defaults=True):
    """One decision. It has only the details that go with its kind."""

    kind: Kind
    from_state: State
    to_state: State
    reason: str
    actor: str
    at_ms: int
    grader_calibrated: bool
    cohort: Cohort | None = None
    validation: Validation | None = None
    signing: Signing | None = None
    assignment: Assignment | None = None
    canary: CanaryVerdict | None = None
    activation: Activation | None = None
    monitoring: Watch | None = None
    revocation: Revocation | None = None


class ArmResult(View, frozen=True):
    replay_run_id: str
    grade_run_ids: tuple[str, ...]
    failed: bool
    schema_valid: bool | None
    # By dimension. None if the pair was not graded.
    scores: dict[str, float | None] | None
    # The mean of its scores.
    utility: float | None
    severe: bool
    # Of the replay. A refusal has no cost.
    cost_microusd: int | None
    latency_ms: int | None


class PairRecord(View, frozen=True, kw_only=True):
    """Both arms of one stored request."""

    member_id: str
    phase: Phase
    # 0 is a comparison. A later draw is one that checked a severe finding.
    draw: int
    baseline: ArmResult
    candidate: ArmResult
    outcome: Literal["win", "tie", "loss", "severe_regression", "incomparable"]
    # These three are set when it is recorded.
    cohort: int | None = None
    state_after: State = "pending"
    at_ms: int = 0


def receipts_of(tx: Connection, keys: MasterKeys, release: Release) -> Records[ReleaseReceipt]:
    return Records(tx, keys, release.organization_id, release.id, receipts, ReleaseReceipt)


def pairs_of(tx: Connection, keys: MasterKeys, release: Release) -> Records[PairRecord]:
    return Records(tx, keys, release.organization_id, release.id, comparisons, PairRecord)


class Recorder:
    """Records one transaction's decisions. A release's state changes in no other way."""

    def __init__(self, tx: Connection, keys: MasterKeys, now_ms: int) -> None:
        self.tx, self.keys, self.now_ms = tx, keys, now_ms

    def decide(
        self,
        release: Release,
        kind: Kind,
        reason: str,
        to: State | None = None,
        actor: str = GATEWAY_ACTOR,
        **details: Any,
    ) -> Release:
        moved = {"state": to, "changed_at_ms": self.now_ms} if to else {}
        after = save_release(self.tx, release, **moved)
        receipt = ReleaseReceipt(
            kind=kind,
            from_state=release.state,
            to_state=after.state,
            reason=reason,
            actor=actor,
            at_ms=self.now_ms,
            grader_calibrated=release.terms.grader_calibrated,
            **details,
        )
        receipts_of(self.tx, self.keys, release).append([receipt])
        return after

    def file_pairs(self, release: Release, pairs: Sequence[PairRecord]) -> None:
        """Call it after the decision that they led to."""
        if pairs:
            cohort = release.progress.cohorts if pairs[0].phase == "validation" else None
            filed = {"cohort": cohort, "state_after": release.state, "at_ms": self.now_ms}
            records = [msgspec.structs.replace(pair, **filed) for pair in pairs]
            pairs_of(self.tx, self.keys, release).append(records)
