import os
import signal

import pytest

from gateway.cli import apply
from gateway.cli.provisioning import Provisioner
from ledger.accounts.revision import current_revision
from ledger.accounts.tokens import authenticate
from ledger.errors import UnavailableError

KEY = "AIzaSyNotARealKey-000000000000000001234"
TENANTS = """\
[tenants.acme]
markup_percent = 0.29
learning_granted = true
monthly_usd = 123_456_789.123457

[tenants.acme.bindings.own]
funding = "byok"
credentials = [{ file = "acme.key" }, { env = "ACME_KEY" }]

[tenants.acme.endpoints.chat]
skill_file = "chat.md"
daily_usd = "0.07"

[tenants.acme.endpoints.chat.keys.web]
requests_per_minute = 600
models = ["gemini-2.5-*"]
daily_usd = 5

[tenants.globex.bindings.shared]
funding = "managed"

[tenants.globex.endpoints.search]
binding = "shared"
"""
APPLY = "apply config/tenants.toml"


@pytest.fixture
def write(cli, tmp_path):
    """Writes a file beside the tenants file, which is not in the working folder."""

    def write(text, name="tenants.toml"):
        (tmp_path / "config" / name).write_bytes(text.encode())

    (tmp_path / "config").mkdir()
    write(TENANTS)
    write(KEY, "acme.key")
    write("Be brief.\n", "chat.md")
    cli.environment["ACME_KEY"] = KEY.replace("1234", "5678")
    return write


def changes(cli, options=""):
    return [each["change"] for each in cli.json(f"{APPLY} {options}")["changes"]]


def test_tenants_are_set_up_with_exact_money_and_working_keys(cli, write):
    (secret,) = (word for word in cli.text(APPLY).split() if word.startswith("dharma_key_"))
    acme = cli.json("org list")[0]
    assert cli.read(authenticate, secret).organization_id == acme["id"]
    assert (acme["markupBasisPoints"], acme["learningGranted"]) == (29, True)
    caps = {each["scope"]: each["limitMicrousd"] for each in cli.json("budget list --org acme")}
    assert caps == {"organization": 123_456_789_123_457, "endpoint": 70_000, "key": 5_000_000}
    stored = cli.json("binding list --org acme")[0]["credentials"]
    assert [each["hint"] for each in stored] == ["...1234", "...5678"]
    assert cli.json("key list --org acme")[0]["limits"]["requestsPerMinute"] == 600
    assert cli.text("skill show --org acme") == "Be brief.\n"
    assert cli.json("binding list --org globex")[0]["pool"] == "default"


def test_a_second_run_changes_nothing_however_the_files_were_saved(cli, write):
    cli.text(APPLY)
    revision = cli.read(current_revision)
    tenants = TENANTS.replace("byok", "BYOK")
    for name, text in (("tenants.toml", tenants), ("acme.key", KEY), ("chat.md", "Be brief.")):
        write(f"\ufeff\n{text}\n\n".replace("\n", "\r\n"), name)
    assert cli.text(APPLY) == "Nothing to change.\n"
    assert cli.read(current_revision) == revision


def test_a_dry_run_foretells_the_changes_and_shows_no_key(cli, write):
    assert "dharma_key_" not in cli.text(f"{APPLY} --dry-run --json")
    foretold = changes(cli, "--dry-run")
    assert len(cli.json("org list")) == 1
    assert foretold == changes(cli)


def test_only_what_differs_is_changed_and_what_is_left_out_stays(cli, write):
    cli.text(APPLY)
    write("""
        [tenants.acme]
        bindings.shared = { funding = "managed", pool = "europe" }
        endpoints.chat = { binding = "shared", daily_usd = 0.07, keys.web.concurrency = 8 }
    """)
    assert changes(cli) == [
        "created, managed from pool europe",
        "moved to binding shared",
        "limits: 600 requests/min, 8 at once, only gemini-2.5-*",
    ]
    assert len(cli.json("budget list --org acme")) == len(cli.json("org list")) == 3


def test_origins_are_spelt_as_browsers_send_them_and_the_command_changes_them(cli, write):
    listed = '["HTTPS://App.example:443/", "http://localhost:3000", "https://app.example"]'
    write(TENANTS + f"allowed_origins = {listed}")
    assert changes(cli)[-1] == "origins: http://localhost:3000, https://app.example"
    assert changes(cli) == []
    origins = "endpoint origins --org globex"
    for wrong in ("*", "null", "app.example", "https://app.example/chat", "https://*.example"):
        assert "is not an origin" in cli.refusal(f"{origins} {wrong}")
    assert "from http://localhost:3000, https://app.example." in cli.text(origins)
    assert cli.json(f"{origins} --none")["allowedOrigins"] == []


def test_an_unchanged_skill_file_does_not_undo_a_rollback(cli, write):
    cli.text(APPLY)
    cli.text("skill rollback --org acme")
    assert changes(cli) == []
    write("Be kind.", "chat.md")
    assert changes(cli) == ["published skill revision 2"]


