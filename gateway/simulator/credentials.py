"""Who is calling, and the OAuth exchange that service accounts use."""

import base64
import secrets
import time
from collections import OrderedDict
from typing import Literal
from urllib.parse import parse_qsl

import msgspec

from gateway.simulator.errors import GoogleError, named_error
from gateway.simulator.exchange import Reply, Request, json_reply

JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"
MAX_ACCESS_TOKENS = 10_000
MAX_ASSERTION_SECONDS = 3900
_FORM = "application/x-www-form-urlencoded"


class _JwtHeader(msgspec.Struct):
    alg: Literal["RS256"]


class _Claims(msgspec.Struct):
    iss: str
    aud: Literal["https://oauth2.googleapis.com/token"]
    scope: str
    iat: int
    exp: int


class _Grant(msgspec.Struct):
    email: str
    expires_at: float


class Credentials:
    def __init__(self) -> None:
        self._grants: OrderedDict[str, _Grant] = OrderedDict()

    def identify(self, request: Request, *, vertex: bool) -> str:
        """Return the caller's API key, or its service account's email."""
        if (token := request.bearer_token) and token != request.api_key:
            grant = self._grants.get(token)
            if not vertex or grant is None or grant.expires_at <= time.monotonic():
                raise named_error("unauthenticated", token)
            return grant.email
        key = request.api_key
        if not key and vertex:
            raise GoogleError(401, "Request is missing required authentication credential.")
        if not key:
            raise GoogleError(403, "Method doesn't allow unregistered callers. Use an API key.")
        if key.startswith("invalid"):
            raise named_error("bad_key", key)
        if key.startswith("suspended"):
            raise named_error("suspended", key)
        return key

    def exchange(self, request: Request, lifetime_seconds: int) -> Reply:
        if request.method != "POST" or not request.header(b"content-type").startswith(_FORM):
            return _refusal("invalid_request", f"Expected a POST of {_FORM}.")
        form = dict(parse_qsl(request.body.decode("latin-1")))
        if form.get("grant_type") != JWT_BEARER:
            return _refusal("unsupported_grant_type", f"Expected the grant type {JWT_BEARER}.")
        try:
            claims = _read_assertion(form.get("assertion", ""))
        except ValueError as error:
            return _refusal("invalid_grant", f"Invalid JWT: {error}")
        token = f"ya29.simulated-{secrets.token_urlsafe(24)}"
        self._grants[token] = _Grant(claims.iss, time.monotonic() + lifetime_seconds)
        if len(self._grants) > MAX_ACCESS_TOKENS:
            self._grants.popitem(last=False)
        return json_reply(
            {"access_token": token, "expires_in": lifetime_seconds, "token_type": "Bearer"}
        )


def _read_assertion(assertion: str) -> _Claims:
    """Check all but the signature, for which the simulator has no public key."""
    segments = assertion.split(".")
    if len(segments) != 3 or not all(segments):
        raise ValueError("expected a header, claims and a signature")
    header, payload = (base64.urlsafe_b64decode(segment + "==") for segment in segments[:2])
    msgspec.json.decode(header, type=_JwtHeader)
    claims = msgspec.json.decode(payload, type=_Claims)
    if "@" not in claims.iss or not claims.scope:
        raise ValueError("iss must be an email, and scope must not be empty")
    if claims.exp <= time.time() or not 0 < claims.exp - claims.iat <= MAX_ASSERTION_SECONDS:
        raise ValueError("the token must be unexpired, and last an hour at most")
    return claims


def _refusal(error: str, description: str) -> Reply:
    return json_reply({"error": error, "error_description": description}, 400)
