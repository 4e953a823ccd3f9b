"""A journal that runs out of room refuses new runs, and never the end of one that has left."""

import contextlib
import errno
import resource
import subprocess

import pytest

from ledger.journal.writer import JournalFullError
from tests.ledger.books import PromptWriter, answered, record_of

MEBIBYTE = 2**20


def open_until_full(writer, books):
    opened = []
    with pytest.raises(JournalFullError):  # noqa: PT012
        for _ in range(10_000):
            run = books.run()
            writer.open_run(record_of(run))
            opened.append(run)
    assert opened
    return opened


def close_all(writer, opened):
    for run in opened:
        writer.close_run(record_of(answered(run, 1)))


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk]
    if subprocess.run(command, capture_output=True, check=False).returncode:
        pytest.skip("This user may not mount a tmpfs.")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@contextlib.contextmanager
def files_limited_to(size_bytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


async def test_near_the_limit_content_goes_first_then_new_runs_until_it_is_drained(
    books, monkeypatch
):
    monkeypatch.setattr("ledger.journal.writer._SURVEY_SECONDS", 0)
    writer = PromptWriter(books.root, MEBIBYTE)
    large = books.run()
    writer.open_run(record_of(large))
    too_much = bytes(int(0.85 * MEBIBYTE))
    assert not writer.close_run_with_content(record_of(answered(large, 1), evidence=too_much))
    opened = [large, *open_until_full(writer, books)]
    assert not writer.has_room_for_content
    close_all(writer, opened)

    await writer.sync()
    await books.drain()
    await writer.sync()

    assert writer.has_room_for_content
    writer.close()
    assert await books.totals() == (len(opened), len(opened), 0)


async def test_steady_traffic_that_is_drained_never_meets_a_small_limit(books, monkeypatch):
    monkeypatch.setattr("ledger.journal.writer._SURVEY_SECONDS", 0)
    writer = PromptWriter(books.root, MEBIBYTE)
    for _ in range(15):
        writer.open_run(record_of(run := books.run()))
        assert writer.close_run_with_content(record_of(answered(run, 1), evidence=bytes(100_000)))
        await writer.sync()
        await books.drain()
    writer.close()


async def test_a_full_disk_loses_no_run_that_had_left(books, small_disk):
    books.root = small_disk / "journal"
    writer = PromptWriter(books.root, 2**30)
    opened = open_until_full(writer, books)
    with pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"):
        (small_disk / "filler").write_bytes(bytes(MEBIBYTE))
    await writer.sync()
    await writer.sync()
    close_all(writer, opened)

    await writer.sync()
    await writer.sync()
    await books.drain()

    assert await books.totals() == (len(opened), len(opened), 0)
    writer.open_run(record_of(books.run()))
    writer.close()


async def test_a_file_that_cannot_grow_loses_no_run_that_had_left(books):
    writer = PromptWriter(books.root, 2**30)
    with files_limited_to(MEBIBYTE):
        opened = open_until_full(writer, books)
        close_all(writer, opened)
    writer.close()
    await books.drain()
    assert await books.totals() == (len(opened), len(opened), 0)
