"""Notes: text that a model wrote about stored requests. It may quote them, so it goes with them.

A note is unreadable as soon as any of its requests is, and is erased with the first to be erased.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from sqlalchemy import Connection, delete, select, update

from learning.evidence.members import Limitation
from learning.evidence.places import locate_members
from learning.evidence.sheets import Extent, append_bytes, erase_bytes, read_bytes
from learning.evidence.stores import Store, lock_store, lock_stores, read_store, save_stores
from learning.evidence.tables import note_sources, notes
from ledger.accounts.vault import MasterKeys, load_cipher
from ledger.database.rows import insert_many, new_id


class Note(NamedTuple):
    # One or more stored requests of the organization, on any of its endpoints.
    member_ids: Collection[str]
    content: bytes


def write_notes(
    tx: Connection, keys: MasterKeys, organization_id: str, written: Sequence[Note], now_ms: int
) -> list[str]:
    """Their ids. A note whose evidence has gone meanwhile is stored as already erased."""
    member_ids = list({each for note in written for each in note.member_ids})
    places = locate_members(tx, organization_id, member_ids, now_ms)
    stores = lock_stores(tx, {endpoint_id for endpoint_id, _ in places.values()})
    # Read again under the locks, so that no erasure can pass unseen.
    places = locate_members(tx, organization_id, member_ids, now_ms)
    cipher = load_cipher(tx, keys, organization_id)
    note_ids = [new_id() for _ in written]
    rows, sources = [], []
    for note_id, note in zip(note_ids, written, strict=True):
        found = [places[each] for each in dict.fromkeys(note.member_ids)]
        store = stores[found[0].endpoint_id]
        gone = next((member.limitation for _, member in found if member.limitation), None)
        sealed = b"" if gone else cipher.seal(note.content, note_id)
        start = append_bytes(tx, store, [sealed])
        rows.append((note_id, store.endpoint_id, start, len(sealed), gone))
        sources += [(member.id, note_id) for _, member in found if not gone]
    insert_many(tx, notes, rows)
    insert_many(tx, note_sources, sources)
    save_stores(tx, stores.values())
    return note_ids


def read_notes(
    tx: Connection, keys: MasterKeys, organization_id: str, note_ids: Collection[str], now_ms: int
) -> dict[str, bytes | Limitation]:
    """By id, each note's content or why it cannot be read."""
    if not note_ids:
        return {}
    sources = tx.execute(select(note_sources).where(note_sources.c.note_id.in_(note_ids))).all()
    places = locate_members(tx, organization_id, list({row.member_id for row in sources}), now_ms)
    found: dict[str, bytes | Limitation] = {
        note_id: limitation
        for member_id, note_id in sources
        if (limitation := places[member_id].member.limitation)
    }
    rows = tx.execute(select(notes).where(notes.c.id.in_(set(note_ids) - found.keys()))).all()
    stores = {e: read_store(tx, organization_id, e) for e in {row.endpoint_id for row in rows}}
    cipher = load_cipher(tx, keys, organization_id)
    for row in rows:
        try:
            found[row.id] = row.erased or cipher.open(
                read_bytes(tx, stores[row.endpoint_id], Extent(row.start, row.size)), row.id
            )
        except InvalidTag:
            found[row.id] = "damaged"
    return found


def find_sources(tx: Connection, note_ids: Collection[str]) -> list[str]:
    """The members that these notes may quote."""
    query = select(note_sources.c.member_id).where(note_sources.c.note_id.in_(note_ids))
    return list(tx.scalars(query.distinct()))


def erase_notes(
    tx: Connection, store: Store, member_ids: Sequence[str], reason: Limitation
) -> None:
    """Erase the notes on these members of a locked store, which the caller saves."""
    linked = select(note_sources.c.note_id).where(note_sources.c.member_id.in_(member_ids))
    linked = linked.correlate(None)
    marking = update(notes).where(notes.c.id.in_(linked), notes.c.erased.is_(None))
    returned = notes.c.endpoint_id, notes.c.start, notes.c.size
    extents = defaultdict(list)
    for endpoint_id, *extent in tx.execute(marking.values(erased=reason).returning(*returned)):
        extents[endpoint_id].append(Extent(*extent))
    if not extents:
        return
    tx.execute(delete(note_sources).where(note_sources.c.note_id.in_(linked)))
    erase_bytes(tx, store, extents.pop(store.endpoint_id, []))
    for endpoint_id, elsewhere in extents.items():
        other = lock_store(tx, endpoint_id)
        erase_bytes(tx, other, elsewhere)
        save_stores(tx, [other])


def delete_notes(tx: Connection, note_ids: Collection[str]) -> None:
    """Erase notes that nothing will read again, and leave no trace of them."""
    if not note_ids:
        return
    named = notes.c.id.in_(note_ids)
    stores = lock_stores(tx, set(tx.scalars(select(notes.c.endpoint_id).where(named))))
    tx.execute(delete(note_sources).where(note_sources.c.note_id.in_(note_ids)))
    rows = tx.execute(delete(notes).where(named).returning(notes)).all()
    for endpoint_id, store in stores.items():
        kept = (row for row in rows if row.endpoint_id == endpoint_id and not row.erased)
        erase_bytes(tx, store, [Extent(row.start, row.size) for row in kept])
    save_stores(tx, stores.values())
