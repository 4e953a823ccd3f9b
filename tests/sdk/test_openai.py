"""The openai package, with nothing changed but the base URL and the key."""

import openai
import pytest

from gateway.simulator.control import Fault
from tests.gateway.harness import MODEL

HELLO = [{"role": "user", "content": "Hello"}]
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]


@pytest.fixture
def client(tenant):
    with openai.OpenAI(base_url=f"{tenant.gateway.url}/v1beta/openai/", api_key=tenant.key) as made:
        yield made


def test_chat_works_whole_streamed_and_with_a_tool(client, google):
    create = client.chat.completions.create
    whole = create(model=MODEL, messages=HELLO)
    pieces = [c.choices[0].delta.content for c in create(model=MODEL, messages=HELLO, stream=True)]
    asking = create(model=MODEL, messages=HELLO, tools=TOOLS).choices[0].message
    result = {"role": "tool", "tool_call_id": asking.tool_calls[0].id, "content": "21 degrees"}
    last = create(model=MODEL, messages=[*HELLO, asking, result], tools=TOOLS)
    assert len(pieces) > 1
    for text in (
        whole.choices[0].message.content,
        "".join(pieces),
        last.choices[0].message.content,
    ):
        assert "simulated" in text
    assert [b"in French" in call.body for call in google.calls()] == [True] * 4


def test_embeddings_are_charged_and_models_are_free(client, tenant):
    for model, basis in (("gemini-embedding-2", "exact"), ("gemini-embedding-001", "estimated")):
        raw = client.embeddings.with_raw_response.create(
            model=model, input=["a", "b"], dimensions=8
        )
        assert [len(each.embedding) for each in raw.parse().data] == [8, 8]
        assert tenant.receipt(raw.headers["x-dharma-run-id"])["costBasis"] == basis
    assert f"models/{MODEL}" in [model.id for model in client.models.list()]
    raw = client.models.with_raw_response.retrieve(f"models/{MODEL}")
    assert (raw.parse().id, raw.headers["x-dharma-billing-status"]) == (f"models/{MODEL}", "free")


def test_refusals_and_cut_streams_raise_its_own_errors(client, tenant):
    with pytest.raises(openai.AuthenticationError) as raised:
        client.with_options(api_key="wrong").models.list()
    assert raised.value.code == "api_key_invalid"
    tenant.script(Fault("stream_cut"))
    with pytest.raises(openai.APIError, match="ended before the answer was complete"):
        list(client.chat.completions.create(model=MODEL, messages=HELLO, stream=True))
