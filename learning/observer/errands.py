"""Work that the application waits for only so long.

A name lookup, a token callback or a disk cannot be interrupted, so each errand gets a thread, and
the application stops waiting instead. Sync and async callers share the same blocking code.
"""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")

logger = logging.getLogger("dharma.observer")

MAX_RUNNING = 256


class ObserverError(Exception):
    """A foreseen failure. Its message holds no token and no content."""


def describe(error: BaseException) -> str:
    """A foreign error's message can quote a header or a prompt, so only its type is shown."""
    return str(error) if isinstance(error, ObserverError) else type(error).__name__


class Errand(Generic[T]):
    """Its result is None if it failed, is late, or never started."""

    def __init__(self, patience_seconds: float) -> None:
        self._patience_seconds = patience_seconds
        self.future: Future[T | None] = Future()
        # A running future cannot be cancelled by a caller that gives up.
        self.future.set_running_or_notify_cancel()

    def wait(self) -> T | None:
        with contextlib.suppress(TimeoutError):
            return self.future.result(self._patience_seconds)
        return None

    async def await_(self) -> T | None:
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.wrap_future(self.future), self._patience_seconds)
        return None


class Errands:
    """Starts errands of one kind, a bounded number at a time."""

    def __init__(self, name: str, patience_seconds: float) -> None:
        self._name = name
        self._patience_seconds = patience_seconds
        self._slots = threading.Semaphore(MAX_RUNNING)

    def start(self, work: Callable[[], T]) -> Errand[T]:
        errand: Errand[T] = Errand(self._patience_seconds)
        if not self._slots.acquire(blocking=False):
            self._fail(errand.future, ObserverError(f"{MAX_RUNNING} others are under way"))
            return errand
        try:
            # A daemon, so that a hung lookup does not keep the application from exiting.
            threading.Thread(target=self._run, args=(work, errand.future), daemon=True).start()
        except RuntimeError as error:
            self._slots.release()
            self._fail(errand.future, error)
        return errand

    def _run(self, work: Callable[[], T], future: Future[T | None]) -> None:
        try:
            future.set_result(work())
        except Exception as error:  # noqa: BLE001
            self._fail(future, error)
        finally:
            self._slots.release()

    def _fail(self, future: Future[T | None], error: Exception) -> None:
        logger.warning("%s failed: %s", self._name, describe(error))
        future.set_result(None)
