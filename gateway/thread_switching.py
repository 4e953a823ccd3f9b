"""Keeping admin work, which runs in threads of the process that serves, out of serving's way."""

import contextlib
import sys
from collections.abc import Iterator

# A model call takes the interpreter's lock many times, and by default waits 5 ms for each.
SHORT_TURN_SECONDS = 0.0002


class ThreadSwitching:
    """Short turns cost CPU, so they last only as long as some admin work does."""

    def __init__(self) -> None:
        self._running = 0
        self._usual_turn_seconds = sys.getswitchinterval()

    @contextlib.contextmanager
    def in_short_turns(self) -> Iterator[None]:
        self._running += 1
        sys.setswitchinterval(SHORT_TURN_SECONDS)
        try:
            yield
        finally:
            self._running -= 1
            if not self._running:
                sys.setswitchinterval(self._usual_turn_seconds)
