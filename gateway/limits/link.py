"""The connection to Redis, behind a breaker: after one failure only a probe waits on it."""

import asyncio
import logging
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import TypeVar
from urllib.parse import urlsplit

import msgspec
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.commands.core import AsyncScript
from redis.exceptions import RedisError

from gateway.limits.limiter import Clock
from ledger.errors import SetupError

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 0.5
PROBE_SECONDS = 1.0

_Reply = TypeVar("_Reply")


class RedisLink:
    def __init__(self, url: str, clock: Clock) -> None:
        self.is_up = True
        self._client = _client(url)
        self._clock = clock
        self._failed_at = 0.0
        # It writes, because a full or read-only server still answers a ping.
        self._probe = self._client.register_script(
            "redis.call('SET', KEYS[1], 1, 'PX', 1000) return 'true'"
        )

    def script(self, name: str) -> AsyncScript:
        return self._client.register_script((files(__package__) / name).read_bytes())

    async def run(
        self, script: AsyncScript, keys: Sequence[str], argument: object, reply: type[_Reply]
    ) -> _Reply | None:
        """Scripts take and return JSON. None means that Redis is lost; the script may have run."""
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                encoded = await script(keys, [msgspec.json.encode(argument)])
            return msgspec.json.decode(encoded, type=reply)
        except (RedisError, OSError, msgspec.DecodeError) as error:
            if self.is_up:
                # The error's own text can quote a command, and so a password.
                logger.warning(
                    "Redis is unavailable (%s). Each process keeps its own limits and cooldowns.",
                    type(error).__name__,
                )
            self.is_up = False
            self._failed_at = self._clock()
            return None

    async def recover(self) -> None:
        if self.is_up or self._clock() - self._failed_at < PROBE_SECONDS:
            return
        if await self.run(self._probe, ["dharma:probe"], None, bool):
            self.is_up = True
            logger.info("Redis is back. Limits and cooldowns are shared again.")

    async def close(self) -> None:
        self.is_up = False
        await self._client.aclose()


def _client(url: str) -> Redis:
    try:
        parts = urlsplit(url)
        # The client would take a missing host for this one, and a misspelt database for 0.
        names_a_host = parts.hostname and re.fullmatch(r"/?\d*", parts.path)
        if names_a_host or (parts.scheme == "unix" and parts.path):
            # No retry: a script that ran twice would charge twice.
            client: Redis = Redis.from_url(url, retry=Retry(NoBackoff(), 0))
            # This opens no socket, and finds an unknown option now instead of during a call.
            client.connection_pool.make_connection()  # type: ignore[no-untyped-call]
            return client
    except (ValueError, TypeError, RedisError):
        pass
    raise SetupError(
        "DHARMA_REDIS_URL must look like redis://:password@host:6379/0 (rediss:// for TLS), "
        "with any special characters in the password percent-encoded."
    )
