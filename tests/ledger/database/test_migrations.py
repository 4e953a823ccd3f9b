import asyncio
import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from gateway.keyring import generate_signing_key
from gateway.schema import metadata
from ledger.accounts.vault import MasterKeys
from ledger.database.engine import open_database
from ledger.database.migrate import is_current
from ledger.errors import SetupError

SET_UP = """
import asyncio
from gateway.installation import set_up
from gateway.settings import load_settings
print("first" if asyncio.run(set_up(load_settings())) else "later")
"""


async def test_the_migrations_add_up_to_the_tables_in_the_source(database):
    found = await database.read(
        lambda tx: compare_metadata(MigrationContext.configure(tx), metadata)
    )
    assert found == []


async def test_a_schema_from_a_later_release_is_refused(database):
    await database.write(
        lambda tx: tx.execute(text("UPDATE alembic_version SET version_num='9999'"))
    )
    with pytest.raises(SetupError, match="later release"):
        await database.read(is_current)


async def test_replicas_that_start_together_migrate_and_set_up_once(postgres, tmp_path):
    environment = {
        "DHARMA_DATA_DIR": str(tmp_path),
        "DHARMA_DATABASE_URL": postgres.create_database(),
        "DHARMA_MASTER_KEY": MasterKeys.generate(),
        "DHARMA_SIGNING_KEY": generate_signing_key(),
    }
    command = sys.executable, "-c", SET_UP
    replicas = [
        await asyncio.create_subprocess_exec(*command, env=environment, stdout=subprocess.PIPE)
        for _ in range(3)
    ]
    said = [(await replica.communicate())[0].strip() for replica in replicas]
    assert sorted(said) == [b"first", b"later", b"later"]


@pytest.mark.parametrize("url", ["", "mysql://user:secret@localhost/db", "sqlite://", "::"])
def test_another_kind_of_url_is_refused_without_being_shown(url):
    with pytest.raises(SetupError, match=r"^A database URL looks like \S+$") as refusal:
        open_database(url)
    assert "secret" not in str(refusal.value)
