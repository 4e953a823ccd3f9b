"""Limits and cooldowns that every process shares through Redis."""

import asyncio
from itertools import islice

import msgspec

from gateway.limits.cooldowns import MAX_RESTS, Cooldowns
from gateway.limits.lease import Ask, Grant, Lease, Waiter
from gateway.limits.limiter import SLOT_RETRY_SECONDS, Admission, Clock
from gateway.limits.link import RedisLink
from ledger.accounts.tokens import KeyLimits

# A process that misses three renewals in a row is taken for dead.
SLOT_SECONDS = 20
# After a refusal, a key's calls wait this long and share one ask, however many they are.
PAUSE_SECONDS = 0.03
SWEEP_SECONDS = 1.0
MAX_ASKS_AT_ONCE = 200


class _Batch(msgspec.Struct):
    process_id: str
    asks: list[Ask]
    slot_seconds: int = SLOT_SECONDS
    slot_retry_seconds: float = SLOT_RETRY_SECONDS


class FleetLimiter:
    """One script runs at a time, for all the keys that have something to ask or report."""

    def __init__(self, link: RedisLink, process_id: str, clock: Clock) -> None:
        self._link = link
        self._script = link.script("lease.lua")
        self._process_id = process_id
        self._clock = clock
        self._leases: dict[str, Lease] = {}
        self._queued: dict[str, Lease] = {}
        self._sender: asyncio.Task[None] | None = None
        self._swept_at = clock()
        self._leaving = False

    def __len__(self) -> int:
        return len(self._leases)

    async def admit(self, key_id: str, limits: KeyLimits, estimated_tokens: int) -> Admission:
        lease = self._leases.get(key_id)
        if lease is None:
            lease = self._leases[key_id] = Lease(key_id, limits, self._clock, self._queue)
        lease.limits = limits
        if not self._link.is_up:
            return lease.take_alone(estimated_tokens)
        return lease.take(estimated_tokens) or await self._wait(lease, estimated_tokens)

    def sweep(self) -> None:
        """Renew the leases that are in use, hand back the others, and forget idle keys."""
        if self._clock() - self._swept_at < SWEEP_SECONDS:
            return
        self._swept_at = self._clock()
        for lease in [each for each in self._leases.values() if each.is_due()]:
            if self._link.is_up and not lease.is_settled():
                self._queue(lease)
            elif not lease.waiters and lease.meter.is_idle():
                del self._leases[lease.key_id]

    async def close(self) -> None:
        self._leaving = True
        for lease in self._leases.values():
            lease.paused = False
            if not lease.is_settled():
                self._queue(lease)
        if self._sender is not None:
            await self._sender

    async def _wait(self, lease: Lease, tokens: int) -> Admission:
        lease.meter.check_concurrency(lease.limits)
        outcome: asyncio.Future[Admission] = asyncio.get_running_loop().create_future()
        lease.waiters.append(Waiter(tokens, outcome))
        if not lease.paused:
            self._queue(lease)
        try:
            return await outcome
        except asyncio.CancelledError:
            # Admitted and cancelled in the same turn of the loop: nobody else can finish it.
            if outcome.done() and not outcome.cancelled() and outcome.exception() is None:
                outcome.result().finish(0)
            raise

    def _queue(self, lease: Lease) -> None:
        if not self._link.is_up:
            lease.fall_back()
            return
        self._queued[lease.key_id] = lease
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send_queued())

    async def _send_queued(self) -> None:
        while self._queued:
            key_ids = list(islice(self._queued, MAX_ASKS_AT_ONCE))
            leases = [self._queued.pop(key_id) for key_id in key_ids]
            grants = await self._ask(leases) if self._link.is_up else None
            if grants is None or not self._link.is_up:
                for lease in leases:
                    lease.fall_back()
            else:
                for lease, grant in zip(leases, grants, strict=True):
                    self._accept(lease, grant)

    async def _ask(self, leases: list[Lease]) -> list[Grant] | None:
        keys = [f"dharma:limits:{lease.key_id}" for lease in leases]
        batch = _Batch(self._process_id, [lease.ask(leaving=self._leaving) for lease in leases])
        return await self._link.run(self._script, keys, batch, list[Grant])

    def _accept(self, lease: Lease, grant: Grant) -> None:
        lease.accept(grant)
        if grant.refusals and not lease.paused:
            lease.paused = True
            asyncio.get_running_loop().call_later(PAUSE_SECONDS, self._resume, lease)
        if lease.is_lopsided() or (lease.waiters and not lease.paused):
            self._queue(lease)
        else:
            # Whatever queued it while the ask was out, this grant has met.
            self._queued.pop(lease.key_id, None)

    def _resume(self, lease: Lease) -> None:
        lease.paused = False
        if lease.waiters:
            self._queue(lease)


class _Rests(msgspec.Struct):
    version: str
    seconds: dict[str, float]
    max_rests: int = MAX_RESTS


class Fleet:
    def __init__(self, url: str, process_id: str, cooldowns: Cooldowns, clock: Clock) -> None:
        self._link = RedisLink(url, clock)
        self.limiter = FleetLimiter(self._link, process_id, clock)
        self._cooldowns = cooldowns
        self._rests_script = self._link.script("rests.lua")
        self._rests_version = ""

    async def tend(self) -> None:
        await self._link.recover()
        await self._share_rests()

    async def close(self) -> None:
        await self.limiter.close()
        await self._link.close()

    async def _share_rests(self) -> None:
        if not self._link.is_up:
            return
        ours = _Rests(self._rests_version, self._cooldowns.take_unshared())
        keys = ["dharma:rests", "dharma:rests:version"]
        theirs = await self._link.run(self._rests_script, keys, ours, _Rests)
        if theirs is None:
            self._cooldowns.share_later(ours.seconds)
        else:
            self._rests_version = theirs.version
            self._cooldowns.adopt(theirs.seconds)
