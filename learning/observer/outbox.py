"""Evidence that waits for `flush()`: a folder that any number of processes can share.

    started/    the id of each request that has begun and not ended
    waiting/    one file for each request: a `Label` on the first line, and then the evidence
    refused/    what the gateway will never take, each with a `.why` file
    references/ the gateway's receipt for each reference that it has sealed
    drafts/     files that are being written
    usage       a counter: its length in bytes is the number of 4 KiB blocks in `waiting/`
    skill.json  the last verified pin

A file appears whole, by a link or a rename, and a writer waits for no lock.
"""

import contextlib
import fcntl
import hashlib
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec

from learning.observer.errors import ObserverError
from wire.capture import CaptureScope, hash_bytes

ITEM_SCHEMA = "dharma.outbox-item/v1"
# An observer too old to know this schema leaves the file alone. Sent as ordinary evidence, its
# content could never be a reference.
REFERENCE_SCHEMA = "dharma.outbox-reference/v1"
BLOCK_BYTES = 4096
# No call to Google lasts this long, so its process must have died.
ABANDONED_SECONDS = 3600
REFUSED_SECONDS = 7 * 24 * 3600


class _Versioned(msgspec.Struct, frozen=True, rename="camel"):
    schema: str


class Label(_Versioned, frozen=True):
    kind: Literal["capture", "observation"]
    request_id: str
    hash: str
    # A capture's pin.
    scope: CaptureScope | None


class Item(msgspec.Struct, frozen=True):
    label: Label
    evidence: bytes

    @property
    def is_reference(self) -> bool:
        return self.label.schema == REFERENCE_SCHEMA


class DamagedError(ObserverError):
    pass


def read_item(file: BinaryIO) -> Item | None:
    """None for a format that only a later release knows."""
    line, evidence = file.readline(), file.read()
    with contextlib.suppress(ValueError):
        if msgspec.json.decode(line, type=_Versioned).schema not in (ITEM_SCHEMA, REFERENCE_SCHEMA):
            return None
        label = msgspec.json.decode(line, type=Label)
        if label.hash == hash_bytes(evidence):
            return Item(label, evidence)
    raise DamagedError("its file is damaged")


