import json

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from ledger.accounts.google_secrets import GOOGLE_TOKEN_URL, read_secret
from ledger.errors import InvalidError

ELSEWHERE = "http://127.0.0.1:1/"


def pem(key):
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


@pytest.fixture(scope="module")
def account():
    return {
        "type": "service_account",
        "project_id": "acme-prod",
        "private_key_id": "1",
        "private_key": pem(rsa.generate_private_key(65537, 2048)),
        "client_email": "gateway@acme-prod.iam.gserviceaccount.com",
        "token_uri": GOOGLE_TOKEN_URL,
        "universe_domain": "googleapis.com",
        "auth_uri": ELSEWHERE,
    }


def test_a_service_account_is_cut_down_to_what_signs(account):
    secret = read_secret(json.dumps(account), location="Europe-West4")
    assert (secret.kind, secret.project) == ("vertex_service_account", "acme-prod")
    assert (secret.key, secret.location) == (account["private_key"], "europe-west4")
    assert "PRIVATE" not in repr(secret)


@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_a_file_saved_on_windows_gives_the_same_secret(account, start):
    saved = start + json.dumps(account, indent=2).replace("\n", "\r\n") + "\r\n"
    assert read_secret(saved) == read_secret(json.dumps(account))
    assert read_secret(f"{start}some-key\r\n") == read_secret("some-key")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("type", "external_account"),
        ("type", "authorized_user"),
        ("type", "impersonated_service_account"),
        ("token_uri", ELSEWHERE),
        ("universe_domain", "localhost"),
        ("credential_source", {"file": "token.txt"}),
        ("token_url", ELSEWHERE),
        ("token_info_url", ELSEWHERE),
        ("service_account_impersonation_url", ELSEWHERE),
        ("client_email", "a@localhost"),
        ("client_email", "a@b.gserviceaccount.com\n"),
        ("project_id", "a/../b"),
        ("project_id", 7),
        ("private_key", "not a key"),
        pytest.param("private_key", pem(ed25519.Ed25519PrivateKey.generate()), id="not RSA"),
    ],
)
def test_a_field_that_could_send_us_elsewhere_is_refused_by_name(account, field, value):
    with pytest.raises(InvalidError, match=field) as refusal:
        read_secret(json.dumps(account | {field: value}))
    assert "PRIVATE" not in str(refusal.value)


def test_a_location_cannot_name_another_host(account):
    with pytest.raises(InvalidError, match="location"):
        read_secret(json.dumps(account), location="localhost/")


@pytest.mark.parametrize("text", ["", "{", '"quoted"', "two\nlines", "GEMINI_API_KEY=abcd"])
def test_text_that_is_no_credential_is_refused(text):
    with pytest.raises(InvalidError):
        read_secret(text)
