"""google-genai on the Interactions API and the Live WebSocket."""

import asyncio
import contextlib
import ssl

import pytest
from google import genai
from google.genai import errors, types

from gateway.simulator.control import Fault
from tests.gateway.dialects import wait_until_charged
from tests.gateway.harness import MODEL
from tests.gateway.upstream.test_client import ca_file  # noqa: F401

TOOLS = [{"type": "function", "name": "weather", "parameters": {"type": "object"}}]


@pytest.fixture
def interactions(tenant):
    with genai.Client(api_key=tenant.key, http_options={"base_url": tenant.gateway.url}) as client:
        yield client.interactions


@pytest.fixture
async def live(tenant, ca_file):  # noqa: F811
    """This SDK opens only `wss`, so the gateway gets a TLS front, as it has in production."""

    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65_536):
                writer.write(data)

    async def forward(reader, writer):
        behind = await asyncio.open_connection("127.0.0.1", tenant.gateway.port)
        await asyncio.gather(pipe(reader, behind[1]), pipe(behind[0], writer))

    identity = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    identity.load_cert_chain(ca_file.with_name("server.pem"))
    trust = ssl.create_default_context(cadata=ca_file.read_text(encoding="utf-8-sig"))
    async with await asyncio.start_server(forward, "127.0.0.1", 0, ssl=identity) as front:
        url = f"https://127.0.0.1:{front.sockets[0].getsockname()[1]}"
        options = {"base_url": url, "async_client_args": {"ssl": trust}}
        async with genai.Client(api_key=tenant.key, http_options=options).aio as client:
            yield client.live


def test_interactions_work_whole_streamed_and_with_a_tool(interactions, google):
    whole = interactions.create(model=MODEL, input="Hello", system_instruction="Be kind.")
    events = list(interactions.create(model=MODEL, input="Hello", stream=True))
    asking = interactions.create(model=MODEL, input="Is it warm?", tools=TOOLS)
    result = {"type": "function_result", "call_id": asking.steps[-1].id, "result": "21 degrees"}
    last = interactions.create(
        model=MODEL, input=[result], tools=TOOLS, previous_interaction_id=asking.id
    )
    streamed = "".join(each.delta.text for each in events if each.event_type == "step.delta")
    assert all("simulated" in text for text in (whole.output_text, streamed, last.output_text))
    assert [b"in French" in call.body for call in google.calls()] == [True] * 4


def test_an_interaction_is_read_resumed_cancelled_and_deleted(interactions, tenant, google):
    google.configure(background_seconds=60)
    done = interactions.create(model=MODEL, input="Hello")
    resumed = interactions.get(done.id, stream=True, last_event_id="2")
    assert [event.event_id for event in resumed][:2] == ["3", "4"]
    running = interactions.create(model=MODEL, input="Hello", background=True)
    assert interactions.get(running.id).status == "in_progress"
    assert interactions.cancel(running.id).status == "cancelled"
    interactions.delete(done.id)
    with pytest.raises(Exception, match="not found") as raised:
        interactions.get(done.id)
    assert raised.value.status_code == 404
    wait_until_charged(tenant, 2)


def test_our_errors_are_read_as_the_interactions_apis_own(interactions, tenant):
    with pytest.raises(Exception, match="byok_required") as raised:
        interactions.create(agent="deep-research-preview", input="Hello")
    assert type(raised.value).__name__ == "BadRequestError"
    tenant.script(Fault("stream_cut"))
    *_, last = interactions.create(model=MODEL, input="Hello", stream=True)
    assert (last.event_type, last.error.code) == ("error", "unavailable")


async def test_a_live_session_takes_audio_calls_a_tool_and_is_told_why_it_closed(live, tenant):
    config = {"tools": [{"function_declarations": [{"name": "weather"}]}]}
    async with live.connect(model="gemini-3.8-live", config=config) as session:
        await session.send_realtime_input(audio=types.Blob(data=bytes(3200), mime_type="audio/pcm"))
        await session.send_realtime_input(audio_stream_end=True)
        async with contextlib.aclosing(session.receive()) as messages:
            (call,) = (await anext(messages)).tool_call.function_calls
        response = {"id": call.id, "name": call.name, "response": {"celsius": 21}}
        await session.send_tool_response(function_responses=response)
        assert "simulated" in "".join([each.text or "" async for each in session.receive()])
        tenant.api("PATCH", body={"suspended": True})
        with pytest.raises(errors.APIError, match="ORGANIZATION_SUSPENDED"):
            await anext(session.receive())
