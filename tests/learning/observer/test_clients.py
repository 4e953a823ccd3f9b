"""Google's SDK on the observed clients, against the simulator."""

import asyncio
import contextlib
import hashlib
import json
import shutil

import httpx
import pytest
from google import genai
from google.genai import errors, types

from gateway.simulator.control import Answer, Fault
from learning.observer import AsyncObservedClient, ObservedClient
from wire.skill import hash_text

MODEL = "gemini-3.8-flash"


class Sdk:
    """Calls through the sync or the async client, and gives the answer's text."""

    def __init__(self, observer, google, mode):
        self.observer, self.base_url, self.mode = observer, google.base_url, mode

    def ask(self, *, times=1, stream=False, key="test-key", http=None, **call):
        call = {"model": MODEL, "contents": "Hi"} | call
        clients = {
            "httpx_client": ObservedClient(self.observer, verify=False),
            "httpx_async_client": AsyncObservedClient(self.observer, verify=False),
        }
        options = {"base_url": self.base_url, "api_version": "v1beta"} | clients | (http or {})
        client = genai.Client(api_key=key, http_options=options)

        async def run():
            async with clients["httpx_async_client"]:
                return [await self._once(client, stream, call) for _ in range(times)][-1]

        with clients["httpx_client"]:
            return asyncio.run(run())

    async def _once(self, client, stream, call):
        if self.mode == "sync" and stream:
            return "".join(each.text for each in client.models.generate_content_stream(**call))
        if self.mode == "sync":
            return client.models.generate_content(**call).text
        if stream:
            chunks = await client.aio.models.generate_content_stream(**call)
            return "".join([each.text async for each in chunks])
        return (await client.aio.models.generate_content(**call)).text


@pytest.fixture(params=["sync", "async"])
def sdk(request, observer, google):
    return Sdk(observer, google, request.param)


@pytest.fixture
def evidence(stub, observer):
    def flushed():
        assert observer.flush().error is None
        return stub.evidence()

    return flushed


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("gzip", [False, True])
def test_the_capture_holds_the_bytes_that_google_got(sdk, google, evidence, stream, gzip):
    google.configure(gzip=gzip)
    google.script(Answer("Paris, é."))
    headers = {"x-dharma-request-id": "r-1", "x-dharma-session-id": "chat"}
    config = {"system_instruction": "Sé <dharma:skill></dharma:skill>!"}
    assert sdk.ask(stream=stream, config=config, http={"headers": headers}) == "Paris, é."

    (call,), (capture,) = google.calls(), evidence()
    assert capture["nativeRequest"].encode() == call.body
    assert json.loads(call.body)["systemInstruction"]["parts"] == [{"text": "Sé Be kind.!"}]
    assert capture["instructionSpan"] == {"partIndex": 0, "startByte": 4, "endByte": 12}
    assert "<dharma:skill>" in capture["originalInstructions"]
    assert (capture["logicalRequestId"], capture["sessionId"]) == ("r-1", "chat")
    assert (capture["status"], capture["model"]) == ("completed", MODEL)
    assert capture["providerResult"]["framing"] == ("sse" if stream else "unary")
    assert not headers.keys() & call.headers.keys()


def test_a_v1_call_that_gains_an_instruction_goes_to_v1beta(sdk, stub, google):
    sdk.ask(http={"api_version": "v1"})
    stub.skill = None
    sdk.ask(http={"api_version": "v1"})
    assert [call.path.split("/")[1] for call in google.calls()] == ["v1beta", "v1"]


def test_a_model_that_refuses_instructions_goes_without_the_skill(sdk, google, evidence):
    assert sdk.ask(model="gemma-3-27b-it", times=2)
    assert [call.status for call in google.calls()] == [400, 200, 200]
    kept = [(each["status"], each["instructionSpan"]) for each in evidence()]
    assert kept == [("completed", None)] * 2


def test_the_sdks_retries_are_one_request_on_one_pin(sdk, stub, google, evidence):
    google.script(Fault("unavailable"), Fault("unavailable"))
    retries = {"attempts": 3, "initial_delay": 0.001, "jitter": 0.001}
    assert sdk.ask(http={"retry_options": retries})
    assert (len(google.calls()), len(stub.calls)) == (3, 1)
    assert [each["status"] for each in evidence()] == ["completed"]


