"""google-genai, with nothing changed but the base URL and the key."""

import inspect

import pydantic
import pytest
from google import genai
from google.genai import errors, types

from gateway.simulator.control import Fault, Verbatim
from tests.gateway.harness import MODEL

IMAGE = types.Part.from_bytes(data=bytes(300_000), mime_type="image/png")


class Person(pydantic.BaseModel):
    name: str
    age: int


class Models:
    """The SDK's sync or async methods, both to be awaited, so that each test is written once."""

    def __init__(self, models):
        self._models = models

    async def call(self, method, contents, model=MODEL, **config):
        method = getattr(self._models, method)
        result = method(model=model, contents=contents, config=config or None)
        return await result if inspect.isawaitable(result) else result

    def generate(self, contents, **config):
        return self.call("generate_content", contents, **config)

    async def stream(self, contents):
        chunks = await self.call("generate_content_stream", contents)
        return [each async for each in chunks] if inspect.isasyncgen(chunks) else list(chunks)


@pytest.fixture(params=["sync", "async"])
async def models(request, tenant):
    with genai.Client(api_key=tenant.key, http_options={"base_url": tenant.gateway.url}) as client:
        async with client.aio:
            yield Models((client if request.param == "sync" else client.aio).models)


async def test_every_kind_of_call_works(models, google):
    assert "simulated" in (await models.generate("Hello")).text

    chunks = await models.stream("Hello")
    assert len(chunks) > 1
    assert chunks[-1].candidates[0].finish_reason == types.FinishReason.STOP

    cities = []

    def weather(city: str) -> str:
        """Tell the weather."""
        cities.append(city)
        return "Warm."

    assert "simulated" in (await models.generate("Is it warm?", tools=[weather])).text
    assert len(cities) == 1

    usage = (await models.generate([IMAGE, "What is this?"])).usage_metadata
    assert "IMAGE" in [detail.modality for detail in usage.prompt_tokens_details]

    config = {"response_mime_type": "application/json", "response_schema": Person}
    assert isinstance((await models.generate("Invent a person.", **config)).parsed, Person)

    assert (await models.call("count_tokens", "Hello")).total_tokens > 0
    assert [b"in French" in call.body for call in google.calls()] == [True] * 7
    embedded = await models.call("embed_content", "Hello", model="gemini-embedding-2")
    assert embedded.embeddings[0].values


async def test_a_stream_that_google_cuts_short_raises(models, tenant):
    half_an_event = Verbatim([b'data: {"candidates": [{"content": {"parts": [{"text": "Ha'])
    for step in (Fault("stream_unfinished"), Fault("stream_cut"), half_an_event):
        tenant.script(step)
        with pytest.raises(errors.ServerError, match="ended before the answer was complete"):
            await models.stream("Hello")


async def test_our_own_refusal_is_the_sdks_usual_error(models, tenant):
    tenant.api("PATCH", body={"suspended": True})
    with pytest.raises(errors.ClientError) as raised:
        await models.generate("Hello")
    assert (raised.value.code, raised.value.status) == (403, "PERMISSION_DENIED")


def test_vertex_mode_works_with_a_gateway_key(gateway):
    tenant = gateway.new_tenant("vertex_service_account")
    options = {"base_url": gateway.url}
    with genai.Client(vertexai=True, api_key=tenant.key, http_options=options) as client:
        assert "simulated" in client.models.generate_content(model=MODEL, contents="Hello").text
