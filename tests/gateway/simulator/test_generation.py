import json

import pytest

from gateway.simulator.control import Answer

EXPRESS = "/v1beta1/publishers/google"
PROJECT = "/v1/projects/p/locations/global/publishers/google"
INSTRUCTION = {"parts": [{"text": "Be brief."}]}
TOOLS = [{"functionDeclarations": [{"name": "first"}, {"name": "second"}]}]
UNSIGNED_CALL = [
    {"role": "user", "parts": [{"text": "Go"}]},
    {"role": "model", "parts": [{"functionCall": {"name": "first", "args": {}}}]},
    {"role": "user", "parts": [{"functionResponse": {"name": "first", "response": {}}}]},
]


def part(document):
    return document["candidates"][0]["content"]["parts"][0]


def events(response):
    *frames, rest = response.content.split(b"\r\n\r\n")
    assert rest == b""
    assert all(frame.startswith(b"data: {") and b"\n" not in frame for frame in frames)
    return [json.loads(frame.removeprefix(b"data: ")) for frame in frames]


@pytest.mark.parametrize("prefix", ["/v1", "/v1beta", "/v1alpha", EXPRESS, PROJECT])
def test_every_backend_gives_an_answer_that_says_it_is_simulated(call, prefix):
    reply = call(prefix=prefix).json()
    assert "simulated" in part(reply)["text"]
    usage = reply["usageMetadata"]
    assert (usage["promptTokenCount"], usage["totalTokenCount"]) == (3, 3 + 140 + 16)
    assert ("trafficType" if "publishers" in prefix else "serviceTier") in usage


def test_the_answer_depends_only_on_the_request(call):
    assert call().content == call().content
    assert part(call().json()) != part(call(contents={"parts": {"text": "Other"}}).json())


def test_an_sse_stream_adds_up_to_the_unary_answer(call, google):
    google.configure(event_count=20)
    response, unary = call("streamGenerateContent?alt=sse"), call().json()
    assert response.headers["content-type"] == "text/event-stream"
    assert response.headers["content-disposition"] == "attachment"
    stream = events(response)
    assert "".join(part(event)["text"] for event in stream) == part(unary)["text"]
    assert [e["candidates"][0].get("finishReason") for e in stream] == [None] * 19 + ["STOP"]
    assert stream[-1]["usageMetadata"] == unary["usageMetadata"]
    assert stream[0]["usageMetadata"]["promptTokenCount"] > 3


def test_a_stream_without_alt_is_a_pretty_printed_array(call):
    response = call("streamGenerateContent")
    assert response.headers["content-type"] == "application/json; charset=UTF-8"
    assert response.headers["transfer-encoding"] == "chunked"
    objects = [json.dumps(e, indent=2) for e in events(call("streamGenerateContent?alt=sse"))]
    assert response.text == "[" + "\n,\r\n".join(objects) + "\n]"


@pytest.mark.parametrize("limit", [1, 5, "64"])
@pytest.mark.parametrize("tools", [None, TOOLS])
def test_max_output_tokens_bounds_thoughts_and_answer_together(call, limit, tools):
    reply = call(generation_config={"max_output_tokens": limit}, tools=tools).json()
    usage = reply["usageMetadata"]
    assert usage["totalTokenCount"] - usage["promptTokenCount"] <= int(limit)
    fits = tools and limit == "64"
    assert reply["candidates"][0]["finishReason"] == ("STOP" if fits else "MAX_TOKENS")


def test_a_limit_never_splits_a_character(call, google):
    google.script(Answer("日本語"))
    assert part(call(generationConfig={"maxOutputTokens": 1}).json())["text"] == "日"


def test_cached_content_is_part_of_the_prompt_count(call):
    usage = call(cachedContent="cachedContents/a").json()["usageMetadata"]
    assert (usage["promptTokenCount"], usage["cachedContentTokenCount"]) == (4099, 4096)


def test_an_alias_answers_as_a_real_model(call):
    assert call(model="gemini-flash-latest").json()["modelVersion"] == "gemini-3.6-flash"


def test_the_requested_tier_is_reported(call):
    assert call(serviceTier="flex").json()["usageMetadata"]["serviceTier"] == "flex"
    vertex = call(prefix=EXPRESS, headers={"X-Vertex-AI-LLM-Shared-Request-Type": "priority"})
    assert vertex.json()["usageMetadata"]["trafficType"] == "ON_DEMAND_PRIORITY"


def test_the_tool_config_chooses_or_forbids_the_call(call):
    def respond(**calling):
        return part(call(tools=TOOLS, toolConfig={"functionCallingConfig": calling}).json())

    assert respond()["functionCall"]["name"] == "first"
    assert respond(allowedFunctionNames=["second"])["functionCall"]["name"] == "second"
    assert "text" in respond(mode="NONE")


def test_counting_agrees_with_generation_in_each_backends_shape(call):
    body = {"contents": {"parts": {"text": "Hi"}}, "systemInstruction": INSTRUCTION, "tools": TOOLS}
    expected = call(**body).json()["usageMetadata"]["promptTokenCount"]
    assert (
        expected
        > call(contents=body["contents"], tools=TOOLS).json()["usageMetadata"]["promptTokenCount"]
    )
    wrapper = body | {"model": "models/gemini-3.8-flash"}
    assert call("countTokens", generateContentRequest=wrapper).json()["totalTokens"] == expected
    assert call("countTokens", prefix=EXPRESS, **body).json()["totalTokens"] == expected


