"""Keeping calls in step, so that a busy process runs each phase for many calls in a row.

The whole request path is more code than the processor's caches and branch predictor hold, and a
phase that has just run for another call takes about half the time.
"""

from collections.abc import Generator

# With fewer calls under way, one that steps aside seldom finds company.
SMALLEST_COHORT = 8


class Cohort:
    """Await it between two phases, to let the other calls that are ready catch up."""

    def __init__(self) -> None:
        self.size = 0

    def __await__(self) -> Generator[None]:
        if self.size >= SMALLEST_COHORT:
            yield
