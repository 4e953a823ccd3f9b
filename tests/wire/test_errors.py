import json

import pytest

from tests.samples import ERRORS, needs_samples, sample
from wire.errors import GoogleError, error_body, read_error, refuses_system_instruction


def quota_error(message="", details=()):
    return read_error(
        json.dumps({"error": {"code": 429, "message": message, "details": details}}).encode()
    )


@needs_samples
@pytest.mark.parametrize("reply", [e for e in ERRORS if e.file.endswith(".json")], ids=str)
def test_a_recorded_error_is_read_bare_or_in_a_list(reply):
    error = read_error(reply.body)
    assert (error.code, error.message) == (reply.status, json.loads(reply.body)["error"]["message"])
    assert read_error(b"[" + reply.body + b"]") == error
    assert not refuses_system_instruction(error)


@needs_samples
def test_details_give_the_reason_and_the_delay():
    assert read_error(sample("dev-error-400-api-key.json").body).reason == "API_KEY_INVALID"
    error = read_error(sample("dev-error-429-retryinfo.json").body)
    assert (error.retry_delay_seconds, error.daily_quota) == (34.4, False)


@pytest.mark.parametrize("body", [b"", b"<!DOCTYPE html>", b"{}", b"[]", b'{"error":null}'])
def test_other_bodies_are_not_errors(body):
    assert read_error(body) is None


@pytest.mark.parametrize(
    "detail",
    [
        {"violations": [{"quotaId": "RequestsPerMinute"}, {"quotaId": "RequestsPerDayPerModel"}]},
        {"metadata": {"quota_limit": "GenerateContentRequestsPerDayPerProject"}},
    ],
)
def test_a_daily_quota_is_recognised_whatever_the_delay(detail):
    assert quota_error(details=[{"retryDelay": "38s"}, detail]).daily_quota


@pytest.mark.parametrize(
    ("limit", "none"), [("0, model: x", True), ("0.", True), ("0.5", False), ("10", False)]
)
def test_only_a_limit_of_zero_is_no_allowance(limit, none):
    assert quota_error(f"Quota exceeded, limit: {limit}").no_allowance == none


@pytest.mark.parametrize("delay", ["-3s", "nans", "infs", "3", "", 3, {"seconds": 3}])
def test_a_junk_delay_is_ignored_and_the_rest_is_kept(delay):
    error = quota_error("Slow down.", [{"retryDelay": delay}, "junk", {"reason": "R"}])
    assert error == GoogleError(429, message="Slow down.", reason="R")


def test_our_plain_error_is_one_line_that_starts_with_the_error_key():
    assert error_body(404, 'No "x"\n\ud800') == (
        rb'{"error":{"code":404,"message":"No \"x\"\n?","status":"NOT_FOUND"}}'
    )


@pytest.mark.parametrize(("seconds", "text"), [(0, "0s"), (10, "10s"), (1.25, "1.25s")])
def test_our_details_have_googles_shape(seconds, text):
    body = error_body(429, "m", reason="CAP", metadata={"cap": "day"}, retry_delay_seconds=seconds)
    assert json.loads(body)["error"]["details"] == [
        {
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": "CAP",
            "domain": "dharma-gateway",
            "metadata": {"cap": "day"},
        },
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": text},
    ]
    assert read_error(body) == GoogleError(429, "RESOURCE_EXHAUSTED", "m", "CAP", seconds)


def test_a_given_status_replaces_the_usual_one():
    assert read_error(error_body(400, "m", status="OUT_OF_RANGE")).status == "OUT_OF_RANGE"


@pytest.mark.parametrize(
    ("code", "message", "refuses"),
    [
        (400, "Developer instruction is not enabled for models/gemma-3-27b-it", True),
        (400, "Developer instruction is not enabled for api version v1", True),
        (400, 'Invalid JSON payload received. Unknown name "systemInstruction": Cannot', True),
        (400, "Invalid value at 'system_instruction' (Content)", False),
        (400, "Tool config, tools and system instruction should not be set", False),
        (500, "Developer instruction is not enabled", False),
    ],
)
def test_a_refused_instruction_is_told_from_a_misused_one(code, message, refuses):
    assert refuses_system_instruction(GoogleError(code, message=message)) == refuses
