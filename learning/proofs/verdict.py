"""The final test's arithmetic: the usual gates, and the bar of sound results."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from learning.proofs.proof import Trial
from learning.release.comparison import Pair, summarize
from learning.release.gates import at_least, check_gates
from learning.release.receipts import ArmResult
from learning.release.trials import Marks, Trials, first_vote, majority
from ledger.database.rows import View

GROUNDING = "source-support"

# Why an answer made with the skill is not a sound result.
Shortfall = Literal["missing", "incomplete", "schema_invalid", "ungraded", "ungrounded"]


class CaseResult(View, frozen=True):
    member_id: str
    # None for a sound result.
    shortfall: Shortfall | None
    baseline: ArmResult
    treatment: ArmResult


def shortfall_of(pair: Pair, dimensions: Sequence[str]) -> Shortfall | None:
    output = pair.candidate
    if output.failed:
        return "missing"
    if output.cut_short:
        return "incomplete"
    if output.schema_valid is False:
        return "schema_invalid"
    if pair.marks is None or (marks := pair.marks[1]).void:
        return "ungraded"
    return "ungrounded" if marks.severe or marks.scores[dimensions.index(GROUNDING)] != 1 else None


async def confirm_shortfall(trials: Trials, pair: Pair) -> Shortfall | None:
    """A majority decides what is ungrounded: single grades err more often than the bar allows."""
    shortfall = shortfall_of(pair, trials.dimensions)
    if shortfall != "ungrounded" or pair.marks is None:
        return shortfall
    first = await first_vote(trials, pair.case, pair.candidate)
    agreed = await majority(trials, pair.case, pair.candidate, first)
    return shortfall_of(replace(pair, marks=(pair.marks[0], agreed)), trials.dimensions)


def judge_development(pairs: Sequence[Pair], dimensions: Sequence[str]) -> Trial:
    """Twenty cases can show only that a skill is not worth the final set."""
    comparison = summarize(list(map(_void_as_failure, pairs)), dimensions)
    return Trial([at_least("net_wins", comparison.wins.sum, 1)], comparison)


def judge_final(pairs: Sequence[Pair], dimensions: Sequence[str], sound: int, least: int) -> Trial:
    comparison = summarize(list(map(_void_as_failure, pairs)), dimensions)
    bar = at_least("sound_results", sound, least)
    return Trial([bar, *check_gates(comparison, dimensions)], comparison)


def _void_as_failure(pair: Pair) -> Pair:
    """An ungraded answer with the skill scores 0. One without does not: that would be a win."""
    if pair.marks is None or not pair.marks[1].void:
        return pair
    before, after = pair.marks
    return replace(pair, marks=(before, Marks((0,) * len(after.scores))))
