"""JSON logs on standard error, written from a thread so that a slow reader cannot stall serving."""

import contextlib
import logging
import os
import select
import threading
import traceback
from collections import deque
from datetime import UTC, datetime
from types import TracebackType
from typing import Self

import msgspec

MAX_QUEUED_LINES = 100_000
FLUSH_SECONDS = 0.1
_STANDARD_ERROR = 2
_RECORD_FIELDS = frozenset(vars(logging.makeLogRecord({}))) | {"message", "color_message"}

_encode_lines = msgspec.json.Encoder(enc_hook=str).encode_lines


class Log(logging.Handler):
    """While entered, it takes all of the process's logging. When full, it drops the oldest."""

    def __init__(self) -> None:
        super().__init__()
        self._queued: deque[object] = deque(maxlen=MAX_QUEUED_LINES)
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._write_until_closed, daemon=True)

    def __enter__(self) -> Self:
        logging.basicConfig(handlers=[self], level=logging.WARNING, force=True)
        logging.captureWarnings(True)
        for ours in ("gateway", "learning", "ledger"):
            logging.getLogger(ours).setLevel(logging.INFO)
        self._writer.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._closing.set()
        self._writer.join(timeout=2)

    def add(self, *lines: object) -> None:
        """Queue anything that msgspec can encode."""
        self._queued.extend(lines)

    def emit(self, record: logging.LogRecord) -> None:
        self.add(describe(record))

    def _write_until_closed(self) -> None:
        while not self._closing.wait(FLUSH_SECONDS):
            self._write_queued()
        self._write_queued()

    def _write_queued(self) -> None:
        # Several processes share the pipe, and only writes this small are never interleaved.
        text = _encode_lines([self._queued.popleft() for _ in range(len(self._queued))])
        start = 0
        while start < len(text):
            last = text.rfind(b"\n", start, start + select.PIPE_BUF)
            end = 1 + (last if last >= 0 else text.index(b"\n", start))
            _write(text[start:end])
            start = end


class DirectLog(logging.Handler):
    """For the supervisor, which forks and so may have no thread."""

    def emit(self, record: logging.LogRecord) -> None:
        _write(_encode_lines([describe(record)]))


def describe(record: logging.LogRecord) -> dict[str, object]:
    line = {
        "time": datetime.fromtimestamp(record.created, UTC),
        "level": record.levelname.lower(),
        "message": record.getMessage(),
        "logger": record.name,
    }
    line |= {name: value for name, value in vars(record).items() if name not in _RECORD_FIELDS}
    if record.exc_info and (error := record.exc_info[1]):
        # Where it happened, and not its text: that can quote a prompt or a key.
        line["error"] = type(error).__name__
        frames = traceback.extract_tb(error.__traceback__)
        line["trace"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return line


def _write(lines: bytes) -> None:
    # A log that is full or closed is no reason to stop.
    with contextlib.suppress(OSError):
        while lines:
            lines = lines[os.write(_STANDARD_ERROR, lines) :]
