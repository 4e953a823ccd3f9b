"""Cutting a walk (stored rows, in key order) into pages: the budgets, and the cursor."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Generic, Literal, TypeVar

import msgspec
from msgspec import Meta

from learning.history.selections import HistoryCursor, HistoryStruct, PageQuery
from ledger.errors import InvalidError, SetupError

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
E = TypeVar("E")

MAX_PAGE_BYTES = 4 * 1024 * 1024
CURSOR_VERSION = 1

StopReason = Literal["exhausted", "entry_limit", "scan_limit", "byte_limit"]

_POSITION = re.compile(r"(?:[0-9a-f]{2}){1,6000}")


class InconsistentError(SetupError):
    """What is stored contradicts itself. Nothing is returned, so no part is taken for the whole."""

    code = "storage_inconsistency"


class Key(msgspec.Struct, frozen=True, array_like=True):
    """A row's place in a walk. A walk through several tables has a section for each."""

    number: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    name: Annotated[str, Meta(pattern=r"^[^\x00]*$")] = ""
    section: int = 0


class Unverified(msgspec.Struct, Generic[T_co], frozen=True):
    """A row that has been fetched. It is verified only if a page gets as far as it."""

    key: Key
    size_bytes: int
    _interpret: Callable[[], T_co]

    def verify(self) -> T_co:
        if self.size_bytes > MAX_PAGE_BYTES:
            raise InconsistentError(f"A record is over the limit of {MAX_PAGE_BYTES} bytes.")
        return self._interpret()


class Page(HistoryStruct, Generic[E], frozen=True):
    """An empty page with a cursor says nothing of what follows it."""

    entries: list[E]
    next_cursor: HistoryCursor | None
    stop_reason: StopReason
    scanned_records: int
    scanned_record_bytes: int
    observed_at_millis: int


class Traversal:
    """The pages of one query. A cursor is bound to its company and to `selection`."""

    def __init__(self, company_id: str, query: PageQuery, *selection: object) -> None:
        self._company_id, self._query = company_id, query
        self._digest = digest_of(selection)
        self.after = self._key_of(query.cursor) if query.cursor else None

    def page(
        self, walk: Iterable[Unverified[T]], select: Callable[[T], E | None], now_ms: int
    ) -> Page[E]:
        """What `select` leaves out is still scanned. A limit is named only if a row is left."""
        entries: list[E] = []
        scanned = size_bytes = 0
        last, reason = None, None
        for row in walk:
            if reason := self._limit_before(row, len(entries), scanned, size_bytes):
                break
            if (entry := select(row.verify())) is not None:
                entries.append(entry)
            last, scanned, size_bytes = row.key, scanned + 1, size_bytes + row.size_bytes
        cursor = self._cursor_at(last) if last and reason else None
        return Page(entries, cursor, reason or "exhausted", scanned, size_bytes, now_ms)

    def _limit_before(
        self, row: Unverified[T], entries: int, scanned: int, size_bytes: int
    ) -> StopReason | None:
        if entries == self._query.limit:
            return "entry_limit"
        if scanned == self._query.max_scanned_records:
            return "scan_limit"
        # A row that no page could hold is let through, so that `verify` fails the request.
        if row.size_bytes <= MAX_PAGE_BYTES < size_bytes + row.size_bytes:
            return "byte_limit"
        return None

    def _cursor_at(self, key: Key) -> HistoryCursor:
        position = msgspec.msgpack.encode(key).hex()
        return HistoryCursor(CURSOR_VERSION, self._company_id, self._digest, position)

    def _key_of(self, cursor: HistoryCursor) -> Key:
        bound = cursor.version, cursor.company_id, cursor.filter_digest
        if bound != (CURSOR_VERSION, self._company_id, self._digest):
            raise InvalidError(
                "The cursor is of another company, selection or filter. Start again without it."
            )
        try:
            if _POSITION.fullmatch(cursor.position):
                return msgspec.msgpack.decode(bytes.fromhex(cursor.position), type=Key)
        except (ValueError, RecursionError):
            pass
        raise InvalidError("The cursor's `position` is not one that a page gave.")


def unverified(key: Key, row: Sequence[object], interpret: Callable[[], T]) -> Unverified[T]:
    return Unverified(key, len(msgspec.msgpack.encode(tuple(row))), interpret)


def digest_of(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()


def require(holds: object, subject: str, fault: str) -> None:
    if not holds:
        raise InconsistentError(f"{subject} is inconsistent: {fault}.")
