"""A journal on disk: a folder of numbered segments, and a lock that its writer holds for life."""

import contextlib
import fcntl
import os
from pathlib import Path

from ledger.journal.records import MAGIC

WRITER_LOCK = "writer.lock"


def journal_folders(root: Path) -> list[Path]:
    # A folder's name starts with a dot until its writer holds the lock.
    return sorted(path.parent for path in root.glob(f"[!.]*/{WRITER_LOCK}"))


def segment_path(folder: Path, number: int) -> Path:
    return folder / f"{number:010d}.segment"


def segment_numbers(folder: Path) -> list[int]:
    return sorted(int(path.stem) for path in folder.glob("[0-9]*.segment"))


def try_lock(path: Path) -> int | None:
    """A descriptor that holds the lock until it is closed or its process dies; None if taken."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def writer_is_alive(folder: Path) -> bool:
    descriptor = try_lock(folder / WRITER_LOCK)
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None


def sync_folder(folder: Path) -> None:
    """Make the files that were created or deleted in it stay so through a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def backlog_bytes(root: Path) -> int:
    """The size of the segments that hold records. The drain deletes a segment when it is done."""
    total = 0
    for folder in journal_folders(root):
        # The drain may delete a segment, or a whole journal, under us.
        with contextlib.suppress(FileNotFoundError):
            paths = [segment_path(folder, number) for number in segment_numbers(folder)]
            for path in reversed(paths):
                with path.open("rb", buffering=0) as segment:
                    if segment.read(len(MAGIC)) == MAGIC:
                        total += os.fstat(segment.fileno()).st_size
    return total
