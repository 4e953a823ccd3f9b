import base64
import json
import time

import pytest

from gateway.simulator.control import Fault

PROJECT = "/v1/projects/p/locations/global/publishers/google"
EMAIL = "robot@p.iam.gserviceaccount.com"
GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"


def assertion(alg="RS256", **changes):
    now = int(time.time())
    claims = {
        "iss": EMAIL,
        "aud": "https://oauth2.googleapis.com/token",
        "scope": "https://www.googleapis.com/auth/cloud-platform",
        "iat": now,
        "exp": now + 3600,
    }
    segments = [json.dumps(each).encode() for each in ({"alg": alg}, claims | changes, "signature")]
    return b".".join(base64.urlsafe_b64encode(s).rstrip(b"=") for s in segments).decode()


@pytest.fixture
def exchange(http):
    return lambda **form: http.post(
        "/token", data={"grant_type": GRANT, "assertion": assertion()} | form
    )


@pytest.fixture
def status_with(call):
    return lambda token, prefix=PROJECT: (
        call(prefix=prefix, key="", headers={"Authorization": f"Bearer {token}"}).status_code
    )


def test_only_an_issued_token_opens_vertex(exchange, status_with, google):
    grant = exchange().json()
    assert grant["expires_in"] == 3600
    assert [recorded.path for recorded in google.calls()] == ["/token"]
    assert (google.tally().token_exchanges, google.tally().received) == (1, 0)
    google.reset()
    assert status_with(grant["access_token"]) == 200
    assert status_with(grant["access_token"], "/v1beta") == status_with("ya29.invented") == 401


def test_an_expired_token_is_refused(exchange, status_with, google):
    google.configure(token_lifetime_seconds=0)
    assert status_with(exchange().json()["access_token"]) == 401


@pytest.mark.parametrize(
    "changes", [{"alg": "none"}, {"aud": "elsewhere"}, {"scope": ""}, {"iss": 1}, {"exp": 1}]
)
def test_an_assertion_of_the_wrong_shape_is_refused(exchange, changes):
    response = exchange(assertion=assertion(**changes))
    assert (response.status_code, response.json()["error"]) == (400, "invalid_grant")


def test_a_form_of_the_wrong_shape_is_refused(exchange, http):
    assert exchange(grant_type="password").json()["error"] == "unsupported_grant_type"
    assert exchange(assertion="é.é.é").json()["error"] == "invalid_grant"
    assert http.post("/token", json={}).json()["error"] == "invalid_request"


def test_the_exchange_and_a_service_account_have_scripts_of_their_own(
    exchange, status_with, google
):
    google.script(Fault("capacity"), key=EMAIL)
    google.script_token_exchange(Fault("unavailable"))
    assert exchange().status_code == 503
    assert status_with(exchange().json()["access_token"]) == 429


def test_an_invalid_key_is_echoed_in_the_debug_info(call):
    reason, debug = call(key="invalid-1").json()["error"]["details"]
    assert (reason["reason"], debug["detail"]) == ("API_KEY_INVALID", "Invalid API key: invalid-1")
