"""A serving process's limits and cooldowns: its own, or with a Redis URL, the fleet's."""

import time
from typing import TYPE_CHECKING

from gateway.limits.cooldowns import Cooldowns
from gateway.limits.limiter import Clock, LocalLimiter

if TYPE_CHECKING:
    from gateway.limits.fleet import Fleet, FleetLimiter


class SharedLimits:
    def __init__(
        self, redis_url: str | None, process_id: str, clock: Clock = time.monotonic
    ) -> None:
        """No two living processes may have the same id."""
        self.cooldowns = Cooldowns(clock)
        self.limiter: LocalLimiter | FleetLimiter = LocalLimiter(clock)
        self._fleet: Fleet | None = None
        if redis_url is not None:
            # An embedded gateway is spared the time and memory of loading the Redis client.
            from gateway.limits import fleet

            self._fleet = fleet.Fleet(redis_url, process_id, self.cooldowns, clock)
            self.limiter = self._fleet.limiter

    async def tend(self) -> None:
        """Call it several times a second, from one task. Trouble with Redis raises nothing."""
        self.limiter.sweep()
        if self._fleet is not None:
            await self._fleet.tend()

    async def close(self) -> None:
        """Hand back whatever this process has leased."""
        if self._fleet is not None:
            await self._fleet.close()
