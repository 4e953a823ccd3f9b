"""Reading the notes in which review keeps a model's words, as typed values."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec
from sqlalchemy import Connection

from learning.evidence.members import Limitation
from learning.evidence.notes import read_notes
from ledger.accounts.vault import MasterKeys

T = TypeVar("T")


class NoteReader(msgspec.Struct, frozen=True):
    tx: Connection
    keys: MasterKeys
    organization_id: str
    now_ms: int

    def read(self, note_ids: Iterable[str | None], kind: type[T]) -> dict[str, T | Limitation]:
        """By id, each note or why it cannot be read."""
        wanted = set(filter(None, note_ids))
        found = read_notes(self.tx, self.keys, self.organization_id, wanted, self.now_ms)
        return {
            note_id: msgspec.json.decode(note, type=kind) if isinstance(note, bytes) else note
            for note_id, note in found.items()
        }
