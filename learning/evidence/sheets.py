"""A store's sealed bytes: one long strip, cut into sheets of one size. A missing sheet is zeros.

When SQLite moves rows between pages it can leave copies in the gaps, which `secure_delete` never
clears. A sheet fills a page, so there is no gap, and bytes that are zeroed are gone.

Adding to a strip rewrites its last sheet. So when many stores each add a little at once, all of it
goes on new sheets of one store's strip, which hosts it for the others.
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
# Hosting leaves about one sheet empty, which is too much to pay for less than this.
MIN_HOSTED_BYTES = 8 * SHEET_BYTES

_READ = select(sheets).where(sheets.c.key.between(bindparam("first"), bindparam("last")))
_READ_ONE = select(sheets.c.data).where(sheets.c.key == bindparam("sheet"))
# A store's lock does not cover the sheets that it shares, which a transfer brings to PostgreSQL.
_LOCK_ONE = _READ_ONE.with_for_update()
_REWRITE = update(sheets).where(sheets.c.key == bindparam("sheet"))
_DISCARD = delete(sheets).where(sheets.c.key == bindparam("sheet"))


class Extent(NamedTuple):
    start: int
    size: int
    # The store on whose strip it lies, or 0 for its owner's.
    host_id: int = 0


Share = tuple[Store, Sequence[bytes]]


def append_bytes(tx: Connection, store: Store, pieces: Sequence[bytes]) -> int:
    """Write them one after another, and say where the first starts."""
    store.kept_bytes += sum(map(len, pieces))
    return _write(tx, store, pieces)


def append_to_many(tx: Connection, shares: Sequence[Share]) -> list[Extent]:
    """Write each locked store's pieces one after another, and say where they lie."""
    sizes = [sum(map(len, pieces)) for _, pieces in shares]
    small = [share for share, size in zip(shares, sizes, strict=True) if size < SHEET_BYTES]
    # While a fleet is being upgraded, a host on version 0.2.0 would erase the wrong bytes.
    may_host = tx.dialect.name == "sqlite"
    is_worth_it = sum(size for size in sizes if size < SHEET_BYTES) >= MIN_HOSTED_BYTES
    hosted_at, host_id = _host(tx, small) if may_host and is_worth_it else (0, 0)
    extents = []
    for (store, pieces), size in zip(shares, sizes, strict=True):
        store.kept_bytes += size
        if host_id and size < SHEET_BYTES:
            extents.append(Extent(hosted_at, size, host_id))
            hosted_at += size
        else:
            extents.append(Extent(_write(tx, store, pieces), size))
    return extents


def read_bytes(tx: Connection, store: Store, extent: Extent) -> bytes:
    strip_id = extent.host_id or store.id
    first, skipped = _place(strip_id, extent.start)
    last, _ = _place(strip_id, extent.start + extent.size - 1)
    found = {row.key: row.data for row in tx.execute(_READ, {"first": first, "last": last})}
    strip = b"".join(found.get(key, _BLANK) for key in range(first, last + 1))
    return strip[skipped : skipped + extent.size]


def erase_bytes(tx: Connection, store: Store, extents: Iterable[Extent]) -> None:
    holes: dict[int, list[Extent]] = defaultdict(list)
    for start, size, host_id in extents:
        store.kept_bytes -= size
        key, start = _place(host_id or store.id, start)
        while size:
            width = min(size, SHEET_BYTES - start)
            holes[key].append(Extent(start, width))
            key, start, size = key + 1, 0, size - width
    discarded, rewritten = [], []
    # In one order everywhere, so that two erasures cannot deadlock.
    for key, found in sorted(holes.items()):
        if (rest := _without(tx, key, found)) == _BLANK:
            discarded.append({"sheet": key})
        else:
            rewritten.append({"sheet": key, "data": rest})
    for statement, rows in ((_DISCARD, discarded), (_REWRITE, rewritten)):
        if rows:
            tx.execute(statement, rows)


def _host(tx: Connection, shares: Sequence[Share]) -> tuple[int, int]:
    """Where they start, and the host's id. Their sheets hold nothing else, and are not added to."""
    host, _ = shares[-1]
    _skip_to_new_sheet(host)
    start = _write(tx, host, [piece for _, pieces in shares for piece in pieces])
    _skip_to_new_sheet(host)
    return start, host.id


def _skip_to_new_sheet(store: Store) -> None:
    store.written_bytes += -store.written_bytes % SHEET_BYTES


def _write(tx: Connection, store: Store, pieces: Sequence[bytes]) -> int:
    start, size = store.written_bytes, sum(map(len, pieces))
    if not size:
        return start
    key, used = _place(store.id, start)
    tail = tx.scalar(_READ_ONE, {"sheet": key}) if used else None
    padding = _BLANK[: -(used + size) % SHEET_BYTES]
    strip = memoryview(b"".join([(tail or _BLANK)[:used], *pieces, padding]))
    rows = [
        (key + offset // SHEET_BYTES, strip[offset : offset + SHEET_BYTES])
        for offset in range(0, len(strip), SHEET_BYTES)
    ]
    if tail:
        tx.execute(_REWRITE, {"sheet": key, "data": rows.pop(0)[1]})
    insert_many(tx, sheets, rows)
    store.written_bytes += size
    return start


def _without(tx: Connection, key: int, holes: Sequence[Extent]) -> bytes:
    if sum(hole.size for hole in holes) == SHEET_BYTES:
        return _BLANK
    data = bytearray(tx.scalar(_LOCK_ONE, {"sheet": key}) or _BLANK)
    for start, size, _ in holes:
        data[start : start + size] = _BLANK[:size]
    return bytes(data)


def _place(store_id: int, offset: int) -> tuple[int, int]:
    """The key of the sheet that holds a byte, and the byte's place on it."""
    number, within = divmod(offset, SHEET_BYTES)
    return (store_id << RANGE_BITS) + number, within
