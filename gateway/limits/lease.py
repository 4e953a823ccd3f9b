"""What one process holds of one key's limits, and the calls that wait for more. No I/O.

Each ask hands back all that is unused, has Redis judge the waiting calls one by one, and takes a
few spare calls ahead. So a small limit is judged exactly, and a large one is mostly spent here.
"""

import asyncio
from collections.abc import Callable

import msgspec

from gateway.limits.limiter import Admission, Clock, LimitName, LimitReachedError, Meter
from ledger.accounts.tokens import KeyLimits

RENEW_SECONDS = 5.0
MIN_WANTED_CALLS = 16


class Ask(msgspec.Struct, kw_only=True, omit_defaults=True):
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    concurrency: int | None = None
    unused_requests: int
    # Below zero, it is debt.
    unused_tokens: int
    running: int
    # The token estimate of each waiting call.
    calls: list[int]
    wanted_calls: int
    tokens_each: int


class Grant(msgspec.Struct):
    # By place in the ask's calls: the limit's name, the limit, and the seconds to wait.
    refusals: dict[int, tuple[LimitName, int, float]]
    spare_calls: int
    spare_slots: int


class Waiter(msgspec.Struct):
    tokens: int
    outcome: asyncio.Future[Admission]
    found_no_slot: bool = False


class Lease:
    def __init__(
        self, key_id: str, limits: KeyLimits, clock: Clock, report: Callable[["Lease"], None]
    ) -> None:
        self.key_id = key_id
        self.limits = limits
        self.waiters: list[Waiter] = []
        # While paused, waiting calls are left out of asks.
        self.paused = False
        # It counts every running call, and judges calls only while Redis is lost.
        self.meter = Meter(clock)
        self._clock = clock
        self._report = report

        self._requests = self._tokens = self._slots = 0
        self._granted_under: KeyLimits | None = None
        self._spare_calls = self._spare_slots = 0
        self._tokens_each = 1
        self._recent_calls = self._recent_tokens = 0

        self._asked_at = clock()
        self._asked_under: KeyLimits | None = None
        self._asked_for: list[Waiter] = []
        self._unanswered = False

    def take(self, tokens: int) -> Admission | None:
        """Admit a call from what is held, if that is enough."""
        limits = self.limits
        if (
            limits != self._granted_under
            or (limits.requests_per_minute and self._requests < 1)
            or (limits.tokens_per_minute and self._tokens < max(tokens, 1))
            or (limits.concurrency and self._slots <= self.meter.running)
        ):
            return None
        return self._spend(tokens)

    def take_alone(self, tokens: int) -> Admission:
        """Admit or refuse a call as if there were no other process."""
        self.meter.take(self.limits, tokens)
        return Admission(self._release_alone, tokens)

    def ask(self, *, leaving: bool = False) -> Ask:
        if not self.paused:
            self._asked_for = [each for each in self.waiters if not each.outcome.done()]
            self.waiters = []
        calls = [each.tokens for each in self._asked_for]
        if count := self._recent_calls + len(calls):
            self._tokens_each = (self._recent_tokens + sum(calls)) // count + 1
        idle = leaving or (not count and self.is_due())
        ask = Ask(
            requests_per_minute=self.limits.requests_per_minute,
            tokens_per_minute=self.limits.tokens_per_minute,
            concurrency=self.limits.concurrency,
            unused_requests=self._requests,
            unused_tokens=self._tokens,
            running=self.meter.running,
            calls=calls,
            wanted_calls=0 if idle else max(MIN_WANTED_CALLS, 2 * count),
            tokens_each=self._tokens_each,
        )
        self._requests = self._tokens = self._recent_calls = self._recent_tokens = 0
        self._slots = self.meter.running if self.limits.concurrency else 0
        self._asked_at = self._clock()
        self._asked_under = self.limits if calls else self._granted_under
        self._unanswered = True
        return ask

    def accept(self, grant: Grant) -> None:
        self._unanswered = False
        self._granted_under = self._asked_under
        self._spare_calls, self._spare_slots = grant.spare_calls, grant.spare_slots
        self._add(grant.spare_calls, grant.spare_calls * self._tokens_each, grant.spare_slots)
        asked_for, self._asked_for = self._asked_for, []
        again = []
        for place, waiter in enumerate(asked_for):
            refusal = grant.refusals.get(place)
            if refusal is None:
                self._add(1, waiter.tokens, 1)
            if waiter.outcome.done():
                continue
            if refusal is None:
                waiter.outcome.set_result(self._spend(waiter.tokens))
            elif refusal[0] == "concurrency" and not waiter.found_no_slot:
                # The news that another process has freed its slot may be on its way.
                waiter.found_no_slot = True
                again.append(waiter)
            else:
                waiter.outcome.set_exception(LimitReachedError(*refusal))
        self.waiters = [each for each in again + self.waiters if not self._serve(each)]

    def fall_back(self) -> None:
        """Judge every waiting call alone."""
        waiters, self._asked_for, self.waiters = self._asked_for + self.waiters, [], []
        for waiter in waiters:
            if not waiter.outcome.done():
                try:
                    waiter.outcome.set_result(self.take_alone(waiter.tokens))
                except LimitReachedError as refusal:
                    waiter.outcome.set_exception(refusal)

    def is_due(self) -> bool:
        return self._clock() - self._asked_at >= RENEW_SECONDS

    def is_settled(self) -> bool:
        """Whether there is nothing to tell Redis."""
        needs_slots = self.limits.concurrency and self.meter.running
        holds = self._requests or self._tokens or self._slots
        return not (holds or needs_slots or self.waiters or self._unanswered)

    def is_lopsided(self) -> bool:
        """Whether other processes should hear now of a debt, or of something to spare."""
        return (
            self._slots - self.meter.running > 2 * self._spare_slots
            or not 0 <= self._tokens <= 2 * self._spare_calls * self._tokens_each
            or self._requests > 2 * self._spare_calls
        )

    def _serve(self, waiter: Waiter) -> bool:
        if not waiter.outcome.done() and (admission := self.take(waiter.tokens)):
            waiter.outcome.set_result(admission)
        return waiter.outcome.done()

    def _add(self, requests: int, tokens: int, slots: int) -> None:
        limits = self.limits
        if limits.requests_per_minute:
            self._requests += requests
        if limits.tokens_per_minute:
            self._tokens += tokens
        if limits.concurrency:
            self._slots += slots

    def _spend(self, tokens: int) -> Admission:
        self._add(-1, -tokens, 0)
        self._recent_calls += 1
        self._recent_tokens += tokens
        self.meter.running += 1
        return Admission(self._release, tokens)

    def _release(self, extra_tokens: int) -> None:
        self.meter.running -= 1
        self._add(0, -extra_tokens, 0)
        if self.is_lopsided():
            self._report(self)

    def _release_alone(self, extra_tokens: int) -> None:
        self.meter.release(extra_tokens)
        if self.is_lopsided():
            self._report(self)
