"""Claims on idempotency keys, as a serving process makes them: no call waits long for one."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from sqlalchemy import Connection

from ledger.clock import now_ms
from ledger.database.engine import POOL_SIZE, Database
from ledger.errors import UnavailableError
from ledger.replies.store import Claim, make_claim, read_claim, release_claims

T = TypeVar("T")

# Counted from the database's last answer to any call, so a long queue that moves is no outage.
PATIENCE_SECONDS = 2.0
MAX_UNRELEASED = 1_000


class Claims:
    """`make`, `read` and `ask` raise UnavailableError if the database fails or falls silent."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # A burst of keyed calls leaves connections for budget leases and the snapshot.
        self._connections = asyncio.Semaphore(POOL_SIZE // 2)
        self._answered_at = 0.0
        self._sent: set[asyncio.Task[Any]] = set()
        # By run id, the last transaction on each claim that may stand with no call behind it.
        self._unreleased: dict[str, asyncio.Task[Any]] = {}

    async def make(self, claim: Claim) -> Claim | None:
        """Return the claim that stands: this one if it came first. None means ask again."""
        if len(self._unreleased) >= MAX_UNRELEASED:
            raise UnavailableError("The database is unavailable.")
        asking = self._start(lambda: self._database.write(make_claim, claim, now_ms()))
        try:
            return await self._answer_to(asking)
        except BaseException:
            # Unless it never left, it may have been committed, or may be yet.
            if not asking.cancelling():
                self._unreleased[claim.run_id] = asking
            raise

    async def read(self, endpoint_id: str, key_digest: bytes) -> Claim | None:
        return await self.ask(lambda tx: read_claim(tx, endpoint_id, key_digest))

    async def ask(self, question: Callable[[Connection], T]) -> T:
        return await self._answer_to(self._start(lambda: self._database.read(question)))

    async def release(self, run_id: str) -> None:
        """Free the key of a call that never left: now if the database answers, or else later."""
        asking = self._start(lambda: self._database.write(release_claims, [run_id]))
        try:
            await self._answer_to(asking)
        except UnavailableError:
            self._unreleased[run_id] = asking

    async def tend(self) -> None:
        """Free the keys that an outage left claimed."""
        if run_ids := [run_id for run_id, last in self._unreleased.items() if last.done()]:
            await self._database.write(release_claims, run_ids)
            for run_id in run_ids:
                del self._unreleased[run_id]

    def _start(self, transaction: Callable[[], Awaitable[T]]) -> asyncio.Task[T]:
        async def when_connected() -> T:
            async with self._connections:
                self._sent.add(task)
                answer = await transaction()
            self._answered_at = time.monotonic()
            return answer

        task = asyncio.create_task(when_connected())
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._sent.discard(task)
        # Taken, so that asyncio does not log the failure of one that nobody waited for.
        if not task.cancelled():
            task.exception()

    async def _answer_to(self, asking: asyncio.Task[T]) -> T:
        asked_at = time.monotonic()
        try:
            while not asking.done():
                silent_seconds = time.monotonic() - max(asked_at, self._answered_at)
                if silent_seconds >= PATIENCE_SECONDS:
                    raise UnavailableError("The database is not answering.")
                await asyncio.wait([asking], timeout=PATIENCE_SECONDS - silent_seconds)
            return asking.result()
        finally:
            # Cancelling a transaction that has been sent would itself wait for the database.
            if asking not in self._sent:
                asking.cancel()
