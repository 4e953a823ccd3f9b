import pytest
from cryptography.exceptions import InvalidTag
from sqlalchemy import select

from ledger.accounts.bindings import list_bindings
from ledger.accounts.credentials import (
    OwnBinding,
    Pool,
    add_credential,
    list_credentials,
    open_secret,
    remove_credential,
)
from ledger.accounts.google_secrets import read_secret
from ledger.accounts.organizations import create_organization
from ledger.accounts.tables import credentials
from ledger.accounts.vault import Cipher, MasterKeys, load_cipher, rewrap_data_keys
from ledger.errors import ConflictError, ForbiddenError, SetupError

SECRET = read_secret("a-developer-key-for-tests")


@pytest.fixture
async def own_binding(neighbour, database):
    (binding,) = await database.read(list_bindings, neighbour.admin, neighbour.organization_id)
    return OwnBinding(neighbour.organization_id, binding.id)


def test_what_is_sealed_opens_only_unaltered_under_its_key_and_context():
    cipher = Cipher(bytes(32))
    sealed = cipher.seal(b"plain", "row")
    assert sealed != cipher.seal(b"plain", "row")
    assert Cipher(bytes(32)).open(sealed, "row") == b"plain"
    altered = (
        sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :] for at in range(len(sealed))
    )
    for opener, data, context in [
        (Cipher(b"\1" * 32), sealed, "row"),
        (cipher, sealed, "another row"),
        *((cipher, each, "row") for each in altered),
    ]:
        with pytest.raises(InvalidTag):
            opener.open(data, context)


@pytest.mark.parametrize("keys", [[], ["short"]])
def test_a_malformed_master_key_says_how_to_make_one(keys):
    with pytest.raises(SetupError, match="secrets generate"):
        MasterKeys(keys)


async def test_a_credential_is_stored_sealed_and_once(neighbour, database, keys, own_binding):
    admin = neighbour.admin
    stored = await database.write(add_credential, admin, keys, own_binding, SECRET)

    assert await database.write(add_credential, admin, keys, own_binding, SECRET) == stored
    (row,) = await neighbour.rows(select(credentials))
    assert SECRET.key not in repr(tuple(row)) + repr(stored)
    express = read_secret("an-express-key", "vertex_express_key")
    with pytest.raises(ConflictError, match="cannot share"):
        await database.write(add_credential, admin, keys, own_binding, express)
    with pytest.raises(ForbiddenError):
        await database.write(add_credential, admin, keys, Pool("default"), SECRET)
    await database.write(remove_credential, admin, own_binding, stored.id)
    assert await database.read(list_credentials, admin, own_binding) == []


async def test_after_a_rotation_the_new_master_key_alone_opens_everything(
    installation, neighbour, operator, keys, own_binding
):
    database = installation.database
    for owner in (own_binding, Pool("default")):
        await database.write(add_credential, operator, keys, owner, SECRET)
    old = installation.settings.master_key or installation.keyring.master_file.read_text().strip()
    new = MasterKeys.generate()

    assert await database.write(rewrap_data_keys, MasterKeys([new, old])) == 3

    for row in await neighbour.rows(select(credentials)):
        owner_id = None if row.pool else neighbour.organization_id
        cipher = await database.read(load_cipher, MasterKeys([new]), owner_id)
        assert open_secret(cipher, row.id, row.sealed) == SECRET
    with pytest.raises(SetupError, match="master key is not the one"):
        await database.write(create_organization, operator, keys, "late")
