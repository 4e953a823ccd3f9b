"""How our threads share the host's cores. It applies on Linux, and only ever saves CPU."""

import asyncio
import contextlib
import os
import sys
import threading
from pathlib import Path

# How long the threads stay on one core, and then how long the kernel may move them.
STAY_SECONDS = 2.0
_ROAM_SECONDS = 0.02
_THREADS = Path("/proc/self/task")
# In a thread's `stat`, counting from after its name: the core that it last ran on.
_CORE_FIELD = 36


def prefer_throughput() -> None:
    """Under the batch policy a thread that wakes waits for a core, and does not seize one.

    On a busy host our threads then stop interrupting each other, and calls are handled in groups
    with warm caches. On an idle one nothing changes. Threads that start later inherit it.
    """
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


class Pairing:
    """Keeps the event loop and one partner thread on the same core.

    They hand each call, and the interpreter's lock, back and forth. Across two cores of a virtual
    machine those wake-ups cost a third of a call's CPU. The kernel still chooses the core, afresh
    every two seconds, so several serving processes spread out by themselves.
    """

    def __init__(self, partner_name: str, wanted: bool) -> None:
        self._partner_name = partner_name
        self._cores = os.sched_getaffinity(0) if sys.platform == "linux" and wanted else set()

    async def step(self) -> None:
        if len(self._cores) > 1:
            self._place(self._cores)
            await asyncio.sleep(_ROAM_SECONDS)
            with contextlib.suppress(OSError):
                status = Path("/proc/thread-self/stat").read_text()  # noqa: ASYNC240
                self._place({int(status.rpartition(")")[2].split()[_CORE_FIELD])})

    def _place(self, cores: set[int]) -> None:
        """The other threads are set free, since each began with its creator's core."""
        loop_thread = threading.get_native_id()
        for thread in _THREADS.glob("*"):
            # A thread can end, and a container can lose a core, at any moment.
            with contextlib.suppress(OSError):
                name = (thread / "comm").read_text().strip()
                paired = int(thread.name) == loop_thread or name == self._partner_name
                os.sched_setaffinity(int(thread.name), cores if paired else self._cores)
