"""The other routes' odd cases. The SDKs' tests through the gateway cover their ordinary use."""

import json

import pytest
from websockets.sync.client import connect

from gateway.simulator.control import Answer, Fault

MODEL = "gemini-3.8-flash"
LIVE_PATH = "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"


def test_of_two_equal_system_messages_the_last_is_read(http):
    def prompt_tokens(count):
        messages = [{"role": "system", "content": "Be brief."}] * count
        body = {"model": MODEL, "messages": [*messages, {"role": "user", "content": "Hi"}]}
        headers = {"authorization": "Bearer k"}
        reply = http.post("/v1beta/openai/chat/completions", json=body, headers=headers)
        return reply.json()["usage"]["prompt_tokens"]

    assert prompt_tokens(2) == prompt_tokens(1) > prompt_tokens(0)


def test_a_batch_cannot_take_another_kind_of_resource_for_its_file(http):
    store = http.post("/v1beta/fileSearchStores?key=k", json={}).json()["name"]
    batch = {"batch": {"inputConfig": {"fileName": store}}}
    reply = http.post(f"/v1beta/models/{MODEL}:batchGenerateContent?key=k", json=batch)
    assert reply.status_code == 404


def test_a_fault_can_strike_a_reply_that_has_no_body(http, google):
    google.script(Fault("stream_unfinished"))
    headers = {"x-goog-upload-command": "start", "x-goog-upload-header-content-length": "1"}
    assert http.post("/upload/v1beta/files?key=k", headers=headers).status_code == 200


@pytest.fixture
def live(google):
    with connect(f"ws{google.base_url[4:]}{LIVE_PATH}?key=k", proxy=None) as session:
        session.send(json.dumps({"setup": {"model": "models/gemini-3.8-live"}}))
        session.recv(10)
        yield session


def test_a_live_turn_passes_over_an_empty_frame_and_keeps_a_scripted_delay_of_zero(live, google):
    google.configure(delay_seconds=600, event_count=1)
    google.script(Answer("Now.", delay_seconds=0))
    live.send(b"")
    live.send(json.dumps({"realtimeInput": {"text": "Hi"}}))
    assert b"Now." in live.recv(10)
