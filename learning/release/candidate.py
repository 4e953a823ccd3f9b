"""A candidate: a complete skill that is put forward for release."""

from typing import Literal

from ledger.database.rows import View

# A learned rule needs evidence from this many conversations.
MIN_SUPPORTERS = 3


class SkillRule(View, frozen=True):
    id: str
    text: str
    # The Atlas families that it answers.
    family_ids: tuple[str, ...] = ()


class Source(View, frozen=True):
    kind: Literal["window", "campaign", "revalidation"]
    # Of the window, the campaign, or the release that is validated again.
    id: str
    checkpoint_id: str | None = None


class Candidate(View, frozen=True):
    # All of the skill: in its scope it takes the place of the baseline.
    text: str
    rules: tuple[SkillRule, ...]
    source: Source
    # The skill revision that it was written to replace, if any.
    baseline_revision: int | None
