import os

import pytest
from sqlalchemy import update

from ledger.journal.folder import try_lock
from ledger.runs.tables import balances
from tests.ledger.books import PromptWriter, answered, record_of

KEY = "AIzaSyNotARealKey-000000000000000001234"
MOVE = "database move-to-postgres"


@pytest.fixture
def database_url():
    return None


@pytest.fixture
def target(postgres):
    url = postgres.create_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def writer(cli, settings):
    return PromptWriter(settings.journal_dir, 1 << 30)


def test_the_printed_variables_open_the_same_installation(cli, target, writer, settings, tmp_path):
    credential = cli.json("binding add", KEY)
    cli.text("skill publish -", "Be brief.")
    finished, cut_off = cli.books().run(), cli.books().run()
    writer.open_run(record_of(finished))
    writer.open_run(record_of(cut_off))
    writer.close_run(record_of(answered(finished, 120)))
    writer.close()
    assert cli.json("status")["journalBacklogBytes"] > 0
    (tmp_path / "url").write_text(f"{target}\n")

    cli.environment |= cli.json(f"{MOVE} --to-file url")["variables"]

    expected = {"database": "postgresql", "runs": 2, "uncertain": 1, "journalBacklogBytes": 0}
    assert cli.json("status").items() >= expected.items()
    assert cli.json("binding add", KEY) == credential
    assert cli.text("skill show") == "Be brief.\n"
    assert cli.json("skill publish -", "Be kind.")["revision"] == 2
    assert "already names PostgreSQL" in cli.refusal(f"{MOVE} --to {target}")


def test_the_sqlite_file_is_untouched_and_the_url_is_not_printed(cli, target, settings):
    before = settings.sqlite_path.read_bytes()
    cli.environment["DHARMA_TARGET_DATABASE_URL"] = target
    said = cli.text(MOVE)
    assert "DHARMA_MASTER_KEY_FILE=" in said
    assert target not in said
    assert settings.sqlite_path.read_bytes() == before
    assert "in use" in cli.refusal(MOVE)


def test_a_running_gateway_stops_the_move(cli, target, writer, settings):
    assert cli.json("status")["servingProcesses"] == 1
    assert "is running" in cli.refusal(f"{MOVE} --to {target}")
    writer.close()
    lock = try_lock(settings.data_dir / "drain.lock")
    assert "is running" in cli.refusal(f"{MOVE} --to {target}")
    os.close(lock)


def test_a_ledger_that_disagrees_leaves_the_target_empty(cli, target):
    cli.store(answered(cli.books().run(), 120))
    cli.execute(update(balances).values(settled_microusd=121))
    assert "nothing was moved" in cli.refusal(f"{MOVE} --to {target}")
    cli.execute(update(balances).values(settled_microusd=120))
    assert cli.json(f"{MOVE} --to {target}")["rowsByTable"]["runs"] == 1


def test_the_target_must_be_a_postgres_database_that_exists(cli, target, tmp_path):
    assert "--to-file" in cli.refusal(MOVE)
    assert "postgresql://" in cli.refusal(f"{MOVE} --to sqlite:///other.db")
    assert not (tmp_path / "other.db").exists()
    assert "does not exist" in cli.refusal(f"{MOVE} --to {target}_missing")
