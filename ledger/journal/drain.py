"""Moving a host's journals into the database, and deleting what has been moved."""

import shutil
from pathlib import Path

from sqlalchemy.exc import IntegrityError

from ledger.clock import now_ms
from ledger.database.engine import Database
from ledger.journal.folder import (
    journal_folders,
    segment_numbers,
    segment_path,
    sync_folder,
    writer_is_alive,
)
from ledger.journal.intake import Sink, check_in, retire_journal, store_batch
from ledger.journal.reader import Batch, read_batch
from ledger.journal.registry import Cursor

CHECK_IN_MS = 2_000


class Drain:
    """One to a journal root at a time. It can be killed at any point, and the next carries on."""

    def __init__(self, database: Database, root: Path, sink: Sink) -> None:
        self._database = database
        self._root = root
        self._sink = sink
        self._cursors: dict[Path, Cursor] = {}
        self._checked_in_ms = 0

    async def step(self) -> bool:
        """Take one batch from each journal, and say whether there may be more to take at once."""
        if now_ms() - self._checked_in_ms > CHECK_IN_MS:
            self._cursors.clear()
            self._checked_in_ms = now_ms()
        return any([await self._step(folder) for folder in journal_folders(self._root)])

    async def _step(self, folder: Path) -> bool:
        # Asked before reading: a writer that was dead by then has nothing more to add.
        alive = writer_is_alive(folder)
        start = self._cursors.pop(folder, None)
        if start is None:
            start = await self._database.write(check_in, folder.name)
        batch = read_batch(folder, start, writer_alive=alive)
        if batch.end != start and not await self._store(folder.name, start, batch):
            return True
        for number in segment_numbers(folder):
            if number < batch.end.segment:
                segment_path(folder, number).unlink()
        if batch.end == start and not alive:
            await self._retire(folder)
            return False
        self._cursors[folder] = batch.end
        if batch.end == start:
            return False
        # What has arrived since the read waits for the next batch, unless a segment has ended.
        caught_up = alive and batch.records and not batch.full
        return not caught_up or segment_path(folder, batch.end.segment + 1).exists()

    async def _store(self, journal_id: str, start: Cursor, batch: Batch) -> bool:
        arguments = (journal_id, start, batch, self._sink)
        try:
            return await self._database.write(store_batch, *arguments, repeats=False)
        except IntegrityError:
            return await self._database.write(store_batch, *arguments, repeats=True)

    async def _retire(self, folder: Path) -> None:
        # The segments must be gone for good before their cursor is.
        sync_folder(folder)
        await self._database.write(retire_journal, folder.name)
        shutil.rmtree(folder)
