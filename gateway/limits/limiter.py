"""The rule for a key's limits, and the limiter that counts within a single process."""

from collections.abc import Callable
from typing import Literal

from ledger.accounts.tokens import KeyLimits

LimitName = Literal["requests_per_minute", "tokens_per_minute", "concurrency"]
Clock = Callable[[], float]

# Nobody knows when a running call will end.
SLOT_RETRY_SECONDS = 1.0
SWEEP_SECONDS = 10.0


class LimitReachedError(Exception):
    def __init__(self, limit_name: LimitName, limit: int, retry_after_seconds: float) -> None:
        super().__init__(f"This key has reached its {limit_name} limit of {limit}.")
        self.limit_name = limit_name
        self.limit = limit
        self.retry_after_seconds = retry_after_seconds


class Admission:
    """A call that was let in. It must be finished exactly once."""

    __slots__ = ("_estimated_tokens", "_release")

    def __init__(self, release: Callable[[int], None], estimated_tokens: int) -> None:
        self._release = release
        self._estimated_tokens = estimated_tokens

    def finish(self, used_tokens: int) -> None:
        """Free the call's slot, and charge or refund what the estimate missed."""
        self._release(used_tokens - self._estimated_tokens)


class Bucket:
    """Holds a minute's allowance and refills evenly. Spending past the limit is debt."""

    __slots__ = ("limit", "spent")

    def __init__(self) -> None:
        self.limit: int | None = None
        self.spent = 0.0

    def refill(self, elapsed_seconds: float, limit: int | None) -> None:
        if self.limit is not None:
            self.spent = max(0.0, self.spent - elapsed_seconds * self.limit / 60)
            # What was fair under a higher limit must not become hours of debt under this one.
            if limit is None or limit < self.limit:
                self.spent = min(self.spent, limit or 0)
        self.limit = limit

    def wait_seconds(self, amount: int) -> float:
        """Zero or less when it fits. More than the whole limit fits a full bucket."""
        if self.limit is None:
            return 0.0
        return (self.spent + min(amount, self.limit) - self.limit) * 60 / self.limit

    def spend(self, amount: int) -> None:
        if self.limit is not None:
            self.spent = max(0.0, self.spent + amount)


class Meter:
    """One key's use. lease.lua repeats this rule, and one table of tests holds both to it."""

    __slots__ = ("_clock", "_refilled_at", "_requests", "_tokens", "running")

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._refilled_at = clock()
        self._requests = Bucket()
        self._tokens = Bucket()
        self.running = 0

    def check_concurrency(self, limits: KeyLimits) -> None:
        if limits.concurrency is not None and self.running >= limits.concurrency:
            raise LimitReachedError("concurrency", limits.concurrency, SLOT_RETRY_SECONDS)

    def take(self, limits: KeyLimits, tokens: int) -> None:
        self.check_concurrency(limits)
        self._refill(limits.requests_per_minute, limits.tokens_per_minute)
        request_wait = self._requests.wait_seconds(1)
        token_wait = self._tokens.wait_seconds(tokens) if limits.tokens_per_minute else 0.0
        if limits.tokens_per_minute and token_wait > max(request_wait, 0):
            raise LimitReachedError("tokens_per_minute", limits.tokens_per_minute, token_wait)
        if limits.requests_per_minute and request_wait > 0:
            raise LimitReachedError("requests_per_minute", limits.requests_per_minute, request_wait)
        self._requests.spend(1)
        self._tokens.spend(tokens)
        self.running += 1

    def release(self, extra_tokens: int) -> None:
        self.running -= 1
        if self._tokens.limit is None:
            return
        if extra_tokens > 0:
            # Or the time that the call took would pay off a debt that starts only now.
            self._refill(self._requests.limit, self._tokens.limit)
        self._tokens.spend(extra_tokens)

    def is_idle(self) -> bool:
        """Whether a new meter would behave the same."""
        self._refill(self._requests.limit, self._tokens.limit)
        return not (self.running or self._requests.spent or self._tokens.spent)

    def _refill(self, request_limit: int | None, token_limit: int | None) -> None:
        now = self._clock()
        self._requests.refill(now - self._refilled_at, request_limit)
        self._tokens.refill(now - self._refilled_at, token_limit)
        self._refilled_at = now


class LocalLimiter:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._meters: dict[str, Meter] = {}
        self._swept_at = clock()

    def __len__(self) -> int:
        return len(self._meters)

    async def admit(self, key_id: str, limits: KeyLimits, estimated_tokens: int) -> Admission:
        """Raises LimitReachedError, having consumed nothing."""
        meter = self._meters.get(key_id)
        if meter is None:
            meter = self._meters[key_id] = Meter(self._clock)
        meter.take(limits, estimated_tokens)
        return Admission(meter.release, estimated_tokens)

    def sweep(self) -> None:
        if self._clock() - self._swept_at >= SWEEP_SECONDS:
            self._swept_at = self._clock()
            self._meters = {key: each for key, each in self._meters.items() if not each.is_idle()}
