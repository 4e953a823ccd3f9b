"""Google credentials as people hand them over, checked and cut down to what we need."""

import re
from typing import Any, Literal

import msgspec
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from ledger.errors import InvalidError

Kind = Literal["developer_key", "vertex_express_key", "vertex_service_account"]

GOOGLE_TOKEN_URL = "https://oauth2.googleapis.com/token"
MAX_SECRET_LENGTH = 16_384
API_KEY = re.compile(r"[\w.~+/=:-]{4,512}", re.ASCII)

# These end up in a URL's path and host.
_PROJECT = re.compile(r"(?:[a-z0-9.-]{1,63}:)?[a-z0-9][a-z0-9-]{0,62}")
_LOCATION = re.compile(r"global|us|eu|[a-z]{2,20}-[a-z]{2,20}[0-9]{1,2}")
_EMAIL = re.compile(r"[a-z0-9-]{1,100}@[a-z0-9.-]{1,100}\.gserviceaccount\.com")
# Each would have a credential loader read a file, run a command or call an address.
_FOREIGN_FIELDS = (
    "credential_source",
    "service_account_impersonation_url",
    "token_info_url",
    "token_url",
)


class GoogleSecret(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Kind
    # An API key, or a service account's private key.
    key: str
    client_email: str | None = None
    private_key_id: str | None = None
    project: str | None = None
    location: str | None = None

    def __repr__(self) -> str:
        return f"GoogleSecret({self.kind}, {self.hint})"

    @property
    def hint(self) -> str:
        """Enough to tell one credential from another, and too little to use."""
        return self.client_email or "..." + (self.key[-4:] if len(self.key) >= 16 else "")


def read_secret(
    text: str, kind: Kind | None = None, project: str | None = None, location: str | None = None
) -> GoogleSecret:
    """With no `kind`, JSON is a service account and anything else a Developer API key."""
    text = text.removeprefix("\ufeff").strip()
    if not text:
        raise InvalidError("The credential is empty.")
    if len(text) > MAX_SECRET_LENGTH:
        raise InvalidError(f"A credential is at most {MAX_SECRET_LENGTH} characters.")
    kind = kind or ("vertex_service_account" if "{" in text else "developer_key")
    if kind == "vertex_service_account":
        return _read_service_account(text, project, location or "global")
    if project or location:
        raise InvalidError("A project and a location go with a service account, not an API key.")
    if not API_KEY.fullmatch(text) or re.match(r"\w+_KEY=", text):
        raise InvalidError("Give the API key alone, on one line, with no quotes or variable name.")
    return GoogleSecret(kind, text)


def _read_service_account(text: str, project: str | None, location: str) -> GoogleSecret:
    try:
        fields = msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidError(f"The service account is not a JSON object: {error}.") from None
    if fields.get("type") != "service_account":
        raise InvalidError('Only a credential whose "type" is "service_account" is accepted.')
    for name in _FOREIGN_FIELDS:
        if name in fields:
            raise InvalidError(f'A service account may not have "{name}".')
    for name, only in (("token_uri", GOOGLE_TOKEN_URL), ("universe_domain", "googleapis.com")):
        if fields.get(name, only) != only:
            raise InvalidError(f'The service account\'s "{name}" must be {only}.')
    key_id = fields.get("private_key_id")
    return GoogleSecret(
        "vertex_service_account",
        _checked_private_key(fields.get("private_key")),
        client_email=_matching(_EMAIL, fields.get("client_email"), "client_email"),
        private_key_id=key_id if isinstance(key_id, str) else None,
        project=_matching(_PROJECT, project or fields.get("project_id"), "project_id"),
        location=_matching(_LOCATION, location.strip().lower(), "location"),
    )


def _matching(pattern: re.Pattern[str], value: object, name: str) -> str:
    if isinstance(value, str) and pattern.fullmatch(value):
        return value
    raise InvalidError(f"The service account's {name} is missing, or is not one Google issues.")


def _checked_private_key(pem: object) -> str:
    try:
        if isinstance(load_pem_private_key(str(pem).encode(), None), RSAPrivateKey):
            return str(pem)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        pass
    raise InvalidError("The service account's private_key is not an RSA key in PEM form.")
