"""Reserving against caps inside one serving process, from slices that it leases ahead of need."""

import asyncio
import logging
from collections.abc import Callable, Sequence

import msgspec

from ledger.budgets.leases import lease_slice, recalled_slices
from ledger.budgets.slice import Slice
from ledger.budgets.standing import Cap
from ledger.clock import day_of
from ledger.database.engine import Database
from ledger.errors import UnavailableError

logger = logging.getLogger(__name__)

LEASE_PAUSE_SECONDS = 0.05
LEASE_PATIENCE_SECONDS = 2
IDLE_MS = 10 * 60 * 1000


class Hold(msgspec.Struct, frozen=True, gc=False):
    slices: list[Slice]
    microusd: int
    # The moment whose day and month it was reserved in.
    at_ms: int

    def settle(self, spent_microusd: int) -> None:
        for each in self.slices:
            each.settle(self.microusd, spent_microusd)


class Purse:
    def __init__(self, database: Database, journal_id: str, now_ms: Callable[[], int]) -> None:
        self._database = database
        self._journal_id = journal_id
        self._now_ms = now_ms
        self._current: dict[Cap, Slice] = {}
        self._slices: dict[str, Slice] = {}
        self._leasing: dict[str, asyncio.Task[None]] = {}

    async def reserve(
        self, caps: Sequence[Cap], microusd: int, wait_seconds: float, after: Hold | None = None
    ) -> Hold:
        """Hold `microusd` under every cap or none. A run's later holds come `after` its first.

        Raises CapReachedError, or UnavailableError when there is no slice and no database.
        """
        deadline = None
        while True:
            at_ms = after.at_ms if after else self._now_ms()
            slices = after.slices if after else [self._slice(cap, at_ms) for cap in caps]
            short = next((each for each in slices if each.free_microusd < microusd), None)
            if short is None:
                break
            deadline = deadline or asyncio.get_running_loop().time() + wait_seconds
            room = short.wait_for(microusd)
            self._lease_soon(short)
            try:
                async with asyncio.timeout_at(deadline):
                    await room
            except TimeoutError:
                raise short.refusal() from None
        for each in slices:
            each.hold(microusd, at_ms)
            if each.free_microusd < each.low_water_microusd:
                self._lease_soon(each)
        return Hold(slices, microusd, at_ms)

    async def tend(self) -> None:
        """Give back what has been recalled or lies idle. Call it several times a second."""
        if not self._slices:
            return
        recalled = await self._database.read(recalled_slices, self._journal_id)
        now_ms = self._now_ms()
        for each in list(self._slices.values()):
            ended = day_of(now_ms) not in each.days
            idle = not each.held_microusd and (ended or now_ms - each.last_used_ms > IDLE_MS)
            if each.id in recalled or (idle and each.free_microusd > 0):
                each.giving_back = True
                self._lease_soon(each)
            elif idle and ended and each.id not in self._leasing:
                del self._slices[each.id]

    async def close(self) -> None:
        """What is left of the slices is freed when the journal has been drained."""
        for task in self._leasing.values():
            task.cancel()
        await asyncio.gather(*self._leasing.values(), return_exceptions=True)

    def _slice(self, cap: Cap, now_ms: int) -> Slice:
        current = self._current.get(cap)
        if current is None or day_of(now_ms) not in current.days:
            current = self._current[cap] = Slice(cap, day_of(now_ms))
            current.last_used_ms = now_ms
            self._slices[current.id] = current
        return current

    def _lease_soon(self, share: Slice) -> None:
        if share.id not in self._leasing:
            self._leasing[share.id] = asyncio.create_task(self._keep_leasing(share))

    async def _keep_leasing(self, share: Slice) -> None:
        """One request at a time for a slice, however many calls are waiting on it."""
        try:
            while await self._lease(share):
                await asyncio.sleep(LEASE_PAUSE_SECONDS)
        finally:
            del self._leasing[share.id]

    async def _lease(self, share: Slice) -> bool:
        """Ask once, and say whether there is reason to ask again."""
        request = share.lease_request(self._journal_id)
        # The answer is still awaited: two requests under way could land in either order.
        impatience = asyncio.get_running_loop().call_later(
            LEASE_PATIENCE_SECONDS, share.lease_failed
        )
        try:
            share.accept(await self._database.write(lease_slice, request))
        except UnavailableError:
            share.lease_failed()
        except Exception:
            logger.exception("A budget lease failed.")
            share.lease_failed()
        finally:
            impatience.cancel()
        return share.giving_back or share.has_waiters
