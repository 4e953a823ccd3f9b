"""`secrets`: the installation's master key and signing key.

A rotation may be killed between any two steps, and the installation still opens.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import click
from sqlalchemy import Connection

from gateway.cli.files import holding_lock, writing
from gateway.cli.session import Report, Session, with_session, with_settings
from gateway.cli.text import counted
from gateway.keyring import Keyring, generate_signing_key, public_key_of, write_private
from gateway.settings import Settings, read_secret_file
from learning.skills.revisions import load_skills
from learning.skills.signing import Signer, renew_skills
from learning.skills.tables import skills
from ledger.accounts.revision import raise_revision
from ledger.accounts.vault import MasterKeys, rewrap_data_keys
from ledger.clock import now_ms
from ledger.database.engine import Database
from ledger.database.rows import View
from ledger.errors import SetupError
from wire.skill import key_id_of


class NewSecrets(View, frozen=True):
    master_key: str
    signing_key: str


class PublicKey(View, frozen=True):
    public_key: str
    key_id: str


class MasterRotation(View, frozen=True):
    rewrapped_keys: int


class SigningRotation(PublicKey, frozen=True):
    signed_skills: int
    # Live revisions that no trusted key vouches for, and that were therefore not signed.
    unverified_skills: int


@click.group()
def secrets() -> None:
    """Make and rotate the master and signing keys."""


@secrets.command()
@with_settings
async def generate(_settings: Settings) -> Report:
    """Print a new master key and signing key, as variables. Nothing is stored."""
    new = NewSecrets(MasterKeys.generate(), generate_signing_key())
    lines = [f"DHARMA_MASTER_KEY={new.master_key}", f"DHARMA_SIGNING_KEY={new.signing_key}"]
    return Report(new, lines)


@secrets.command("public-key")
@with_settings
async def public_key(settings: Settings) -> Report:
    """Print the public half of the signing key, as DHARMA_TRUSTED_KEYS lists it."""
    key = _public_key(settings)
    return Report(key, key.public_key)


@secrets.command("rotate-master")
@with_session
async def rotate_master(session: Session) -> Report:
    """Put every data key under a new master key.

    With keys in the data folder, it makes the new key. With configured keys, first set
    DHARMA_MASTER_KEY to `new,old` everywhere.
    """
    configured, file = session.settings.master_key, session.keyring.master_file
    if configured is None:
        retired_file = file.with_name("retired-master.keys")
        with _one_rotation(session.keyring):
            new, old = MasterKeys.generate(), read_secret_file(file)
            _append(retired_file, old)
            write_private(file, f"{new}\n{old}", replace=True)
            count = await session.database.write(_rewrap, session.keyring.master_keys())
            write_private(file, new, replace=True)
        advice = (
            f"Back up {file}. Earlier backups of the database need the earlier key, which is now "
            f"in {retired_file}: move that file somewhere safe."
        )
    elif len(set(configured.replace(",", " ").split())) < 2:
        raise SetupError(
            "DHARMA_MASTER_KEY holds one key. Make another with `dharma-gateway secrets "
            "generate`, set the variable to `new,old` on every host, and run this again."
        )
    else:
        count = await session.database.write(_rewrap, session.keyring.master_keys())
        advice = "DHARMA_MASTER_KEY now needs only its first key."
    return Report(MasterRotation(count), f"Rewrapped {counted(count, 'data key')}. {advice}")


@secrets.command("rotate-signing")
@with_session
async def rotate_signing(session: Session) -> Report:
    """Sign every live skill with a new key. The old public key stays trusted.

    With keys in the data folder, it makes the new key. With configured keys, first list both
    public keys in DHARMA_TRUSTED_KEYS everywhere, and then change DHARMA_SIGNING_KEY.
    """
    settings, keyring = session.settings, session.keyring
    if settings.signing_key is None:
        with _one_rotation(keyring):
            _keep_trusting(settings, keyring, _public_key(settings).public_key)
            write_private(keyring.signing_file, generate_signing_key(), replace=True)
    key = _public_key(settings)
    signed, unverified = await _sign_afresh(session.database, keyring.signer(), key.key_id)
    lines = [f"Signed {counted(signed, 'skill')} afresh. The public key is {key.public_key}"]
    if unverified:
        lines.append(
            f"No trusted key vouches for {counted(unverified, 'other skill')}. "
            "List the earlier public key in DHARMA_TRUSTED_KEYS, and run this again."
        )
    elif settings.signing_key is not None and not signed:
        lines.append("That is the configured key: to rotate it, change DHARMA_SIGNING_KEY first.")
    rotation = SigningRotation(key.public_key, key.key_id, signed, unverified)
    return Report(rotation, lines, exit_code=1 if unverified else 0)


@contextlib.contextmanager
def _one_rotation(keyring: Keyring) -> Iterator[None]:
    """Two at once could each write a key file that lacks the other's key."""
    folder = keyring.master_file.parent
    with holding_lock(folder / "rotation.lock", "Another rotation is under way."), writing(folder):
        yield


def _append(file: Path, line: str) -> None:
    earlier = [read_secret_file(file)] if file.exists() else []
    write_private(file, "\n".join([*earlier, line]), replace=True)


def _public_key(settings: Settings) -> PublicKey:
    keyring = Keyring(settings)
    key_id = key_id_of(keyring.signer().key.public_key())
    signing_key = settings.signing_key or read_secret_file(keyring.signing_file)
    return PublicKey(public_key_of(signing_key), key_id)


def _keep_trusting(settings: Settings, keyring: Keyring, public_key: str) -> None:
    if settings.trusted_keys is None:
        _append(keyring.trusted_file, public_key)
    elif public_key not in settings.trusted_keys:
        raise SetupError(f"First add the present public key to DHARMA_TRUSTED_KEYS: {public_key}")


def _rewrap(tx: Connection, keys: MasterKeys) -> int:
    raise_revision(tx, None)
    return rewrap_data_keys(tx, keys)


async def _sign_afresh(database: Database, signer: Signer, key_id: str) -> tuple[int, int]:
    """How many skills were signed, and how many are left under another key."""
    await database.write(raise_revision, None)
    signed = await renew_skills(database, signer, now_ms())
    is_left = skills.c.revoked_at_ms.is_(None) & (skills.c.key_id != key_id)
    return signed, len(await database.read(load_skills, is_left))
