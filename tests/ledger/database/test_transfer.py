import pytest
from sqlalchemy import text

from learning.policies.enrolment import enable_learning
from learning.skills.publishing import publish_skill
from ledger.database import transfer
from ledger.database.engine import open_database
from ledger.database.transfer import transfer_database
from ledger.errors import ConflictError, SetupError
from tests.database_dump import every_row
from tests.ledger.books import answered, timed_out


@pytest.fixture
def database_url():
    return None


@pytest.fixture
async def target(postgres_url):
    database = open_database(postgres_url)
    yield database
    await database.close()


async def test_every_row_moves_and_the_ledger_carries_on(
    books, installation, target, operator, monkeypatch
):
    monkeypatch.setattr(transfer, "BATCH_ROWS", 2)
    source, owner = books.database, (books.organization_id, books.endpoint_id)
    await source.write(enable_learning, operator, *owner, 1, 2)
    await source.write(
        publish_skill, operator, installation.keyring.signer(), *owner, "Be brief.", 0
    )
    doubtful = await books.store(
        timed_out(books.run(500)), *(answered(books.run(), 1) for _ in "abcd")
    )

    moved = await target.write(transfer_database, installation.settings.sqlite_path)

    assert moved.rows_by_table["runs"] == 5
    assert await target.read(every_row) == await source.read(every_row)
    books.database = target
    await books.reconcile([doubtful.id], "reserved")
    assert await books.totals() == (5, 504, 0)
    with pytest.raises(ConflictError, match="in use"):
        await target.write(transfer_database, installation.settings.sqlite_path)


async def test_a_source_that_cannot_move_whole_is_refused(database, settings, target, tmp_path):
    await database.write(lambda tx: tx.execute(text("CREATE TABLE notes (text)")))
    (tmp_path / "text").write_text("This is not a database. " * 10)
    for path, cause in [
        (settings.sqlite_path, "notes"),
        (tmp_path / "missing", "no database"),
        (tmp_path / "text", "not a database"),
    ]:
        with pytest.raises(SetupError, match=cause):
            await target.write(transfer_database, path)
    assert not any((await target.read(every_row)).values())
