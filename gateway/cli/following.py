"""Waiting for a job that a running gateway does, and the exit status of its verdict."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from learning.calls.blockers import Problem
from learning.calls.leases import PASSING_WAITS
from learning.policies.blockers import Blocker
from ledger.errors import UnavailableError

T = TypeVar("T")

# 1 and 2 are every command's, for a refusal and for wrong usage.
EXIT_PASSED, EXIT_FAILED, EXIT_UNDECIDED = 0, 3, 4
POLL_SECONDS = 0.5


async def readings(read: Callable[[], Awaitable[T]], latest: T, seconds: float) -> AsyncIterator[T]:
    """`latest`, and then a new reading after each pause, until the time is up."""
    deadline = time.monotonic() + seconds
    yield latest
    while time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)
        # A job outlives a restart of its gateway, and so does the wait for it.
        with contextlib.suppress(UnavailableError):
            latest = await read()
        yield latest


def needs_a_person(blocker: Blocker | Problem | None) -> bool:
    return blocker is not None and blocker.code not in PASSING_WAITS
