"""One endpoint's traffic, from its first request until a skill is active or time is up."""

import itertools
from typing import NamedTuple

from learning.evidence.lanes import HELD_OUT_ONE_IN
from learning.evidence.windows import WINDOW_SIZE
from learning.release.canary import ARM_SIZE, Arrival, judge_canary
from learning.release.gates import COHORT_SIZE
from learning.release.harm import Memory
from learning.release.trials import Served
from learning.release.validation import revalidate, validate
from learning.review.pacing import UNPRICED_REST_WINDOWS, Pace, ReviewOutcome
from learning.skills.lineup import CANARY_ONE_IN

_SAME_FAULT = ReviewOutcome(frozenset({"fault"}), True, frozenset(), UNPRICED_REST_WINDOWS)


class Attempt(NamedTuple):
    """One candidate's end. The counts run from the endpoint's first request."""

    released: bool
    requests: int
    calls: int


class Traffic:
    """Each request is a conversation of its own, and can be replayed."""

    def __init__(self, world):
        self.world = world
        self.requests = self.learning = self.held_out = 0

    @property
    def windows(self):
        return self.learning // WINDOW_SIZE

    def serve(self):
        self.requests += 1
        if self.world.random() * HELD_OUT_ONE_IN < 1:
            self.held_out += 1
        else:
            self.learning += 1

    def await_window(self):
        due = (self.windows + 1) * WINDOW_SIZE
        while self.learning < due:
            self.serve()

    def take_cohort(self):
        while self.held_out < COHORT_SIZE:
            self.serve()
        self.held_out -= COHORT_SIZE
        self.world.forget_cases()
        return [str(index) for index in range(COHORT_SIZE)]

    def fill_canary(self):
        world, arrivals, counts = self.world, [], {"candidate": 0, "baseline": 0}
        world.forget_cases()
        while min(counts.values()) < ARM_SIZE:
            self.serve()
            case = str(self.requests)
            arm = world.served_by[case] = (
                "candidate" if world.random() * CANARY_ONE_IN < 1 else "baseline"
            )
            if failed := world.random() < world.arms[arm].failure_rate:
                world.serve_failure(case)
            counts[arm] += 1
            arrivals.append(Arrival(arm, Served(case, case, failed, True)))
        return arrivals


async def run_loop(world, proposals, max_requests):
    """Each review yields the next of `proposals`, and then the last one again and again."""
    traffic, memory, pace, attempts = Traffic(world), Memory(), Pace(), []
    for behaviour in itertools.chain(proposals, itertools.repeat(proposals[-1])):
        while traffic.windows == pace.resting_since or pace.windows_to_wait(traffic.windows):
            traffic.await_window()
        if attempts and traffic.requests > max_requests:
            break
        pace = pace.after_review(_SAME_FAULT, traffic.windows)
        world.arms["candidate"] = behaviour
        released, harmed, memory = await _try_candidate(traffic, memory)
        if attempts and traffic.requests > max_requests:
            break
        attempts.append(Attempt(released, traffic.requests, world.calls))
        # Screening refuses a rule like one that showed harm. Here is the worst of both: a good
        # rule that was blamed is lost for good, and a harmful one is always reworded well enough.
        if released or (harmed and not behaviour.fault and not behaviour.side_harm):
            break
    return attempts


async def stays_active(world):
    traffic, near_misses = Traffic(world), []
    while True:
        validation = await revalidate(world, traffic.take_cohort(), near_misses)
        if validation.outcome != "near_miss":
            return validation.outcome == "passed"
        near_misses.append(validation.comparison)


async def _try_candidate(traffic, memory):
    near_misses = []
    while True:
        validation = await validate(traffic.world, traffic.take_cohort(), near_misses, memory)
        memory = validation.memory
        if validation.outcome != "near_miss":
            break
        near_misses.append(validation.comparison)
    if validation.outcome == "rejected":
        return False, validation.harmed, memory
    verdict = await judge_canary(traffic.world, traffic.fill_canary(), deadline_passed=False)
    return verdict.outcome == "passed", verdict.harmed, memory.after_harm(verdict.harmed)
