import os

import pytest

from gateway.cli import secrets
from ledger.accounts.revision import current_revision
from ledger.errors import UnavailableError
from ledger.journal.folder import try_lock

KEY = "AIzaSyNotARealKey-000000000000000001234"


class TestKeysInTheDataFolder:
    @pytest.fixture
    def database_url(self):
        return None

    @pytest.fixture
    def master_file(self, settings):
        return settings.data_dir / "secrets" / "master.key"

    def test_a_new_master_key_opens_what_the_old_one_did(self, cli, master_file):
        stored, old = cli.json("binding add", KEY), master_file.read_text()
        revision = cli.read(current_revision)
        assert cli.json("secrets rotate-master") == {"rewrappedKeys": 2}
        assert cli.json("binding add", KEY) == stored
        assert old.strip() not in master_file.read_text()
        assert master_file.stat().st_mode & 0o777 == 0o600
        assert cli.read(current_revision) > revision + 1
        master_file.write_text(old)
        assert "master key" in cli.refusal("status")

    def test_the_retired_master_keys_open_an_earlier_backup(self, cli, master_file, tmp_path):
        (tmp_path / "restored").mkdir()
        cli.text("database backup restored/dharma.db")
        for _ in range(2):
            cli.text("secrets rotate-master")
        cli.environment["DHARMA_MASTER_KEY_FILE"] = str(
            master_file.with_name("retired-master.keys")
        )
        assert cli.json("ledger verify --data-dir restored")["ok"]

    @pytest.mark.parametrize(
        ("command", "writes"),
        [*(("rotate-master", n) for n in range(3)), *(("rotate-signing", n) for n in range(2))],
    )
    def test_a_rotation_that_stops_after_any_write_loses_nothing(
        self, cli, monkeypatch, command, writes
    ):
        stored = cli.json("binding add", KEY)
        cli.text("skill publish -", "Be brief.")
        write, left = secrets.write_private, iter(range(writes))

        def write_then_stop(*arguments, **options):
            write(*arguments, **options)
            if next(left, None) is None:
                raise UnavailableError("Stopped.")

        with monkeypatch.context() as patch:
            patch.setattr(secrets, "write_private", write_then_stop)
            assert "Stopped" in cli.refusal(f"secrets {command}")
        for _ in range(2):
            assert cli.json("binding add", KEY) == stored
            assert cli.text("skill show") == "Be brief.\n"
            cli.text(f"secrets {command}")

    def test_two_rotations_cannot_overlap(self, cli, master_file):
        lock = try_lock(master_file.with_name("rotation.lock"))
        assert "under way" in cli.refusal("secrets rotate-master")
        os.close(lock)

    def test_a_new_signing_key_signs_the_skills_and_the_old_stays_trusted(self, cli):
        cli.text("skill publish -", "One.")
        cli.text("skill publish -", "Two.")
        cli.text("skill rollback")
        old = cli.json("secrets public-key")["keyId"]
        new = cli.json("secrets rotate-signing")["keyId"]
        signed = [(each["text"], each["keyId"]) for each in cli.json("skill list")]
        assert signed == [("Two.", old), ("One.", new)]
        assert old != new == cli.json("secrets public-key")["keyId"]

    def test_a_configured_trust_list_must_have_the_old_key_first(self, cli):
        cli.environment["DHARMA_TRUSTED_KEYS"] = cli.json("secrets generate")["signingKey"]
        old = cli.text("secrets public-key").strip()
        assert old in cli.refusal("secrets rotate-signing")
        assert cli.text("secrets public-key").strip() == old


class TestConfiguredKeys:
    @pytest.fixture
    def database_url(self, postgres_url):
        return postgres_url

    @pytest.fixture
    def new(self, cli):
        return dict(line.split("=", 1) for line in cli.text("secrets generate").splitlines())

    def test_new_and_old_together_rewrap(self, cli, new):
        stored = cli.json("binding add", KEY)
        assert "`new,old`" in cli.refusal("secrets rotate-master")
        name = "DHARMA_MASTER_KEY"
        cli.environment[name] = f"{new[name]},{cli.environment[name]}"
        cli.text("secrets rotate-master")
        cli.environment[name] = new[name]
        assert cli.json("binding add", KEY) == stored

    def test_skills_are_signed_afresh_only_if_the_old_key_is_trusted(self, cli, new):
        cli.text("skill publish -", "Be brief.")
        old = cli.text("secrets public-key").strip()
        cli.environment["DHARMA_SIGNING_KEY"] = new["DHARMA_SIGNING_KEY"]
        untrusted = cli.run("secrets rotate-signing")
        assert untrusted.exit_code == 1
        assert "DHARMA_TRUSTED_KEYS" in untrusted.stdout
        cli.environment["DHARMA_TRUSTED_KEYS"] = old
        (said,) = cli.text("secrets rotate-signing").splitlines()
        assert said.startswith("Signed 1 skill")
        assert "change DHARMA_SIGNING_KEY first" in cli.text("secrets rotate-signing")
        del cli.environment["DHARMA_TRUSTED_KEYS"]
        assert cli.text("skill show") == "Be brief.\n"
