"""Work that a process repeats for as long as it lives."""

import asyncio
import contextlib
import logging
import random
from collections.abc import AsyncIterator, Awaitable, Callable

import msgspec

from ledger.errors import LedgerError

logger = logging.getLogger(__name__)

RETRY_SECONDS = 1.0


class Chore(msgspec.Struct, frozen=True):
    name: str
    pause_seconds: float
    # A true result means that there is more to do at once.
    step: Callable[[], Awaitable[object]]


@contextlib.asynccontextmanager
async def doing(*chores: Chore) -> AsyncIterator[None]:
    """Repeat each chore until the block ends. A step that is under way gets a moment to finish."""
    stopping = asyncio.Event()
    tasks = [asyncio.create_task(_repeat(chore, stopping), name=chore.name) for chore in chores]
    try:
        yield
    finally:
        stopping.set()
        _, late = await asyncio.wait(tasks, timeout=5)
        for task in late:
            task.cancel()
        await asyncio.gather(*late, return_exceptions=True)


async def _repeat(chore: Chore, stopping: asyncio.Event) -> None:
    failing = False
    while not stopping.is_set():
        try:
            more = await chore.step()
        except Exception as error:
            # An outage is logged when it begins and when it ends.
            if not failing:
                foreseen = isinstance(error, LedgerError | OSError)
                details = {"chore": chore.name, "cause": str(error) if foreseen else None}
                logger.error("A chore is failing.", extra=details, exc_info=not foreseen)
            failing, pause_seconds = True, min(5 * chore.pause_seconds, RETRY_SECONDS * 5)
        else:
            if failing:
                logger.info("A chore works again.", extra={"chore": chore.name})
            failing, pause_seconds = False, 0 if more else chore.pause_seconds
        # A little short, at random, so that processes that started together drift apart.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(pause_seconds * random.uniform(0.8, 1)):
                await stopping.wait()