class Outbox:
    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder = folder
        self._max_blocks = max_bytes // BLOCK_BYTES
        self._started, self._waiting = folder / "started", folder / "waiting"
        self._refused, self._drafts = folder / "refused", folder / "drafts"
        self._receipts = folder / "references"
        inside = self._started, self._waiting, self._refused, self._drafts
        for each in (folder.parent, folder, *inside):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)

    def note_start(self, request_id: str) -> None:
        self._replace(self._started / _name(request_id), request_id.encode())

    def forget_start(self, request_id: str) -> None:
        (self._started / _name(request_id)).unlink(missing_ok=True)

    def keep_skill(self, pin: bytes) -> None:
        self._replace(self.folder / "skill.json", pin)

    def recall_skill(self) -> bytes:
        return (self.folder / "skill.json").read_bytes()

    def keep_receipt(self, request_id: str, receipt: bytes) -> None:
        self._receipts.mkdir(mode=0o700, exist_ok=True)
        self._replace(self._receipts / f"{_name(request_id)}.json", receipt)

    def recall_receipts(self) -> list[bytes]:
        """Oldest first."""
        kept = _listing(self._receipts) if self._receipts.exists() else []
        return [path.read_bytes() for path, _ in kept]

    def put(
        self,
        request_id: str,
        evidence: bytes,
        scope: CaptureScope | None,
        schema: str = ITEM_SCHEMA,
    ) -> None:
        kind: Literal["capture", "observation"] = "capture" if scope else "observation"
        label = msgspec.json.encode(Label(schema, kind, request_id, hash_bytes(evidence), scope))
        try:
            self._reserve(_blocks(len(label) + 1 + len(evidence)))
            with self._draft(label, b"\n", evidence) as draft:
                os.link(draft, self._waiting / _name(request_id))
        except FileExistsError:
            raise ObserverError(f"request {request_id} has been reported already") from None
        finally:
            self.forget_start(request_id)

    def retract(self, request_id: str) -> bool:
        """Take a request back, unless it has been delivered or is being."""
        path = self._waiting / _name(request_id)
        with self.claim(path) as file:
            if file:
                self.note_start(request_id)
                path.unlink()
        return file is not None

    def waiting(self) -> list[Path]:
        """Oldest first."""
        return [path for path, _ in _listing(self._waiting)]

    @contextlib.contextmanager
    def claim(self, path: Path) -> Iterator[BinaryIO | None]:
        """The item's file, or None if somebody else has it. A claim ends with its process."""
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(path.open("rb"))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                current = os.path.samestat(os.fstat(file.fileno()), path.stat())
            except (FileNotFoundError, BlockingIOError):
                current = False
            yield file if current else None

    def set_aside(self, path: Path, why: str) -> Path:
        self._replace(self._refused / f"{path.name}.why", f"{why}\n".encode())
        os.utime(path)
        return path.replace(self._refused / path.name)

    def tidy(self) -> list[str]:
        """Recount, clear away what is old, and name the requests that never ended."""
        with self._usage() as usage:
            fcntl.flock(usage, fcntl.LOCK_EX)
            before = os.fstat(usage).st_size
            blocks = sum(_blocks(stat.st_size) for _, stat in _listing(self._waiting))
            os.ftruncate(usage, blocks + os.fstat(usage).st_size - before)
            self._trim_refused()
            for path in _abandoned(self._drafts):
                path.unlink(missing_ok=True)
            interrupted = []
            for path in _abandoned(self._started):
                with contextlib.suppress(FileNotFoundError):
                    interrupted.append(path.read_text(errors="replace"))
                    path.unlink()
            return interrupted

    def _reserve(self, blocks: int) -> None:
        """An append is atomic, and where it ends says how much all processes have taken."""
        with self._usage() as usage:
            if os.fstat(usage).st_size + blocks <= self._max_blocks:
                os.write(usage, bytes(blocks))
                if os.lseek(usage, 0, os.SEEK_CUR) <= self._max_blocks:
                    return
        raise ObserverError("the outbox is full. Call flush(), or raise max_outbox_bytes")

    def _trim_refused(self) -> None:
        """These have a bound of their own, so that they never crowd out new evidence."""
        blocks, cutoff = 0, time.time() - REFUSED_SECONDS
        for path, stat in reversed(_listing(self._refused)):
            blocks += _blocks(stat.st_size)
            if blocks > self._max_blocks // 4 or stat.st_mtime < cutoff:
                path.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _usage(self) -> Iterator[int]:
        usage = os.open(self.folder / "usage", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            yield usage
        finally:
            os.close(usage)

    @contextlib.contextmanager
    def _draft(self, *pieces: bytes) -> Iterator[Path]:
        descriptor, name = tempfile.mkstemp(dir=self._drafts)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.writelines(pieces)
            yield Path(name)
        finally:
            Path(name).unlink(missing_ok=True)

    def _replace(self, path: Path, data: bytes) -> None:
        with self._draft(data) as draft:
            draft.replace(path)


def _name(request_id: str) -> str:
    return hashlib.sha256(request_id.encode()).hexdigest()[:32]


def _blocks(size_bytes: int) -> int:
    return -(-size_bytes // BLOCK_BYTES)


def _listing(folder: Path) -> list[tuple[Path, os.stat_result]]:
    found = []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            found.append((path, path.stat()))
    return sorted(found, key=lambda each: each[1].st_mtime_ns)


def _abandoned(folder: Path) -> list[Path]:
    cutoff = time.time() - ABANDONED_SECONDS
    return [path for path, stat in _listing(folder) if stat.st_mtime < cutoff]
