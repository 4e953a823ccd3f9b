import json
import os
import pty
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

KEY = "AIzaSyNotARealKey-000000000000000001234"


def test_a_byok_credential_stays_with_its_binding(cli):
    cli.text("org create acme --byok")
    said = cli.text("binding add --org acme", KEY)
    assert "BYOK binding default of acme" in said
    assert KEY not in said + cli.text("binding list --org acme --json")
    (stored,) = cli.json("binding list --org acme")[0]["credentials"]
    assert cli.json("binding list --pool default") == []
    cli.text(f"binding remove {stored['id']}")
    assert cli.json("binding list --org acme")[0]["credentials"] == []


def test_a_managed_credential_goes_to_the_pool(cli):
    assert "the operator's pool default, used by 1 organization" in cli.text("binding add -", KEY)
    (stored,) = cli.json("binding list --pool default")
    assert "...1234" in cli.text("binding list")
    cli.text(f"binding remove {stored['id']}")
    assert "No credential" in cli.refusal(f"binding remove {stored['id']}")


def test_a_shared_pool_must_be_named(cli):
    cli.text("org create acme --managed")
    assert "`--pool default`" in cli.refusal("binding add --org acme", KEY)
    assert "does not draw on" in cli.refusal("binding add --org acme --pool other", KEY)
    assert cli.json("binding list --pool default") == []
    assert cli.json("binding add --org acme --pool default", KEY)["pool"] == "default"
    assert "used by 0 organizations" in cli.text("binding add --pool spare", KEY)


def test_a_service_account_goes_to_a_named_binding(cli, tmp_path):
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {
        "type": "service_account",
        "project_id": "shop",
        "client_email": "gateway@shop.iam.gserviceaccount.com",
        "private_key": pem.decode(),
    }
    (tmp_path / "account.json").write_text(json.dumps(account, indent=2), "utf-8-sig", None, "\r\n")
    vertex = cli.json("binding create vertex --byok")
    stored = cli.json("binding add account.json --binding vertex --location europe-west4")
    assert stored["bindingId"] == vertex["id"]
    assert (stored["project"], stored["location"]) == ("shop", "europe-west4")


class TestReading:
    @pytest.fixture
    def database_url(self):
        return None

    @pytest.mark.parametrize("arguments", [KEY, f"acme {KEY}", f"{KEY * 20}"])
    def test_a_key_given_as_an_argument_is_not_repeated(self, cli, arguments):
        refusal = cli.refusal(f"binding add {arguments}")
        assert "never an argument" in refusal
        assert KEY[:12] not in refusal

    def test_a_key_saved_by_windows_is_the_same_key(self, cli):
        saved = f"\ufeff{KEY}\r\n\r\n".encode()
        assert cli.json("binding add", saved) == cli.json("binding add", KEY)
        assert "UTF-8" in cli.refusal("binding add", KEY.encode("utf-16"))

    def test_what_is_not_a_credential_is_told_apart_from_a_bad_key(self, cli):
        assert "is empty" in cli.refusal("binding add", "\n")
        assert "not a JSON object" in cli.refusal("binding add", '```json\n{"type": 1}\n```')
        assert "key alone" in cli.refusal("binding add", f"GEMINI_API_KEY={KEY}")

    def test_a_terminal_does_not_show_the_key(self, cli):
        ours, theirs = pty.openpty()
        with (
            os.fdopen(ours, "r+b", buffering=0) as terminal,
            subprocess.Popen(
                [sys.executable, "-m", "gateway", "binding", "add"],
                env=os.environ | cli.environment,
                stdin=theirs,
                stdout=theirs,
                stderr=theirs,
                start_new_session=True,
            ),
        ):
            os.close(theirs)
            shown = b""
            while b"API key:" not in shown:
                shown += terminal.read(1024)
            terminal.write(f"{KEY}\n".encode())
            while b"Stored" not in shown:
                shown += terminal.read(1024)
        assert KEY.encode() not in shown
        assert cli.json("binding list --pool default")[0]["hint"] == "...1234"