def test_a_revoked_key_is_replaced(cli, write):
    cli.text(APPLY)
    cli.text("key revoke web --org acme")
    assert changes(cli) == [
        "created, limits: 600 requests/min, only gemini-2.5-*",
        "daily cap $5.00",
    ]


def test_keys_from_before_a_database_failure_are_shown_and_a_rerun_finishes(
    cli, write, monkeypatch
):
    monkeypatch.setattr("gateway.cli.apply.BATCH_TENANTS", 1)
    provide, turns = Provisioner.provide, iter([True, True, True, False, True, True, True])

    def provide_or_fail(self, tenant):
        if not next(turns):
            raise UnavailableError("The database is unavailable.")
        return provide(self, tenant)

    monkeypatch.setattr(Provisioner, "provide", provide_or_fail)
    result = cli.run(APPLY)
    assert result.exit_code == 1
    assert "dharma_key_" in result.stdout
    assert "Run it again" in result.stderr
    assert {change["tenant"] for change in cli.json(APPLY)["changes"]} == {"globex"}


def test_an_error_in_the_last_tenant_leaves_nothing_of_the_first(cli, write, monkeypatch):
    monkeypatch.setattr("gateway.cli.apply.BATCH_TENANTS", 1)
    write(TENANTS.replace('binding = "shared"', 'binding = "shard"'))
    assert "tenant 'globex': endpoint 'search': There is no such binding" in cli.refusal(APPLY)
    assert len(cli.json("org list")) == 1


class TestRefusals:
    @pytest.fixture
    def database_url(self):
        return None

    @pytest.mark.parametrize(
        ("good", "bad", "said"),
        [
            (
                "models",
                "modls",
                "'acme': endpoint 'chat': key 'web': Object contains unknown field",
            ),
            ("= 600", '= "600"', "key 'web': requests_per_minute: Expected `int`, got `str`"),
            ("= 600", "= 0", "key 'web': requests_per_minute: Expected `int` >= 1"),
            ('"0.07"', "0.0000001", "endpoint 'chat': daily_usd: '1E-7' is not a dollar amount"),
            ('"0.07"', "-1", "daily_usd: '-1' is not a dollar amount"),
            ('"0.07"', "inf", "daily_usd: 'Infinity' is not a dollar amount"),
            ("0.29", "true", "tenant 'acme': markup_percent: 'True' is not a markup"),
            ("chat.md", "gone.md", "endpoint 'chat': skill_file: Cannot read"),
            ("chat.md", "\\u0000", "skill_file: embedded null byte"),
            ("acme.key", KEY, "binding 'own': credentials[0]: Cannot read its file"),
            ("ACME_KEY", KEY, "credentials[1]: The variable that `env` names is not set"),
            ('env = "ACME_KEY"', f'key = "{KEY}"', "credentials[1]: Object contains unknown"),
            ('{ env = "ACME_KEY" }', f'"{KEY}"', "credentials[1]: Expected `object`, got `str`"),
            ('env = "ACME_KEY"', "", "one of `file` and `env`"),
            ('"byok"', '"managed"', "credentials[0]: A managed binding's credentials are in"),
            ('"byok"', '"own"', 'funding: Write "managed" or "byok"'),
            ("globex", '" globex"', "cannot start or end with a space"),
            ("globex.bindings.shared", "acme", "not valid TOML: Cannot declare"),
            ("[tenants.globex.bindings.shared]", "[[tenants.globex.bindings]]", "of its own"),
            (
                "[tenants.globex.bindings.shared]",
                '[tenants.default.bindings.default]\npool = "other"',
                "tenant 'default': binding 'default': It is managed from pool default",
            ),
        ],
    )
    def test_an_error_names_its_place_and_cause_and_no_key(self, cli, write, good, bad, said):
        write(TENANTS.replace(good, bad))
        refusal = cli.refusal(APPLY)
        assert said in refusal
        assert KEY not in refusal

    def test_an_interrupted_run_makes_no_keys_that_nobody_saw(self, cli, write, monkeypatch):
        # A shell starts its background jobs with the signal ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        apply_batch, provide = apply._apply, Provisioner.provide

        def apply_and_interrupt(tx, actor, keyring, tenants, commit, abandoned):
            def provide_and_interrupt(self, tenant):
                os.kill(os.getpid(), signal.SIGINT)
                assert abandoned.wait(60)
                return provide(self, tenant)

            if commit:
                monkeypatch.setattr(Provisioner, "provide", provide_and_interrupt)
            return apply_batch(tx, actor, keyring, tenants, commit, abandoned)

        monkeypatch.setattr(apply, "_apply", apply_and_interrupt)
        assert "Aborted" in cli.run(APPLY).stderr
        assert len(cli.json("org list")) == 1
