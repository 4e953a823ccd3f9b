import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.samples import needs_samples, sample
from wire.reply import Reading, read_reply
from wire.usage import Usage

COUNTS = {"promptTokenCount": 10, "candidatesTokenCount": 5}
USAGE = Usage(input_tokens=10, output_tokens=5)

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["index", "content", "parts", "finishReason", "code", "details"]),
            inner,
            max_size=3,
        )
    ),
    max_leaves=8,
)


def read(**reply):
    return read_reply(json.dumps(reply).encode())


@needs_samples
def test_cached_media_is_told_from_uncached():
    assert read_reply(sample("dev-unary-implicit-cache-video-audio.json").body).usage == Usage(
        input_tokens=17_713,
        cached_tokens=17_379,
        output_tokens=68,
        thinking_tokens=821,
        uncached_audio_tokens=36,
        uncached_video_tokens=297,
        cached_audio_tokens=1_881,
    )


@needs_samples
def test_a_blocked_prompt_has_a_reason_and_no_usage():
    assert read_reply(sample("vertex-unary-prompt-blocked-model-armor.json").body) == Reading(
        model_version="gemini-2.5-flash",
        response_id="mSEXaseKG-P51PIPwv66qQs",
        block_reason="MODEL_ARMOR",
        complete=True,
    )


@given(
    st.dictionaries(
        st.sampled_from(
            ["candidates", "modelVersion", "promptFeedback", "predictions", "error", "newField"]
        ),
        json_values,
    )
)
def test_odd_fields_outside_the_usage_do_not_lose_it(fields):
    reading = read(usageMetadata=COUNTS, **fields)
    assert (reading.usage, reading.complete) == (USAGE, True)


def test_an_odd_field_does_not_lose_its_neighbours():
    reading = read(
        candidates=[{"finishReason": "STOP", "groundingMetadata": 7}],
        usageMetadata=COUNTS | {"serviceTier": 3, "promptTokensDetails": "?"},
    )
    assert (reading.finish_reason, reading.usage) == ("STOP", USAGE)


@pytest.mark.parametrize("text", [rb"\ud83d", b"\xff\xfe"])
def test_broken_unicode_does_not_lose_the_usage(text):
    body = b'{"responseId":"%b","usageMetadata":%b}' % (text, json.dumps(COUNTS).encode())
    assert read_reply(body).usage == USAGE


@pytest.mark.parametrize("count", [-1, 10**9, 10**30, 1.5, "many", [], True])
def test_an_impossible_count_voids_the_usage(count):
    assert read(usageMetadata=COUNTS | {"thoughtsTokenCount": count}).usage is None


def test_a_count_may_be_a_string_as_protobuf_allows():
    assert read(usageMetadata=COUNTS | {"promptTokenCount": "10"}).usage == USAGE


def test_a_share_never_exceeds_its_whole():
    counts = COUNTS | {
        "cachedContentTokenCount": 99,
        "candidatesTokensDetails": [
            {"modality": "IMAGE", "tokenCount": 10**30},
            {"modality": "AUDIO", "tokenCount": -4},
        ],
    }
    assert read(usageMetadata=counts).usage == Usage(10, 10, 5, output_image_tokens=5)


@pytest.mark.parametrize(
    "body",
    [b"", b"<html>", b'{"usageMetadata":', b"[]", b"[{}]", b"7", b'{"a":' * 100_000],
    ids=len,
)
def test_a_body_that_is_no_object_is_incomplete(body):
    assert read_reply(body) == Reading(complete=False)


@pytest.mark.parametrize(
    ("field", "value", "tier"),
    [
        ("serviceTier", "priority", "priority"),
        ("serviceTier", "flex", "flex"),
        ("serviceTier", "newer", "standard"),
        ("trafficType", "ON_DEMAND_PRIORITY", "priority"),
        ("trafficType", "PROVISIONED_THROUGHPUT", "provisioned"),
    ],
)
def test_both_backends_name_the_tier(field, value, tier):
    assert read(usageMetadata=COUNTS | {field: value}).usage.tier == tier


SEARCHED = {"webSearchQueries": ["a", "", "b", "a"]}


@pytest.mark.parametrize(
    ("grounding", "rest", "searches", "maps", "exempt_tokens"),
    [
        (SEARCHED, {}, 2, 0, 70),
        ({"groundingChunks": [{"web": {}}]}, {}, 0, 0, 0),
        ({"groundingChunks": [{"maps": {}}]}, {}, 0, 1, 70),
        (SEARCHED | {"groundingChunks": [{"maps": {}}]}, {}, 0, 2, 70),
        (SEARCHED | {"groundingChunks": [{"maps": {}}, {"web": {}}]}, {}, 2, 1, 70),
        (SEARCHED | {"groundingChunks": [{"retrievedContext": {}}]}, {}, 2, 0, 0),
        (SEARCHED, {"urlContextMetadata": {}}, 2, 0, 0),
        (SEARCHED, {"content": {"parts": [{"codeExecutionResult": {}}]}}, 2, 0, 0),
    ],
)
def test_grounding_counts_queries_and_exempts_only_its_own_tokens(
    grounding, rest, searches, maps, exempt_tokens
):
    usage = read(
        candidates=[{"groundingMetadata": grounding, **rest}],
        usageMetadata=COUNTS | {"toolUsePromptTokenCount": 70},
    ).usage
    assert (usage.search_queries, usage.maps_queries) == (searches, maps)
    assert (usage.grounding_tokens, usage.total_tokens) == (exempt_tokens, 85)


def test_vertex_predictions_are_summed():
    predictions = [{"embeddings": {"statistics": {"token_count": n}}} for n in (4, 6.0)]
    assert read(predictions=predictions).usage == Usage(input_tokens=10)


def test_an_error_after_a_200_is_reported():
    assert read(error={"code": 500, "status": "INTERNAL"}).error.status == "INTERNAL"
