"""Work that the application waits for, up to a timeout.

A name lookup, a token callback or a disk cannot be interrupted, so each task gets a thread, and
the application stops waiting instead. Sync and async callers share the same blocking code.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from learning.observer.errors import ObserverError, describe, logger

T = TypeVar("T")

MAX_RUNNING = 256


class Task(Generic[T]):
    """Its result is None if it failed, is late, or never started."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self.future: Future[T | None] = Future()
        # A running future cannot be cancelled by a caller that gives up.
        self.future.set_running_or_notify_cancel()

    def result(self) -> T | None:
        with contextlib.suppress(TimeoutError):
            return self.future.result(self._timeout_seconds)
        return None

    async def aresult(self) -> T | None:
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.wrap_future(self.future), self._timeout_seconds)
        return None


class TaskRunner:
    """Starts tasks of one kind, a bounded number at a time."""

    def __init__(self, name: str, timeout_seconds: float) -> None:
        self._name = name
        self._timeout_seconds = timeout_seconds
        self._slots = threading.Semaphore(MAX_RUNNING)

    def start(self, work: Callable[[], T]) -> Task[T]:
        task: Task[T] = Task(self._timeout_seconds)
        if not self._slots.acquire(blocking=False):
            self._fail(task.future, ObserverError(f"{MAX_RUNNING} others are under way"))
            return task
        try:
            # A daemon, so that a hung lookup does not keep the application from exiting.
            threading.Thread(target=self._run, args=(work, task.future), daemon=True).start()
        except RuntimeError as error:
            self._slots.release()
            self._fail(task.future, error)
        return task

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
