"""What came of a checkpoint: each complete skill that was drafted, or why there was none."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from sqlalchemy import Connection, insert, select

from learning.judges.grading import Mark
from learning.review.prospects import Prospect
from learning.review.screening import Objection
from learning.review.tables import candidates
from ledger.database.rows import View

Outcome = Literal[
    "submitted",
    "no_change",
    "too_rare",
    "screened_out",
    "failed_trial",
    "unreleasable",
    "evidence_gone",
    "abandoned",
]


class Attempt(View, frozen=True, kw_only=True):
    """It holds no content."""

    outcome: Outcome
    # For `unreleasable`, the code of what was in the way.
    cause: str | None = None
    prospect: Prospect | None = None
    baseline_revision: int | None = None
    skill_hash: str | None = None
    # The open families with enough support that its new rules answer, and those that they do not.
    family_ids: tuple[str, ...] = ()
    unaddressed_family_ids: tuple[str, ...] = ()
    # By the id of each rule that screening refused.
    objections: dict[str, Objection] = msgspec.field(default_factory=dict)
    # By member, whether the trial mended it. None if it could not be graded.
    mended: dict[str, bool | None] = msgspec.field(default_factory=dict)
    release_id: str | None = None
    # Of its `AttemptText`.
    note_id: str | None = None


class AttemptText(View, frozen=True):
    """The words of an attempt, which are kept in a note since they may quote evidence."""

    text: str | None
    # By id.
    refused_rules: dict[str, str]
    # By member, and then by dimension.
    trial_marks: dict[str, dict[str, Mark]]


def store_attempts(tx: Connection, review_id: str, attempts: Sequence[Attempt]) -> None:
    for number, attempt in enumerate(attempts, 1):
        tx.execute(insert(candidates).values((review_id, number, msgspec.to_builtins(attempt))))


def load_attempts(tx: Connection, review_id: str) -> list[Attempt]:
    query = select(candidates.c.record).filter_by(review_id=review_id).order_by("number")
    return msgspec.convert(list(tx.scalars(query)), list[Attempt])
