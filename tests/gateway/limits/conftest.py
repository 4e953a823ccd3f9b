import asyncio
import json

import pytest
from redis import Redis

from gateway.limits.limiter import LimitReachedError
from gateway.limits.shared import SharedLimits


class World:
    """Processes that share one Redis, or none, and a time that moves only when told to."""

    def __init__(self, url):
        self.url = url
        self.redis = url and Redis.from_url(url)
        self.processes = []
        self._now = 0.0

    def start(self, url=None):
        # Every process has another idea of the time.
        number = len(self.processes)
        process = SharedLimits(url or self.url, f"p{number}", lambda: self._now + number * 1e6)
        self.processes.append(process)
        return process

    def advance(self, seconds):
        """Redis's clock cannot be set, so what it stores is made older instead."""
        self._now += seconds
        for key in self.redis.keys("dharma:limits:*") if self.redis else ():
            state = json.loads(self.redis.get(key))
            state["at_ms"] -= seconds * 1000
            for holder in state["holders"].values():
                holder["until_ms"] -= seconds * 1000
            self.redis.set(key, json.dumps(state), keepttl=True)

    async def settle(self):
        """Wait until every report has reached Redis."""
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    async def tend(self, *processes):
        for process in processes:
            await process.tend()
        await self.settle()

    def scripts_run(self):
        return self.redis.info("commandstats").get("cmdstat_evalsha", {"calls": 0})["calls"]

    async def close(self):
        for process in self.processes:
            await process.close()
        if self.redis:
            self.redis.close()


@pytest.fixture
async def embedded():
    return World(None)


@pytest.fixture
async def fleet(redis_server, monkeypatch):
    # On a busy machine a healthy Redis can be slow enough to be taken for lost.
    monkeypatch.setattr("gateway.limits.link.TIMEOUT_SECONDS", 30)
    world = World(redis_server.url)
    world.redis.flushall()
    world.redis.config_resetstat()
    yield world
    await world.close()


@pytest.fixture
def world(request, embedded, fleet):
    return {"embedded": embedded, "fleet": fleet}[request.param]


@pytest.fixture
def admitted():
    """Races one call for each process given, and returns the admissions."""

    async def attempt(process, limits, tokens):
        try:
            return await process.limiter.admit("key", limits, tokens)
        except LimitReachedError:
            return None

    async def race(processes, limits, tokens=10):
        outcomes = await asyncio.gather(*(attempt(each, limits, tokens) for each in processes))
        return [each for each in outcomes if each]

    return race
