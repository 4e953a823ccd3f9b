"""`calibration authority`: the keys that sign reference sets."""

from pathlib import Path

import click
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gateway.cli.choices import choose
from gateway.cli.files import read_text, writing
from gateway.cli.session import (
    Report,
    Session,
    with_organization,
    with_settings,
)
from gateway.cli.text import moment, table
from gateway.keyring import generate_signing_key, private_key_of, public_key_of, write_private
from gateway.settings import Settings
from learning.calibration.authorities import admit_authority, list_authorities, revoke_authority
from ledger.accounts.organizations import Organization
from ledger.errors import InvalidError


@click.group()
def authority() -> None:
    """The keys that sign reference sets."""


@authority.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@with_settings
async def generate(_settings: Settings, file: Path) -> Report:
    """Write a new private key to FILE, and print its public key. It needs no installation."""
    public_key = public_key_of(_write_new_key(file))
    return Report({"publicKey": public_key}, public_key)


@authority.command()
@click.argument("name")
@click.argument("public_key")
@with_organization
async def admit(session: Session, owner: Organization, name: str, public_key: str) -> Report:
    """Trust a public key to sign the organization's reference sets."""
    admitted = await session.write(admit_authority, owner.id, name, public_key)
    return Report(admitted, f"Authority {admitted.name} ({admitted.id}) is admitted.")


@authority.command("list")
@with_organization
async def list_(session: Session, owner: Organization) -> Report:
    """List the authorities, revoked ones too."""
    found = await session.read(list_authorities, owner.id)
    rows = ((a.id, a.name, a.public_key, moment(a.revoked_at_ms)) for a in found)
    header = ("id", "name", "public key", "revoked")
    return Report(found, table(header, rows, empty="There are no authorities."))


@authority.command()
@click.argument("name")
@with_organization
async def revoke(session: Session, owner: Organization, name: str) -> Report:
    """Withhold every set that an authority has signed, given its id or name. This is final."""
    chosen = choose(await session.read(list_authorities, owner.id), name, "authority")
    revoked = await session.write(revoke_authority, owner.id, chosen.id)
    return Report(revoked, f"Authority {revoked.name} ({revoked.id}) is revoked.")


def _write_new_key(file: Path) -> str:
    if file.exists():
        raise InvalidError(f"{file} exists, and is left as it is. Name a new file.")
    key = generate_signing_key()
    with writing(file):
        write_private(file, key, replace=False)
    return key


def read_private_key(file: str) -> Ed25519PrivateKey:
    # In case the key itself was given in place of its file.
    called = "the key's file"
    return private_key_of(read_text(file, called).strip(), f"The text of {called}")
