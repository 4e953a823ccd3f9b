import itertools
import signal
import subprocess
import sys

import pytest
from sqlalchemy import select

from ledger.errors import UnavailableError
from ledger.journal import reader
from ledger.journal.drain import Drain
from ledger.journal.folder import backlog_bytes, journal_folders, segment_path
from ledger.journal.records import frame
from ledger.journal.tables import journals
from tests.ledger.books import PromptWriter, answered, record_of, refused, retried

LIMIT_BYTES = 2**30

WRITE_AND_DIE = """
import os, signal, sys
from pathlib import Path
from ledger.journal.records import read_frames
from tests.ledger.books import PromptWriter

writer = PromptWriter(Path(sys.argv[1]), 2**30)
for record in read_frames(sys.stdin.buffer.read())[0]:
    (writer.close_run if record.final else writer.open_run)(record)
os.kill(os.getpid(), signal.SIGKILL)
"""


def serve(writer, books, cost_microusd):
    run = books.run()
    writer.open_run(record_of(run))
    writer.close_run(record_of(answered(run, cost_microusd)))


def dead_journal(books, content):
    writer = PromptWriter(books.root, LIMIT_BYTES)
    writer.close()
    segment_path(writer.folder, 1).write_bytes(content)


@pytest.fixture
def writer(books):
    writer = PromptWriter(books.root, LIMIT_BYTES)
    yield writer
    writer.close()


async def test_a_journal_with_nothing_in_it_lets_the_drain_rest(books, writer):
    assert not await Drain(books.database, books.root, None).step()


async def test_an_open_run_waits_for_its_end_while_its_writer_lives(books, writer):
    run, sunk = books.run(), []
    writer.open_run(record_of(run))
    await books.drain()
    writer.continue_run(record_of(run := retried(refused(run))))
    await books.drain()
    assert await books.totals() == (0, 0, 0)

    assert writer.close_run_with_content(record_of(answered(run, 9), evidence=b"sealed"))
    await books.drain(lambda tx, finished: sunk.extend(record.evidence for _, record in finished))

    assert await books.totals() == (1, 9, 0)
    assert len((await books.receipt(run)).attempts) == 2
    assert sunk == [b"sealed"]


async def test_after_kill_9_each_run_is_settled_or_uncertain_and_the_journal_goes(books):
    ended, cut = books.run(), books.run(500)
    records = b"".join(frame(record_of(run)) for run in (ended, cut, answered(ended, 9)))
    command = [sys.executable, "-c", WRITE_AND_DIE, books.root]
    assert kill_9(command, records) == -signal.SIGKILL

    await books.drain()

    assert await books.totals() == (2, 9, 500)
    assert (await books.receipt(cut)).status == "interrupted"
    assert list(books.root.iterdir()) == await books.rows(select(journals)) == []


def kill_9(command, records):
    return subprocess.run(command, input=records, check=False).returncode


async def test_a_tail_torn_anywhere_leaves_its_run_uncertain_and_the_rest_settled(books):
    cuts = [0, 1, 4, 11, 12, 13, 100, -1]
    for cut, padding in itertools.product(cuts, (b"", bytes(500))):
        whole, torn = answered(books.run(), 1), books.run(100)
        sound = frame(record_of(whole)) + frame(record_of(torn))
        # Its last byte is not zero, so padding cannot make it whole.
        dead_journal(books, sound + frame(record_of(answered(torn, 7)))[:cut] + padding)

    await books.drain()

    assert await books.totals() == (32, 16, 1_600)


@pytest.mark.parametrize("damage", [bytes(40), b"\xc1DJ1\xff\xff\xff\xff", b"garbage"])
async def test_records_after_a_hole_are_kept(books, damage):
    before, hit, after = (frame(record_of(answered(books.run(), cost))) for cost in (1, 20, 300))
    dead_journal(books, before + damage + hit[len(damage) :] + after)
    await books.drain()
    assert await books.totals() == (2, 301, 0)


async def test_a_record_that_is_half_written_is_read_once_it_is_whole(books, writer):
    framed = frame(record_of(answered(books.run(), 9)))
    segment_path(writer.folder, 1).write_bytes(framed[:50])
    await books.drain()
    segment_path(writer.folder, 1).write_bytes(framed)
    await books.drain()
    assert await books.totals() == (1, 9, 0)


async def test_a_record_larger_than_a_batch_is_drained(books, writer):
    run, sizes = books.run(), []
    writer.open_run(record_of(run))
    content = bytes(reader.BATCH_BYTES + 1)
    assert writer.close_run_with_content(record_of(answered(run, 9), evidence=content))
    await books.drain(lambda tx, finished: sizes.extend(len(r.evidence) for _, r in finished))
    assert sizes == [len(content)]


async def test_an_idle_writer_lets_the_drain_delete_all_that_it_wrote(books, writer):
    serve(writer, books, 9)
    await writer.sync()
    await writer.sync()
    assert backlog_bytes(books.root) > 0
    await books.drain()
    assert backlog_bytes(books.root) == 0
    assert await books.totals() == (1, 9, 0)


class Failing:
    """A database whose nth write fails, either before its commit or after."""

    def __init__(self, database, nth, *, commits):
        self.database, self.left, self.commits = database, nth, commits

    async def write(self, *arguments, **options):
        self.left -= 1
        if self.left or self.commits:
            result = await self.database.write(*arguments, **options)
        if not self.left:
            raise UnavailableError("The connection broke.")
        return result


@pytest.mark.parametrize("commits", [False, True])
@pytest.mark.parametrize("restarts", [False, True])
async def test_a_drain_that_stops_at_any_step_counts_each_run_once(books, commits, restarts):
    for nth in itertools.count(1):
        writer = PromptWriter(books.root, LIMIT_BYTES)
        serve(writer, books, 1)
        writer.open_run(record_of(books.run(100)))
        await writer.sync()
        await writer.sync()
        serve(writer, books, 1)
        writer.close()
        failing = Failing(books.database, nth, commits=commits)
        drain = Drain(failing, books.root, lambda tx, finished: None)
        while journal_folders(books.root):
            try:
                await drain.step()
            except UnavailableError:
                if restarts:
                    await books.drain()
        assert await books.totals() == (3 * nth, 2 * nth, 100 * nth)
        if failing.left > 0:
            break
    assert nth > 5


async def test_a_batch_whose_sink_fails_is_not_stored_at_all(books, writer):
    def sink(tx, finished):
        raise ZeroDivisionError

    serve(writer, books, 9)
    with pytest.raises(ZeroDivisionError):
        await books.drain(sink)
    assert await books.totals() == (0, 0, 0)
    await books.drain()
    assert await books.totals() == (1, 9, 0)


async def test_a_journal_restored_from_a_backup_adds_nothing(books):
    ended, cut = books.run(), books.run(500)
    content = b"".join(frame(record_of(run)) for run in (ended, cut, answered(ended, 9)))
    for _ in range(2):
        dead_journal(books, content)
        await books.drain()
        assert await books.totals() == (2, 9, 500)
