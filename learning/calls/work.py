"""What a job works with, and how it runs several steps at once."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

import msgspec

from learning.calls.leases import Lease, Leased
from learning.calls.model import WaitingError
from learning.calls.paid import PaidCalls
from learning.skills.signing import Signer
from ledger.accounts.vault import MasterKeys
from ledger.database.engine import Database
from wire.skill import TrustedKeys

T = TypeVar("T")

CONCURRENT_STEPS = 8


class Workshop(msgspec.Struct, frozen=True):
    """All that a background job is given: the database, the keys, the models and the clock."""

    database: Database
    keys: MasterKeys
    signer: Signer
    trusted: TrustedKeys
    calls: PaidCalls
    now_ms: Callable[[], int]

    def under(self, lease: Lease) -> "Workshop":
        """One in which a write or a new call raises LeaseLostError once the lease is lost."""
        database, calls = Leased(self.database, lease), self.calls.under(lease)
        return msgspec.structs.replace(self, database=database, calls=calls)


async def gather(work: Iterable[Awaitable[T]], limit: int = CONCURRENT_STEPS) -> list[T]:
    """The results, in order. A generator's items are made only as their turn comes.

    An item that must wait holds up no other: once the rest are done, the wait that ends soonest
    is raised. Any other error lets the items under way finish, and starts no more.
    """
    results: dict[int, T] = {}
    waits: list[WaitingError] = []
    failures: list[Exception] = []
    queue = enumerate(work)

    async def take_turns() -> None:
        for index, item in queue:
            if failures:
                if asyncio.iscoroutine(item):
                    item.close()
                continue
            try:
                results[index] = await item
            except WaitingError as wait:
                waits.append(wait)
            except Exception as error:  # noqa: BLE001
                failures.append(error)

    await asyncio.gather(*(take_turns() for _ in range(limit)))
    if failures:
        raise failures[0]
    if waits:
        raise soonest(waits)
    return [results[index] for index in range(len(results))]


def soonest(waits: Iterable[WaitingError]) -> WaitingError:
    return min(waits, key=lambda wait: (wait.retry_at_ms is None, wait.retry_at_ms))
