"""Encryption at rest. The master key wraps one data key per organization, which seals its data."""

import functools
import hmac
import itertools
import os
from collections.abc import Sequence

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import Connection, select, update

from ledger.accounts.tables import installation, organizations
from ledger.errors import SetupError

_VERSION = b"\x01"
_SALT_END = 17
_NONCE_END = 29
# Sealed bytes end in their tag: a keyed hash of the content, which opening checks.
TAG_BYTES = 16


class Cipher:
    """AES-256-GCM under one data key.

    Each instance derives its own subkey from a random salt and counts its nonces. Random nonces
    under one key are safe for 2^32 messages, which a busy organization would pass.
    """

    def __init__(self, data_key: bytes) -> None:
        self._data_key = data_key
        self._prefix = _VERSION + os.urandom(_SALT_END - len(_VERSION))
        # Each process that seals has a salt of its own, so a reader meets the same few.
        self._subkey = functools.lru_cache(maxsize=64)(functools.partial(_subkey, data_key))
        self._sealer = self._subkey(self._prefix)
        self._nonces = itertools.count()

    def seal(self, plain: bytes | memoryview, context: str) -> bytes:
        """Encrypt `plain` so that it opens only as `context`, the id of the row that holds it."""
        nonce = next(self._nonces).to_bytes(_NONCE_END - _SALT_END)
        return self._prefix + nonce + self._sealer.encrypt(nonce, plain, context.encode())

    def open(self, sealed: bytes, context: str) -> bytes:
        return self._subkey(sealed[:_SALT_END]).decrypt(
            sealed[_SALT_END:_NONCE_END], memoryview(sealed)[_NONCE_END:], context.encode()
        )

    def derive_key(self, purpose: str) -> bytes:
        """A key for hashing. It is no subkey, since their input starts with another byte."""
        return hmac.digest(self._data_key, b"\0" + purpose.encode(), "sha256")


def _subkey(data_key: bytes, prefix: bytes) -> AESGCM:
    return AESGCM(hmac.digest(data_key, prefix, "sha256"))


class MasterKeys:
    """The first key wraps; any of them unwraps, which is what lets a key be rotated."""

    def __init__(self, keys: Sequence[str]) -> None:
        try:
            self._fernet = MultiFernet([Fernet(key) for key in keys])
        except ValueError:
            raise SetupError(
                "A master key is 32 bytes in base64. `dharma-gateway secrets generate` makes one."
            ) from None

    @staticmethod
    def generate() -> str:
        return Fernet.generate_key().decode()

    def new_wrapped_key(self) -> str:
        return self._fernet.encrypt(os.urandom(32)).decode()

    def cipher(self, wrapped_key: str) -> Cipher:
        return Cipher(self._unwrap(wrapped_key))

    def rewrap(self, wrapped_key: str) -> str:
        return self._fernet.encrypt(self._unwrap(wrapped_key)).decode()

    def _unwrap(self, wrapped_key: str) -> bytes:
        try:
            return self._fernet.decrypt(wrapped_key)
        except InvalidToken:
            raise SetupError(
                "The master key is not the one that this database was encrypted with. "
                "Set DHARMA_MASTER_KEY to that key."
            ) from None


def load_cipher(tx: Connection, keys: MasterKeys, organization_id: str | None) -> Cipher:
    """An organization's cipher, or with None the operator's."""
    if organization_id is None:
        query = select(installation.c.wrapped_key)
    else:
        query = select(organizations.c.wrapped_key).where(organizations.c.id == organization_id)
    return keys.cipher(tx.execute(query).scalar_one())


def rewrap_data_keys(tx: Connection, keys: MasterKeys) -> int:
    """Put every data key under the first master key, and say how many there were."""
    count = 0
    # Locking the installation's row first keeps a new organization from slipping past.
    for owner in (installation, organizations):
        for row in tx.execute(select(owner.c.id, owner.c.wrapped_key).with_for_update()).all():
            rewrapped = keys.rewrap(row.wrapped_key)
            tx.execute(update(owner).where(owner.c.id == row.id).values(wrapped_key=rewrapped))
            count += 1
    return count
