"""The other dialects' requests and replies, put as generateContent."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wire import chat, interaction
from wire.chat import ChatFolding, translate_chat
from wire.document import find_references
from wire.events import EventReader, fold_reply
from wire.interaction import InteractionFolding, translate_interaction
from wire.live import LiveTurn
from wire.usage import Usage

SCHEMA = {"type": "object", "properties": {"cityName": {"type": "string"}}}
CALL = {"functionCall": {"name": "weather", "args": {"cityName": "Oslo"}}, "thoughtSignature": "s"}
NATIVE = {
    "contents": [
        {
            "role": "user",
            "parts": [{"text": "Here?"}, {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}],
        },
        {"role": "model", "parts": [CALL]},
        {
            "role": "user",
            "parts": [{"functionResponse": {"name": "weather", "response": {"result": "Cold"}}}],
        },
    ],
    "systemInstruction": {"parts": [{"text": "Be kind."}]},
    "tools": [{"functionDeclarations": [{"name": "weather", "parametersJsonSchema": SCHEMA}]}],
    "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["weather"]}},
    "generationConfig": {
        "maxOutputTokens": 50,
        "stopSequences": ["END"],
        "thinkingConfig": {"thinkingLevel": "low"},
        "responseMimeType": "application/json",
        "responseJsonSchema": SCHEMA,
    },
}
TOOL_CALL = {
    "id": "1",
    "function": {"name": "weather", "arguments": '{"cityName": "Oslo"}'},
    "extra_content": {"google": {"thought_signature": "s"}},
}
CALL_STEP = {"type": "function_call", "id": "1", "name": "weather"}


def sse(*events):
    return b"".join(b"data: %b\r\n\r\n" % json.dumps(event).encode() for event in events)


def parts_of(folding, reply, streamed=True):
    folded = fold_reply(folding(with_content=True), reply, streamed=streamed)
    return json.loads(folded.encode())["candidates"][0]["content"]["parts"]


def test_a_chat_with_a_tool_loop_is_translated_whole():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    request = {
        "messages": [
            {"role": "developer", "content": "Be kind."},
            {"role": "user", "content": [{"type": "text", "text": "Here?"}, image]},
            {"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]},
            {"role": "tool", "tool_call_id": "1", "content": "Cold"},
        ],
        "tools": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "max_tokens": 5,
        "max_completion_tokens": 50,
        "stop": "END",
        "reasoning_effort": "low",
        "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
    }
    assert json.loads(translate_chat(request, "gemini-3.8-flash").encode()) == NATIVE


def test_an_interaction_with_a_tool_loop_is_translated_whole():
    image = {"type": "image", "mime_type": "image/png", "data": "AAAA"}
    request = {
        "system_instruction": "Be kind.",
        "input": [
            {"type": "user_input", "content": [{"type": "text", "text": "Here?"}, image]},
            {"type": "thought", "signature": "s"},
            CALL_STEP | {"arguments": {"cityName": "Oslo"}},
            {
                "type": "function_result",
                "call_id": "1",
                "result": [{"type": "text", "text": "Cold"}],
            },
        ],
        "tools": [{"type": "function", "name": "weather", "parameters": SCHEMA}],
        "generation_config": {
            "maxOutputTokens": 50,
            "stop_sequences": ["END"],
            "thinking_level": "low",
            "tool_choice": {"allowed_tools": {"mode": "any", "tools": ["weather"]}},
        },
        "response_format": {"type": "text", "mime_type": "application/json", "schema": SCHEMA},
    }
    assert json.loads(translate_interaction(request).encode()) == NATIVE


def test_streamed_text_and_arguments_are_joined():
    first = TOOL_CALL | {"function": {"name": "weather", "arguments": '{"cityName"'}}
    rest = {"function": {"arguments": ': "Oslo"}'}}
    deltas = [{"content": "A"}, {"content": "B", "tool_calls": [first]}, {"tool_calls": [rest]}]
    stream = sse(*({"choices": [{"delta": delta}]} for delta in deltas))
    assert parts_of(ChatFolding, stream) == [{"text": "AB"}, CALL]
    stream = sse(
        {"index": 0, "step": {"type": "model_output", "content": [{"type": "text", "text": "A"}]}},
        {"index": 0, "delta": {"type": "text", "text": "B"}},
        {"index": 1, "step": {"type": "thought"}},
        {"index": 1, "delta": {"type": "thought_signature", "signature": "s"}},
        {"index": 2, "step": CALL_STEP | {"arguments": {}}},
        {"index": 2, "delta": {"type": "arguments_delta", "arguments": '{"cityName"'}},
        {"index": 2, "delta": {"type": "arguments_delta", "arguments": ': "Oslo"}'}},
    )
    assert parts_of(InteractionFolding, stream) == [{"text": "AB"}, CALL]


@pytest.mark.parametrize(
    "counts",
    [
        {"completion_tokens": 5},
        {"completion_tokens": 5, "completion_tokens_details": {"reasoning_tokens": 20}},
        {"completion_tokens": 25, "completion_tokens_details": {"reasoning_tokens": 20}},
    ],
    ids=["only in the total", "beside the completion", "inside the completion"],
)
def test_a_chats_thinking_is_counted_once_wherever_it_is_shown(counts):
    folding = ChatFolding()
    folding.add({"usage": {"prompt_tokens": 10, "total_tokens": 35, **counts}})
    assert folding.reading().usage == Usage(10, output_tokens=5, thinking_tokens=20)


def test_an_interactions_audio_cache_searches_and_tier_are_counted():
    usage = {
        "total_input_tokens": 100,
        "total_cached_tokens": 10,
        "total_tool_use_tokens": 7,
        "input_tokens_by_modality": [{"modality": "audio", "tokens": 60}],
        "grounding_tool_count": [{"type": "google_search", "count": 2}],
    }
    folding = InteractionFolding()
    folding.add({"status": "completed", "service_tier": "flex", "usage": usage})
    assert folding.reading().usage == Usage(
        100,
        10,
        tool_tokens=7,
        uncached_audio_tokens=60,
        grounding_tokens=7,
        search_queries=2,
        tier="flex",
    )


def test_a_functions_own_data_is_no_reference_but_media_in_its_result_is():
    results = [{"uri": "file:///notes"}, [{"type": "image", "uri": "files/a"}]]
    document = {
        "input": [
            CALL_STEP | {"arguments": {"uri": "files/no"}},
            *({"result": r} for r in results),
        ],
        "tools": [{"type": "file_search", "fileSearchStoreNames": ["fileSearchStores/b"]}],
        "response_format": {"type": "video", "gcs_uri": "gs://out/", "schema": {"uri": "files/no"}},
    }
    found = find_references(document, interaction.SOURCE_FIELDS)
    assert found == {"files/a", "fileSearchStores/b", "gs://out/"}
    audio = [{"input_audio": {"data": data}} for data in ("AAAA", "gs://c/d")]
    assert find_references({"messages": audio}, chat.SOURCE_FIELDS) == {"gs://c/d"}


@pytest.mark.parametrize("size", [1, 2, 3, 7, 1000])
def test_a_stream_split_anywhere_passes_unchanged_and_is_read_alike(size):
    last = {"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 3}}
    stream = sse({"choices": [{"delta": {"content": "a\u2028\n\nb"}}]}, last) + b"data: [DONE]\n\n"
    reader = EventReader(ChatFolding(), bytes)
    passed = [reader.feed(stream[start : start + size]) for start in range(0, len(stream), size)]
    assert b"".join(passed) + reader.flush() == stream
    assert (reader.finish().complete, reader.finish().usage) == (True, Usage(3))


VOCABULARY = """type text content role messages input tools tool_calls function usage choices delta
step steps index status error result image user assistant tool system thought function_call
function_result model_output response_format tool_choice generation_config interaction service_tier
usageMetadata serverContent modelTurn parts groundingMetadata promptTokenCount"""
WORDS = st.sampled_from(VOCABULARY.split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=150)
@given(st.dictionaries(WORDS, VALUES, max_size=5))
def test_json_of_any_shape_is_translated_and_folded_without_an_error(document):
    data = json.dumps(document).encode()
    written = [translate_chat(document, "m").encode(), translate_interaction(document).encode()]
    for folding in (ChatFolding, InteractionFolding):
        folded = fold_reply(folding(with_content=True), data, streamed=False)
        folded.reading()
        written.append(folded.encode())
    LiveTurn().add(data)
    assert all(isinstance(json.loads(each), dict) for each in written)
