"""How hard a drill pushes, and what it found."""

import contextlib
import shutil
import tempfile
import time
from pathlib import Path

import msgspec

from loadtests.errors import LoadTestError


class Size(msgspec.Struct, frozen=True):
    racing_calls: int = 1000
    kill_rounds: int = 20
    outage_seconds: float = 60
    calls_per_second: int = 50
    campaign_tasks: int = 500
    campaign_kills: int = 3


FULL = Size()
QUICK = Size(racing_calls=100, kill_rounds=3, outage_seconds=1, campaign_tasks=20, campaign_kills=1)


class Findings(msgspec.Struct):
    figures: list[str] = []
    passed: list[str] = []
    missed: list[str] = []
    # Targets of speed and size, which depend on the machine, and whether each was met.
    goals: dict[str, bool] = {}

    def note(self, figure):
        self.figures.append(figure)

    def check(self, claim, holds):
        (self.passed if holds else self.missed).append(claim)

    def check_none(self, claim, exceptions):
        examples = f" (but {len(exceptions)}, such as {exceptions[0]})" if exceptions else ""
        self.check(claim + examples, not exceptions)

    def add(self, other):
        self.figures += other.figures
        self.passed += other.passed
        self.missed += other.missed
        self.goals |= other.goals

    def lines(self):
        yield from (f"       {figure}" for figure in self.figures)
        yield from (f"  ok   {claim}" for claim in dict.fromkeys(self.passed))
        yield from (f"  MISS {claim}" for claim in self.missed)
        for goal, met in self.goals.items():
            yield f"  goal {'met' if met else 'MISSED'}: {goal}"


@contextlib.contextmanager
def investigation():
    """Gives a new folder and empty findings. The folder is kept if a check misses.

    An error ends the block and counts as a miss, beside what was found before it.
    """
    folder, findings = Path(tempfile.mkdtemp(prefix="dharma-drill-")), Findings()
    started_at = time.monotonic()
    try:
        yield folder, findings
    except LoadTestError as error:
        findings.missed.append(error.message)
    findings.note(f"it took {time.monotonic() - started_at:.0f} s")
    if findings.missed:
        findings.note(f"its logs are in {folder}")
    else:
        shutil.rmtree(folder)
