"""A store's sealed bytes: one long strip, cut into sheets of one size. A missing sheet is zeros.

When SQLite moves rows between pages it can leave copies in the gaps, which `secure_delete` never
clears. A sheet fills a page, so there is no gap, and bytes that are zeroed are gone.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, select, update

from learning.evidence.stores import RANGE_BITS, Store
from learning.evidence.tables import sheets
from ledger.database.rows import insert_many

# Just under what a row can hold on one of SQLite's 16 KiB pages.
SHEET_BYTES = 16_320
_BLANK = bytes(SHEET_BYTES)

_READ = select(sheets).where(sheets.c.key.between(bindparam("first"), bindparam("last")))
_READ_ONE = select(sheets.c.data).where(sheets.c.key == bindparam("sheet"))
_REWRITE = update(sheets).where(sheets.c.key == bindparam("sheet"))
_DISCARD = delete(sheets).where(sheets.c.key == bindparam("sheet"))


class Extent(NamedTuple):
    start: int
    size: int


def append_bytes(tx: Connection, store: Store, pieces: Sequence[bytes]) -> None:
    """Write them one after another, from `store.written_bytes` on."""
    size = sum(map(len, pieces))
    if not size:
        return
    key, used = _place(store, store.written_bytes)
    tail = tx.scalar(_READ_ONE, {"sheet": key}) if used else None
    padding = _BLANK[: -(used + size) % SHEET_BYTES]
    strip = memoryview(b"".join([(tail or _BLANK)[:used], *pieces, padding]))
    rows = [
        (key + start // SHEET_BYTES, strip[start : start + SHEET_BYTES])
        for start in range(0, len(strip), SHEET_BYTES)
    ]
    if tail:
        tx.execute(_REWRITE, {"sheet": key, "data": rows.pop(0)[1]})
    insert_many(tx, sheets, rows)
    store.written_bytes += size
    store.kept_bytes += size


def read_bytes(tx: Connection, store: Store, extent: Extent) -> bytes:
    first, skipped = _place(store, extent.start)
    last, _ = _place(store, extent.start + extent.size - 1)
    found = {row.key: row.data for row in tx.execute(_READ, {"first": first, "last": last})}
    strip = b"".join(found.get(key, _BLANK) for key in range(first, last + 1))
    return strip[skipped : skipped + extent.size]


def erase_bytes(tx: Connection, store: Store, extents: Iterable[Extent]) -> None:
    holes: dict[int, list[Extent]] = defaultdict(list)
    for start, size in extents:
        store.kept_bytes -= size
        key, start = _place(store, start)
        while size:
            width = min(size, SHEET_BYTES - start)
            holes[key].append(Extent(start, width))
            key, start, size = key + 1, 0, size - width
    discarded, rewritten = [], []
    for key, found in holes.items():
        if (rest := _without(tx, key, found)) == _BLANK:
            discarded.append({"sheet": key})
        else:
            rewritten.append({"sheet": key, "data": rest})
    for statement, rows in ((_DISCARD, discarded), (_REWRITE, rewritten)):
        if rows:
            tx.execute(statement, rows)


def _without(tx: Connection, key: int, holes: Sequence[Extent]) -> bytes:
    if sum(hole.size for hole in holes) == SHEET_BYTES:
        return _BLANK
    data = bytearray(tx.scalar(_READ_ONE, {"sheet": key}) or _BLANK)
    for start, size in holes:
        data[start : start + size] = _BLANK[:size]
    return bytes(data)


def _place(store: Store, offset: int) -> tuple[int, int]:
    """The key of the sheet that holds a byte, and the byte's place on it."""
    number, within = divmod(offset, SHEET_BYTES)
    return (store.id << RANGE_BITS) + number, within
