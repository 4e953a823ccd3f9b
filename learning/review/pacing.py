"""When the next window is worth reviewing. These are rules alone, with no I/O.

Review can cost many times what serving did. So each review that finds nothing new doubles the
rest before the next, until review costs no more than its share of serving.
"""

from collections.abc import Mapping
from fractions import Fraction
from math import ceil
from typing import Literal

import msgspec
from msgspec.structs import replace

# Of the serving cost. Monitoring and alarms must fit beside it under a tenth.
REVIEW_SHARE = Fraction(3, 100)
# The longest rest where the cost of serving is unknown.
UNPRICED_REST_WINDOWS = 255
# A queued window is skipped once so many newer ones are frozen.
BACKLOG_WINDOWS = 4
SAMPLED_MEMBERS = 12
# A good candidate can fail by chance, so this many for the same faults are tried with no rest.
EAGER_CANDIDATES = 6
# A validation costs about so many reviews, so candidates that keep failing rest so much longer.
VALIDATION_REVIEWS = 10

Alarm = Literal["traffic_changed", "bad_feedback"]


class ReviewOutcome(msgspec.Struct, frozen=True):
    """What one window's review says about the pace."""

    # The families that it shows, if together they are common enough to be mended.
    faults: frozenset[str]
    submitted: bool
    kinds: frozenset[str]
    longest_rest_windows: int


class Pace(msgspec.Struct, frozen=True):
    """Stored as JSON. Windows are named by their numbers."""

    # The id of the window whose review is under way.
    reviewing: str | None = None
    quiet_reviews: int = 0
    longest_rest_windows: int = 0
    # The newest window when the last review ended.
    resting_since: int = 0
    # The faults that are no longer news, and how many candidates they have had.
    faults: frozenset[str] = frozenset()
    candidates: int = 0
    # The kinds of traffic that the last review saw.
    kinds: frozenset[str] = frozenset()
    # A reason to end the rest early, and the window that gave it.
    alarm: Alarm | None = None
    alarm_window: int = 0
    # Alarms back off too: some applications change, and some users complain, all the time.
    false_alarms: int = 0
    # How far the search for alarms, and the skipping, have come.
    watched_window: int = 0
    watched_feedback_ms: int = 0
    skipped_through: int = 0
    skipped_windows: int = 0
    failed_windows: int = 0

    def windows_to_wait(self, newest: int) -> int:
        """How many more windows must be frozen before the next review."""
        doublings = min(self.quiet_reviews, self.false_alarms) if self.alarm else self.quiet_reviews
        rest = min(2 ** max(doublings - 1, 0) - 1, self.longest_rest_windows)
        return max(self.resting_since + rest + 1 - newest, 0) if rest else 0

    def is_new_traffic(self, kinds: Mapping[str, int]) -> bool:
        """Whether a third of a window's sample is of a kind that the last review did not see."""
        return any(3 * n >= SAMPLED_MEMBERS and k not in self.kinds for k, n in kinds.items())

    def after_review(self, outcome: ReviewOutcome, newest: int) -> "Pace":
        has_new_faults = not outcome.faults <= self.faults
        candidates = (0 if has_new_faults else self.candidates) + outcome.submitted
        is_news = has_new_faults or (outcome.submitted and candidates < EAGER_CANDIDATES)
        longest = outcome.longest_rest_windows
        if outcome.submitted and not is_news:
            longest = (longest + 1) * (1 + VALIDATION_REVIEWS) - 1
        # Past this many doublings, the rest is at its longest.
        most = longest.bit_length() + 1
        false_alarms = self.false_alarms + (1 if self.alarm else -1)
        return replace(
            self,
            reviewing=None,
            quiet_reviews=0 if is_news else min(self.quiet_reviews + 1, most),
            longest_rest_windows=longest,
            resting_since=newest,
            faults=outcome.faults and outcome.faults | self.faults,
            candidates=candidates,
            kinds=outcome.kinds,
            alarm=None,
            false_alarms=0 if is_news else min(max(false_alarms, 0), most),
        )


def longest_rest(review_microusd: int, window_serving_microusd: int | None) -> int:
    """The rest, in windows, at which reviews like this one cost their share of serving."""
    if not window_serving_microusd:
        return UNPRICED_REST_WINDOWS
    return max(ceil(review_microusd / (REVIEW_SHARE * window_serving_microusd)) - 1, 0)
