"""Reading and writing the files that an operator names."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from gateway.api.decoding import decode_body
from ledger.errors import ConflictError, InvalidError
from ledger.journal.folder import try_lock

T = TypeVar("T", bound=msgspec.Struct)

STANDARD_INPUT = "-"
MAX_FILE_BYTES = 64 * 1024 * 1024


def read_text(path: Path | str, called: str | None = None) -> str:
    """Read a file, or standard input. Errors say `called` in place of its name, if given."""
    called = called or ("standard input" if path == STANDARD_INPUT else str(path))
    try:
        if path == STANDARD_INPUT:
            content = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
        else:
            with Path(path).open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise InvalidError(f"Cannot read {called}: it is over {MAX_FILE_BYTES >> 20} MiB.")
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except OSError as error:
        raise InvalidError(f"Cannot read {called}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InvalidError(f"Cannot read {called}: save it as UTF-8 text.") from None


def read_json(path: Path | str, kind: type[T]) -> T:
    """Read a file as strictly as the admin API reads a body."""
    return decode_body(read_text(path).encode(), kind)


def write_text(path: Path, text: str) -> None:
    with writing(path):
        path.write_text(text, encoding="utf-8")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidError(f"Cannot write {path}: {error.strerror}.") from None


@contextlib.contextmanager
def holding_lock(path: Path, if_taken: str) -> Iterator[None]:
    with writing(path):
        lock = try_lock(path)
    if lock is None:
        raise ConflictError(if_taken)
    try:
        yield
    finally:
        os.close(lock)
