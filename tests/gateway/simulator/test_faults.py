import json
from typing import get_args

import httpx
import pytest

from gateway.simulator.control import Fault
from gateway.simulator.messages import ErrorName

SSE = "streamGenerateContent?alt=sse"
ERRORS = {
    "bad_key": (400, "Invalid API key: test-key"),
    "bad_region": (400, "FAILED_PRECONDITION"),
    "unauthenticated": (401, "UNAUTHENTICATED"),
    "credits_depleted": (402, "prepayment credits"),
    "service_disabled": (403, "SERVICE_DISABLED"),
    "permission_denied": (403, "IAM_PERMISSION_DENIED"),
    "suspended": (403, "api_key:test-key"),
    "request_timeout": (408, "timed out"),
    "quota_per_minute": (429, "PerMinute"),
    "quota_per_day": (429, "PerDay"),
    "no_allowance": (429, "limit: 0"),
    "capacity": (429, "Resource has been exhausted"),
    "quota_older_form": (429, "RATE_LIMIT_EXCEEDED"),
    "cancelled": (499, "CANCELLED"),
    "internal": (500, "INTERNAL"),
    "unavailable": (503, "UNAVAILABLE"),
    "deadline_exceeded": (504, "DEADLINE_EXCEEDED"),
}


@pytest.mark.parametrize("name", get_args(ErrorName))
def test_each_named_error_has_its_status_and_its_mark(call, google, name):
    google.script(Fault(name))
    response = call(SSE)
    status, mark = ERRORS[name]
    assert response.status_code == response.json()["error"]["code"] == status
    assert mark in response.text
    assert "retry-after" not in response.headers


def test_a_quota_error_carries_the_chosen_delay_and_headers(call, google):
    google.script(Fault("quota_per_minute", retry_delay="34.4s", headers={"Retry-After": "7"}))
    response = call()
    assert response.json()["error"]["details"][-1]["retryDelay"] == "34.4s"
    assert response.headers["retry-after"] == "7"


@pytest.mark.parametrize(("name", "status"), [("not_found_html", 404), ("bad_gateway", 502)])
def test_front_end_errors_are_html(call, google, name, status):
    google.script(Fault(name))
    response = call()
    assert (response.status_code, response.text[:9]) == (status, "<!DOCTYPE")


def test_any_error_can_be_wrapped_in_a_list(call, google):
    google.script(Fault("list_wrapped", error="capacity"))
    response = call()
    assert response.status_code == response.json()[0]["error"]["code"] == 429


def test_a_redirect_repeats_the_key(call, google):
    google.script(Fault("redirect"))
    assert call().headers["location"] == f"{google.base_url}/redirected?key=test-key"


def test_a_blocked_prompt_is_a_200_without_candidates(call, google):
    google.script(Fault("blocked_prompt"), Fault("blocked_prompt"))
    blocked = {"promptFeedback": {"blockReason": "SAFETY"}}
    assert call().raise_for_status().json() == blocked
    assert json.loads(call(SSE).text.removeprefix("data: ")) == blocked


def test_a_bare_error_follows_the_chosen_number_of_events(call, google):
    google.script(Fault("stream_error_bare", after_events=2, error="cancelled"))
    *events, error = call(SSE).raise_for_status().text.split("\r\n\r\n")
    assert (len(events), json.loads(error)["error"]["code"]) == (2, 499)


def test_an_array_stream_carries_its_error_as_the_last_element(call, google):
    google.script(Fault("stream_error_bare"))
    assert [next(iter(e)) for e in call("streamGenerateContent").json()] == ["candidates", "error"]


def test_an_unfinished_stream_closes_cleanly_without_a_finish_reason(call, google):
    google.script(Fault("stream_unfinished", after_events=99))
    text = call(SSE).text
    assert text.count("data: ") == 3
    assert "finishReason" not in text


@pytest.mark.parametrize("method", [SSE, "streamGenerateContent", "generateContent"])
def test_a_cut_reply_lacks_its_end(call, google, method):
    google.script(Fault("stream_cut"))
    with pytest.raises(httpx.RemoteProtocolError, match="incomplete chunked read"):
        call(method)


@pytest.mark.parametrize(
    ("name", "error"), [("reset", httpx.ReadError), ("hang", httpx.ReadTimeout)]
)
def test_a_call_can_arrive_and_get_no_reply(call, google, name, error):
    google.script(Fault(name))
    with pytest.raises(error):
        call(timeout=0.2 if name == "hang" else 10)
    assert [recorded.status for recorded in google.calls()] == [None]
    assert call().status_code == 200