@pytest.mark.parametrize(
    ("request_", "status", "message"),
    [
        ({"prefix": "/v1", "systemInstruction": INSTRUCTION}, 400, "for api version v1"),
        ({"prefix": "/v1", "system_instruction": INSTRUCTION}, 400, "for api version v1"),
        ({"prefix": "/v1", "model": "gemini-flash-latest"}, 404, "API version v1,"),
        ({"prefix": "/v1", "model": "gemini-3.1-pro-preview"}, 404, "API version v1,"),
        ({"systemInstruction": "Be brief."}, 400, "Invalid value at 'system_instruction'"),
        ({"systemInstruction": {"parts": []}}, 400, "must not be empty"),
        ({"systemInstruction": INSTRUCTION, "system_instruction": INSTRUCTION}, 400, "twice"),
        ({"contents": [{"parts": []}]}, 400, "must not be empty"),
        ({"contents": []}, 400, "contents is not specified"),
        ({"contents": {"parts": {"text": 1}}}, 400, "Invalid value at 'text'"),
        ({"generationConfig": {"maxOutputTokens": "many"}}, 400, "'max_output_tokens'"),
        ({"x": 1}, 400, 'Unknown name "x"'),
        ({"modelArmorConfig": {}}, 400, "Unknown name"),
        ({"prefix": EXPRESS, "store": True}, 400, "Unknown name"),
        ({"cachedContent": "c", "systemInstruction": INSTRUCTION}, 400, "CachedContent can not"),
        ({"prefix": EXPRESS, "cached_content": "c", "tools": TOOLS}, 400, "should not be set"),
        ({"model": "gemma-3-27b-it", "systemInstruction": INSTRUCTION}, 400, "not enabled for"),
        ({"contents": UNSIGNED_CALL}, 400, "missing a thought_signature"),
        ({"headers": {"X-Server-Timeout": "6"}}, 400, "deadline 6s is too short"),
        ({"model": "gemini-0"}, 404, "models/gemini-0 is not found"),
        ({"model": "gemini-embedding-2"}, 404, "not supported for generateContent"),
        ({"method": "countTokens", "systemInstruction": INSTRUCTION}, 400, "Unknown name"),
        ({"method": "countTokens", "generateContentRequest": {}}, 400, "model: is not specified"),
        (
            {"method": "countTokens", "prefix": EXPRESS, "generateContentRequest": {}},
            400,
            "Unknown",
        ),
        ({"key": ""}, 403, "unregistered callers"),
        ({"key": "", "prefix": PROJECT}, 401, "missing required authentication"),
        ({"key": "suspended-1"}, 403, "'api_key:suspended-1' has been suspended"),
    ],
)
def test_it_refuses_what_google_refuses(call, request_, status, message):
    response = call(**request_)
    assert response.status_code == response.json()["error"]["code"] == status
    assert message in response.json()["error"]["message"]


@pytest.mark.parametrize(
    "request_",
    [
        {"prefix": "/v1", "tools": TOOLS},
        {"prefix": PROJECT, "systemInstruction": INSTRUCTION},
        {"prefix": EXPRESS, "headers": {"X-Server-Timeout": "6"}},
        {"headers": {"X-Server-Timeout": "10"}},
        {"systemInstruction": None, "system_instruction": {"parts": {"text": "Be brief."}}},
        {"continuationToken": "abc", "safety_settings": []},
        {"contents": UNSIGNED_CALL, "model": "gemini-2.5-flash"},
        {"contents": [*UNSIGNED_CALL, {"role": "user", "parts": [{"text": "A new turn"}]}]},
        {"contents": {"parts": {"file_data": {"file_uri": "files/a"}}}},
    ],
)
def test_it_accepts_what_google_accepts(call, request_):
    assert call(**request_).status_code == 200


@pytest.mark.parametrize("body", [b"{", b"[]", b'{"a":"\xff"}', b'{"a":' + b"[" * 100_000], ids=len)
def test_a_body_that_is_not_a_json_object_is_refused(http, body):
    response = http.post("/v1beta/models/gemini-3.8-flash:generateContent?key=k", content=body)
    assert response.json()["error"]["message"].startswith("Invalid JSON payload received.")


def test_an_oversize_body_is_refused(call, google):
    google.configure(max_body_bytes=10)
    assert call().json()["error"]["message"] == "Request payload size exceeds the limit: 10 bytes."


def test_a_batch_holds_a_hundred_embeddings_at_most(http):
    def embed(count):
        request = {"content": {"parts": [{"text": "a"}]}, "outputDimensionality": 2}
        path = "/v1beta/models/gemini-embedding-2:batchEmbedContents?key=k"
        return http.post(path, json={"requests": [request] * count}).json()

    assert len(embed(100)["embeddings"]) == embed(100)["usageMetadata"]["promptTokenCount"] == 100
    assert "at most 100 requests" in embed(101)["error"]["message"]


def test_replies_are_gzipped_on_request_once_that_is_turned_on(call, google):
    plain = call("streamGenerateContent")
    google.configure(gzip=True)
    zipped = call("streamGenerateContent")
    assert (zipped.headers["content-encoding"], zipped.content) == ("gzip", plain.content)
    assert "content-encoding" not in call(headers={"accept-encoding": "identity"}).headers