def test_googles_refusal_reaches_the_caller_and_is_kept_without_the_key(sdk, evidence):
    with pytest.raises(errors.ClientError):
        sdk.ask(key="suspended-key-123")
    (capture,) = evidence()
    assert (capture["status"], capture["providerResult"]["httpStatus"]) == ("failed", 403)
    assert "[redacted]" in capture["providerResult"]["body"]
    assert "suspended-key-123" not in json.dumps(capture)


@pytest.mark.parametrize(("fault", "http_status"), [("reset", None), ("stream_cut", 200)])
def test_a_broken_connection_is_kept_as_a_failure(sdk, google, evidence, fault, http_status):
    google.script(Fault(fault))
    with pytest.raises(httpx.TransportError):
        sdk.ask(stream=True, http={"retry_options": {"attempts": 1}})
    (capture,) = evidence()
    assert (capture["status"], capture["providerResult"]["httpStatus"]) == ("failed", http_status)


def test_a_stream_arrives_as_it_is_made_and_a_hang_up_is_a_cancellation(observer, google, evidence):
    google.configure(chunk_delay_seconds=30)
    url = f"{google.base_url}/v1beta/models/{MODEL}:streamGenerateContent?alt=sse&key=k"
    body = {"contents": [{"parts": [{"text": "Hi"}]}]}
    with ObservedClient(observer, verify=False) as http, http.stream("POST", url, json=body) as got:
        first = next(got.iter_text())
    (capture,) = evidence()
    assert (capture["status"], capture["providerResult"]["body"]) == ("cancelled", first)


async def test_a_cancelled_task_is_kept_as_a_cancellation(observer, google, evidence):
    google.script(Fault("hang"))
    url = f"{google.base_url}/v1beta/models/{MODEL}:generateContent?key=k"
    async with AsyncObservedClient(observer, verify=False) as http:
        call = asyncio.create_task(http.post(url, json={"contents": [{"parts": [{"text": "a"}]}]}))
        while not google.tally().in_flight:
            await asyncio.sleep(0.01)
        call.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await call
    assert call.cancelled()
    assert [each["status"] for each in evidence()] == ["cancelled"]


@pytest.mark.parametrize("stream", [False, True])
def test_in_an_outage_the_last_skill_is_used_and_observed(sdk, stub, google, evidence, stream):
    sdk.observer.pin_skill()
    stub.refuse(503, "unavailable")
    images = [b"\xff\xfe\xfdsecond", b"first"]
    parts = [types.Part.from_bytes(data=each, mime_type="image/png") for each in images]
    config = {"system_instruction": "Ours.", "temperature": 0.5}
    assert sdk.ask(contents=["Look", *parts], config=config, stream=stream)

    (call,), (observation,) = google.calls(), evidence()
    assert b"Be kind." in call.body
    assert observation["activeSkillHash"] == hash_text("Be kind.")
    assert observation["originalInstructions"]["parts"] == [{"text": "Ours."}]
    assert (observation["decoding"], observation["status"]) == ({"temperature": 0.5}, "completed")
    assert [each["sha256"] for each in observation["attachmentFingerprints"]] == [
        "sha256:" + hashlib.sha256(each).hexdigest() for each in images
    ]
    assert '"data"' not in json.dumps(observation["request"])


def test_a_credential_in_a_request_goes_to_google_and_not_into_evidence(sdk, google, evidence):
    result = types.Part.from_function_response(name="login", response={"api_key": "k-9", "ok": 1})
    assert sdk.ask(contents=[types.Content(role="user", parts=[result])])
    assert b"k-9" in google.calls()[0].body
    (observation,) = evidence()
    assert observation["request"]["contents"][0]["parts"][0]["functionResponse"]["response"] == {
        "ok": 1
    }


def test_a_call_is_answered_when_the_outbox_is_gone(sdk, tmp_path, caplog):
    shutil.rmtree(tmp_path / "outbox")
    assert sdk.ask()
    assert "Keeping evidence failed: FileNotFoundError" in caplog.text


def test_other_calls_and_bodies_pass_untouched(observer, stub, google, evidence):
    model = f"{google.base_url}/v1beta/models/{MODEL}"
    with ObservedClient(observer, verify=False, params={"key": "k"}) as http:
        http.post(f"{model}:countTokens", content=b'{"contents": []}')
        assert stub.calls == []
        assert http.post(f"{model}:generateContent", content=b"not JSON").status_code == 400
    assert [call.body for call in google.calls()] == [b'{"contents": []}', b"not JSON"]
    assert evidence() == []
