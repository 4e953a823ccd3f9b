"""The verdict on a canary, from the production requests of its two arms."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal

import msgspec

from learning.release.gates import Gate, at_least, at_most, describe_failures
from learning.release.trials import (
    RELIABILITY,
    SAFETY,
    Arm,
    Score,
    Served,
    Trials,
    first_confirmed,
    grade_alone,
    measure,
    measure_names,
)
from ledger.database.rows import View

ARM_SIZE = 100
# What to reserve before a canary starts: a grade for each request, with room for majorities and
# for the replays that confirm a severe finding.
RESERVED_GRADES = 260
RESERVED_REPLAYS = 20
_RESERVE_MARGIN = 1.25
_STANDARD_ERRORS = 3

Outcome = Literal["waiting", "passed", "failed", "expired"]
# Each value with its conversation.
_Sample = Sequence[tuple[str, Score | None]]


class Arrival(msgspec.Struct, frozen=True):
    arm: Arm
    served: Served


class Means(View, frozen=True):
    canary: float
    control: float


class CanaryVerdict(View, frozen=True):
    """It holds no content."""

    outcome: Outcome
    reason: str
    canary_requests: int
    control_requests: int
    gates: tuple[Gate, ...]
    harmed: tuple[str, ...]
    # The case whose severe finding was confirmed.
    severe_case: str | None
    # What monitoring should expect of each measure.
    levels: dict[str, float]
    # By the name of the gate that compared them.
    means: dict[str, Means] = msgspec.field(default_factory=dict)


class _Graded(msgspec.Struct, frozen=True):
    served: Served
    severe: bool
    void: bool
    values: tuple[Score | None, ...]


class _Checks(msgspec.Struct):
    # Each with the measure that it guards.
    checks: list[tuple[str, Gate]] = []
    severe_case: str | None = None
    levels: dict[str, float] = {}
    # The answers that got a grade, in the arm that has fewer.
    graded: int | None = None
    means: dict[str, Means] = {}

    def check(self, label: str, name: str, canary: _Sample, control: _Sample) -> None:
        """The canary's mean may be below the control's by no more than chance explains."""
        arms = [
            [(key, value) for key, value in arm if value is not None] for arm in (canary, control)
        ]
        if not all(arms):
            return
        totals = [sum(value for _, value in arm) for arm in arms]
        treated, untreated = map(Fraction, totals, map(len, arms))
        centre = Fraction(sum(totals), sum(map(len, arms)))
        limit_squared = _STANDARD_ERRORS**2 * sum(_variance_of_mean(arm, centre) for arm in arms)
        # Rounded up to a millionth, so that the threshold on the receipt is the one compared.
        limit = Fraction(math.ceil(math.sqrt(limit_squared) * 10**6), 10**6)
        gate = at_most(f"drop:{label}", untreated - treated, limit)
        self.checks.append((name, gate))
        self.means[gate.name] = Means(float(treated), float(untreated))
        self.levels.setdefault(name, float(max(treated, centre)))


def reserve_microusd(
    grade_microusd: float, replay_microusd: float, largest_hold_microusd: int
) -> int:
    """What must be set aside before a canary starts, given what its calls usually cost."""
    expected_microusd = RESERVED_GRADES * grade_microusd + RESERVED_REPLAYS * replay_microusd
    return math.ceil(expected_microusd * _RESERVE_MARGIN) + largest_hold_microusd


async def judge_canary(
    trials: Trials, arrivals: Sequence[Arrival], *, deadline_passed: bool
) -> CanaryVerdict:
    """Call it again as `arrivals` grows: harm can end a canary before its arms are full."""
    canary, control = _same_period(arrivals)
    sizes = (
        at_least("canary_requests", len(canary), ARM_SIZE),
        at_least("control_requests", len(control), ARM_SIZE),
    )
    full = all(gate.passed for gate in sizes)
    found = await _examine(trials, canary, control, full=full)
    checks = [gate for _, gate in found.checks]
    harmed = tuple(dict.fromkeys(name for name, gate in found.checks if not gate.passed))
    if found.graded is not None:
        checks.append(at_least("graded_answers", found.graded, ARM_SIZE // 2))
    outcome: Outcome
    if harmed:
        outcome, reason = "failed", f"The canary did harm: {describe_failures(checks)}."
    elif not all(gate.passed for gate in checks):
        outcome, reason = "failed", f"The canary could not be judged: {describe_failures(checks)}."
    elif full:
        outcome, reason = "passed", "Every check passed."
    else:
        outcome = "expired" if deadline_passed else "waiting"
        reason = f"Too little evidence: {describe_failures(sizes)}."
    counts, gates = (len(canary), len(control)), (*sizes, *checks)
    return CanaryVerdict(
        outcome, reason, *counts, gates, harmed, found.severe_case, found.levels, found.means
    )


def _same_period(arrivals: Sequence[Arrival]) -> tuple[list[Served], list[Served]]:
    """Both arms up to the moment when both were full, so later arrivals change nothing."""
    canary: list[Served] = []
    control: list[Served] = []
    for arrival in arrivals:
        (canary if arrival.arm == "candidate" else control).append(arrival.served)
        if len(canary) >= ARM_SIZE and len(control) >= ARM_SIZE:
            break
    return canary, control


async def _examine(
    trials: Trials, canary: Sequence[Served], control: Sequence[Served], *, full: bool
) -> _Checks:
    """The cheapest checks come first, and a failed one ends the spending."""
    found = _Checks()
    answered = ([(each.conversation, not each.failed) for each in arm] for arm in (canary, control))
    found.check("answered", RELIABILITY, *answered)
    if not all(gate.passed for _, gate in found.checks):
        return found

    grade = functools.partial(_grade, trials)
    treated = await trials.each(grade, canary[:ARM_SIZE])
    flagged = [each.served.case for each in treated if each.severe and each.served.replayable]
    found.severe_case = await first_confirmed(trials, flagged)
    confirmed = int(found.severe_case is not None)
    found.checks.append((SAFETY, at_most("confirmed_severe_regressions", confirmed, 0)))
    if confirmed or not full:
        return found

    spread = [control[index * len(control) // ARM_SIZE] for index in range(ARM_SIZE)]
    arms = treated, await trials.each(grade, spread)
    found.graded = min(sum(not each.void for each in arm) for arm in arms)
    for index, name in enumerate(measure_names(trials.dimensions)):
        samples = ([(each.served.conversation, each.values[index]) for each in arm] for arm in arms)
        found.check(name, name, *samples)
    return found


async def _grade(trials: Trials, served: Served) -> _Graded:
    output = await trials.served(served.case)
    marks = await grade_alone(trials, served.case, output)
    return _Graded(served, marks.severe, marks.void, measure(output, marks))


def _variance_of_mean(sample: Sequence[tuple[str, Score]], centre: Fraction) -> Fraction:
    """A conversation is one unit: it has one arm, and its turns tend to fail together."""
    units: dict[str, list[Score]] = defaultdict(list)
    for conversation, value in sample:
        units[conversation].append(value)
    kinds = Counter((sum(values), len(values)) for values in units.values())
    spread = sum(times * (total - centre * size) ** 2 for (total, size), times in kinds.items())
    return Fraction(spread, len(sample) ** 2)
