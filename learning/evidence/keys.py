"""An endpoint's keyed hashes. Without the master key, none of them can confirm a guess."""

import hashlib
import itertools
from collections.abc import Sequence

from sqlalchemy import Connection

from ledger.accounts.vault import Cipher, MasterKeys, load_cipher


class EndpointKeys:
    """Each hash is SHA-256 after a secret block, at a third of HMAC's cost on short input.

    None is used as a signature, so that it can be extended does no harm.
    """

    def __init__(self, cipher: Cipher, endpoint_id: str) -> None:
        self.cipher = cipher
        self._turns, self._session, self._content = (
            hashlib.sha256(cipher.derive_key(f"{purpose}:{endpoint_id}") * 2)
            for purpose in ("turns", "session", "content")
        )

    def turn_keys(self, turns: Sequence[bytes]) -> list[int]:
        """A key for the first turn, one for the first two, and so on."""
        running, found = self._turns.copy(), []
        for turn in turns:
            running.update(turn)
            found.append(int.from_bytes(running.digest()[:8]) >> 1)
        return found

    def keys_after(self, turns: Sequence[bytes], lengths: Sequence[int]) -> list[int]:
        """Only the keys for so many first turns, given in rising order."""
        stretches = itertools.pairwise([0, *lengths])
        return self.turn_keys([b"".join(turns[start:end]) for start, end in stretches])

    def session_key(self, session_id: str) -> int:
        running = self._session.copy()
        running.update(session_id.encode())
        return int.from_bytes(running.digest()[:8]) >> 1

    def digest(self, content: bytes | memoryview) -> bytes:
        running = self._content.copy()
        running.update(content)
        return running.digest()


def load_endpoint_keys(
    tx: Connection, keys: MasterKeys, organization_id: str, endpoint_id: str
) -> EndpointKeys:
    return EndpointKeys(load_cipher(tx, keys, organization_id), endpoint_id)
