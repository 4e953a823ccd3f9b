"""Appending to one serving process's journal."""

import asyncio
import contextlib
import os
import shutil
import time
import uuid
from pathlib import Path

from ledger.journal.folder import (
    WRITER_LOCK,
    backlog_bytes,
    segment_path,
    sync_folder,
    try_lock,
)
from ledger.journal.records import Record, frame

SYNC_SECONDS = 0.1
SEGMENT_BYTES = 16 * 1024 * 1024
GROWTH_BYTES = 256 * 1024
# The most that a final record takes without its content.
FINAL_RECORD_BYTES = 2048
# Content stops here, which leaves the rest of the limit, and of the disk, to the runs themselves.
CONTENT_SHARE_OF_LIMIT = 0.8
CONTENT_DISK_MARGIN_BYTES = 64 * 1024 * 1024
_SURVEY_SECONDS = 0.5


class JournalFullError(Exception):
    """There is no room to record another attempt, so none may leave."""


class JournalWriter:
    """A record survives `kill -9` from the next `flush`, and a power cut from the next `sync`.

    Disk blocks are allocated ahead of the writes, with enough for the final record of every open
    run, so a disk that fills up refuses new runs and never the end of one that has left.
    """

    def __init__(self, root: Path, limit_bytes: int) -> None:
        self.id = uuid.uuid4().hex
        self._root = root
        self._limit_bytes = limit_bytes
        # Drained records count against the limit until their segment ends.
        self._segment_bytes = min(SEGMENT_BYTES, limit_bytes // 8)
        staging = root / f".{self.id}"
        staging.mkdir(mode=0o700, parents=True)
        self._lock = try_lock(staging / WRITER_LOCK)
        self.folder = staging.rename(root / self.id)
        self._number = 1
        self._file = _create(segment_path(self.folder, self._number))
        sync_folder(self.folder)
        sync_folder(root)
        # The frames not yet written run from `_written` to `_position`.
        self._frames: list[bytes] = []
        self._position = self._written = self._synced = self._allocated = self._open_runs = 0
        self._failure: str | None = None
        self._survey()

    @property
    def has_room(self) -> bool:
        roomy = self._room_bytes > FINAL_RECORD_BYTES and self._disk_free_bytes > 2 * GROWTH_BYTES
        return roomy and self._failure is None

    @property
    def has_room_for_content(self) -> bool:
        return self._room_bytes > self._no_content_bytes

    def open_run(self, record: Record) -> None:
        """Record a run's first attempt, and set aside room for its end."""
        self._append(frame(record), promising=1)
        self._open_runs += 1

    def continue_run(self, record: Record) -> None:
        self._append(frame(record), promising=0)

    def close_run_with_content(self, record: Record) -> bool:
        """False if there is no room for the content; the run is then still open."""
        framed = frame(record)
        if self._room_bytes - len(framed) < self._no_content_bytes:
            return False
        try:
            self._append(framed, promising=-1)
        except JournalFullError:
            return False
        self._open_runs -= 1
        return True

    def close_run(self, record: Record) -> None:
        self._open_runs -= 1
        self._add(frame(record))

    def flush(self) -> None:
        """After a failure the frames are kept, and the next flush covers any torn one."""
        if not self._frames:
            return
        data = b"".join(self._frames)
        try:
            if os.pwrite(self._file, data, self._written) != len(data):
                raise OSError(0, "a write was cut short")
        except OSError as error:
            self._failure = f"The journal cannot be written: {error.strerror}."
            raise JournalFullError(self._failure) from error
        self._frames.clear()
        self._written, self._failure = self._position, None

    async def sync(self) -> None:
        """Flush to disk, and start a new segment when it is time. Call it every SYNC_SECONDS."""
        if time.monotonic() - self._surveyed_at > _SURVEY_SECONDS:
            await asyncio.to_thread(self._survey)
        self.flush()
        file, position = self._file, self._position
        # Ending a segment is what lets the drain delete it. While the drain is behind, or when
        # the segment is still young, there is nothing to gain.
        drain_is_waiting = not segment_path(self.folder, self._number - 1).exists()
        due = position >= self._segment_bytes or (drain_is_waiting and position == self._synced)
        if position and due and self._start_segment():
            await asyncio.to_thread(self._finish_segment, file, position)
        elif position != self._synced:
            self._synced = position
            await asyncio.to_thread(os.fsync, file)

    def close(self) -> None:
        with contextlib.suppress(JournalFullError):
            self.flush()
        self._finish_segment(self._file, self._written)
        if self._lock is not None:
            os.close(self._lock)

    def _append(self, framed: bytes, promising: int) -> None:
        if self._failure or len(framed) > self._room_bytes:
            raise JournalFullError(self._failure or "The journal has reached its size limit.")
        needed = self._position + len(framed) + (self._open_runs + promising) * FINAL_RECORD_BYTES
        if needed > self._allocated:
            try:
                _allocate(self._file, self._allocated, needed + GROWTH_BYTES)
            except OSError as error:
                raise JournalFullError(f"The journal cannot grow: {error.strerror}.") from error
            self._allocated = needed + GROWTH_BYTES
        self._add(framed)

    def _add(self, framed: bytes) -> None:
        self._frames.append(framed)
        self._position += len(framed)
        self._room_bytes -= len(framed)

    def _start_segment(self) -> bool:
        """False if the disk has no room for it. The promises made in this one still hold then."""
        path = segment_path(self.folder, self._number + 1)
        staging = path.with_name("next")
        promised = self._open_runs * FINAL_RECORD_BYTES
        with contextlib.ExitStack() as undo, contextlib.suppress(OSError):
            file = _create(staging)
            undo.callback(staging.unlink)
            undo.callback(os.close, file)
            _allocate(file, 0, promised)
            # A reader takes a segment for finished as soon as the next one has its name.
            staging.rename(path)
            undo.pop_all()
            self._file, self._allocated = file, promised
            self._number += 1
            self._position = self._written = self._synced = 0
            return True
        return False

    def _finish_segment(self, file: int, length: int) -> None:
        try:
            os.ftruncate(file, length)
            os.fsync(file)
            sync_folder(self.folder)
        finally:
            os.close(file)

    def _survey(self) -> None:
        """The limit is on all the host's journals together, dead writers' too."""
        waiting_bytes = backlog_bytes(self._root)
        self._room_bytes = self._limit_bytes - waiting_bytes
        self._disk_free_bytes = shutil.disk_usage(self._root).free
        # The part of that room which is not for content.
        self._no_content_bytes = self._room_bytes - min(
            int(self._limit_bytes * CONTENT_SHARE_OF_LIMIT) - waiting_bytes,
            self._disk_free_bytes - CONTENT_DISK_MARGIN_BYTES,
        )
        self._surveyed_at = time.monotonic()


def _create(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)


def _allocate(file: int, start: int, end: int) -> None:
    # macOS has no such call; there a full disk can leave a run uncertain.
    if end > start and hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file, start, end - start)
