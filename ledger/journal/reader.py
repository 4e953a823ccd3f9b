"""Reading a journal in batches, while it is being written or after its writer has died."""

import logging
from pathlib import Path
from typing import BinaryIO

import msgspec

from ledger.journal.folder import segment_numbers, segment_path
from ledger.journal.records import HEADER, MAGIC, Record, frame_size, read_frames
from ledger.journal.registry import Cursor

logger = logging.getLogger(__name__)

# About 2,500 ordinary runs with their evidence: a transaction of under a tenth of a second.
BATCH_BYTES = 8 * 1024 * 1024


class Batch(msgspec.Struct, frozen=True):
    records: list[Record]
    end: Cursor
    # Whether it stopped at its size limit or its segment's end, and not for want of records.
    full: bool = False


def read_batch(folder: Path, start: Cursor, *, writer_alive: bool) -> Batch:
    """The next records after `start`. The batch ends at `start` when there is nothing to do."""
    numbers = [number for number in segment_numbers(folder) if number >= start.segment]
    if not numbers:
        return Batch([], start)
    number, position = start if numbers[0] == start.segment else (numbers[0], 0)
    path = segment_path(folder, number)
    with path.open("rb") as segment:
        records, length = _read_at(segment, position)
        if records:
            segment.seek(position + length)
            following = segment.read(HEADER.size)
            if not following and len(numbers) > 1:
                # Moving on now saves a transaction that would move the cursor alone.
                return Batch(records, Cursor(number + 1, 0), full=True)
            next_size = frame_size(following)
            full = next_size is not None and length + next_size > BATCH_BYTES
            return Batch(records, Cursor(number, position + length), full)
        # What is not a frame in a segment still being written is a frame not yet finished.
        if writer_alive and len(numbers) == 1:
            return Batch([], start)
        segment.seek(position)
        rest = segment.read()
    if rest.strip(b"\0"):
        logger.warning("Skipping a torn record.", extra={"segment": str(path), "at": position})
    # A power cut can leave a hole with sound records after it.
    resume = rest.find(MAGIC, 1)
    return Batch([], Cursor(number, position + resume) if resume > 0 else Cursor(number + 1, 0))


def _read_at(segment: BinaryIO, position: int) -> tuple[list[Record], int]:
    segment.seek(position)
    first_size = frame_size(segment.read(HEADER.size))
    if first_size is None:
        return [], 0
    # A damaged header can claim gigabytes.
    available = segment.seek(0, 2) - position
    segment.seek(position)
    return read_frames(segment.read(max(min(max(first_size, BATCH_BYTES), available), 0)))
