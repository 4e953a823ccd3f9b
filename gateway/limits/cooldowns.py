"""Which credentials are resting, and for how long."""

import heapq
from collections.abc import Mapping

from gateway.limits.limiter import Clock

MAX_RESTS = 10_000


class Cooldowns:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._ends_at: dict[str, float] = {}
        # The keys whose rest began in this process, and that no other has been told of.
        self._unshared: set[str] = set()

    def __len__(self) -> int:
        return len(self._ends_at)

    def rest(self, key: str, seconds: float) -> None:
        """A rest is never shortened."""
        if self._extend(key, seconds) and key in self._ends_at:
            self._unshared.add(key)

    def remaining_seconds(self, key: str) -> float:
        ends_at = self._ends_at.get(key)
        return 0.0 if ends_at is None else max(0.0, ends_at - self._clock())

    def take_unshared(self) -> dict[str, float]:
        """Rests travel as seconds remaining, since hosts' clocks need not agree."""
        keys, self._unshared = self._unshared, set()
        return {key: seconds for key in keys if (seconds := self.remaining_seconds(key))}

    def share_later(self, rests: Mapping[str, float]) -> None:
        self._unshared.update(rests.keys() & self._ends_at.keys())

    def adopt(self, rests: Mapping[str, float]) -> None:
        for key, seconds in rests.items():
            self._extend(key, seconds)

    def _extend(self, key: str, seconds: float) -> bool:
        longer = seconds > self.remaining_seconds(key)
        if longer:
            self._ends_at[key] = self._clock() + seconds
            if len(self._ends_at) > MAX_RESTS:
                self._forget_earliest()
        return longer

    def _forget_earliest(self) -> None:
        """Rests that have ended go first. Many go at once, so that this is seldom needed."""
        for key in heapq.nsmallest(MAX_RESTS // 10, self._ends_at, key=self._ends_at.__getitem__):
            del self._ends_at[key]
            self._unshared.discard(key)
