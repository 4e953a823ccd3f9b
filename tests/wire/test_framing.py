import json
import tracemalloc
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise
from threading import Thread

import pytest
from google import genai
from google.genai.errors import ServerError
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.samples import BROKEN_STREAM, STREAMS, needs_samples
from wire.framing import ArrayReader, BatchedReader, SseReader
from wire.usage import Usage

AWKWARD_TEXT = 'é€😀\u2028\u0085 \x01 "}]{[ \\" data: \\'
FIRST = {
    "candidates": [
        {
            "content": {"parts": [{"text": AWKWARD_TEXT, "thought": False}]},
            "groundingMetadata": {"webSearchQueries": ["a", "b"]},
            "avgLogprobs": -1.5e-07,
            "citationMetadata": None,
        }
    ],
    "usageMetadata": {"promptTokenCount": 169, "thoughtsTokenCount": 9},
}
LAST = {
    "candidates": [
        {
            "content": {"parts": [{"functionCall": {"name": "pay", "args": {"now": True}}}]},
            "finishReason": "STOP",
            "groundingMetadata": {"webSearchQueries": ["b", "c"]},
        }
    ],
    "usageMetadata": {"promptTokenCount": 79, "candidatesTokenCount": 12},
}
USAGE = Usage(input_tokens=79, output_tokens=12, search_queries=3)
ERROR = {"error": {"code": 500, "message": "Broke.", "status": "INTERNAL"}}


def sse(*events, line_end="\r\n"):
    lines = (f"data: {json.dumps(event, ensure_ascii=False)}{line_end * 2}" for event in events)
    return "".join(lines).encode()


def array(*events):
    elements = (json.dumps(event, ensure_ascii=False, indent=1) for event in events)
    return ("[" + "\n,\r\n".join(elements) + "\n]").encode()


both_framings = pytest.mark.parametrize(
    ("reader", "frame"), [(SseReader, sse), (ArrayReader, array)], ids=["sse", "array"]
)


def fed(reader_type, *chunks):
    reader = reader_type()
    for chunk in chunks:
        reader.feed(chunk)
    return reader


def bytewise(body):
    return [body[i : i + 1] for i in range(len(body))]


def cut_and_closed(reader_type, body):
    return body + fed(reader_type, body).closing_error(502, "Cut short.")


@needs_samples
@pytest.mark.parametrize("stream", STREAMS, ids=str)
@settings(max_examples=25)
@given(data=st.data())
def test_a_recorded_stream_reads_the_same_however_it_is_split(stream, data):
    body, reader = stream.body, SseReader if stream.framing == "sse" else ArrayReader
    cuts = sorted(data.draw(st.lists(st.integers(0, len(body)), max_size=30)))
    reading = fed(reader, *(body[a:b] for a, b in pairwise([0, *cuts, len(body)]))).finish()
    assert reading == fed(reader, body).finish()
    assert reading.complete == (stream is not BROKEN_STREAM)


@needs_samples
def test_a_recorded_bare_error_is_found():
    error = fed(SseReader, *bytewise(BROKEN_STREAM.body)).finish().error
    assert (error.code, error.status) == (499, "CANCELLED")


@both_framings
def test_the_last_usage_stands_alone_and_queries_add_up_at_every_split(reader, frame):
    body = frame(FIRST, LAST)
    splits = [(body[:cut], b"", body[cut:]) for cut in range(len(body))]
    for chunks in [*splits, bytewise(body)]:
        reading = fed(reader, *chunks).finish()
        assert (reading.usage, reading.finish_reason, reading.complete) == (USAGE, "STOP", True)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_sse_takes_any_line_end_comments_and_split_data(line_end):
    lines = [
        ": ping",
        "event: x",
        'data:{"candidates":',
        'data: [{"finishReason":"STOP"}]}',
        "",
        "",
    ]
    body = sse(FIRST, line_end=line_end) + line_end.join(lines).encode()
    assert fed(SseReader, body).finish().complete
    assert fed(SseReader, *bytewise(body)).finish().complete


@both_framings
def test_a_stream_cut_anywhere_before_its_end_is_incomplete(reader, frame):
    body = frame(FIRST, LAST).rstrip()
    assert not any(fed(reader, body[:cut]).finish().complete for cut in range(len(body)))
    assert fed(reader, body).finish().complete


@pytest.mark.parametrize("tail", [b"da", b"data: ", b'data: {"usage', b'{\n "error": {'])
def test_a_partial_event_after_the_finish_is_incomplete(tail):
    assert not fed(SseReader, sse(LAST), tail).finish().complete


@both_framings
def test_every_candidate_must_finish(reader, frame):
    begun = {"candidates": [{"index": 1}]}
    finished = {"candidates": [{"index": 1, "finishReason": "MAX_TOKENS"}]}
    assert not fed(reader, frame(begun, LAST)).finish().complete
    reading = fed(reader, frame(begun, LAST, finished, {"candidates": [{}]})).finish()
    assert (reading.complete, reading.finish_reason) == (True, "STOP")


@both_framings
def test_an_error_event_makes_the_stream_incomplete(reader, frame):
    reading = fed(reader, frame(LAST, ERROR)).finish()
    assert (reading.error.code, reading.complete, reading.usage.input_tokens) == (500, False, 79)


@pytest.mark.parametrize("reader_type", [SseReader, ArrayReader])
@settings(max_examples=200)
@given(st.lists(st.sampled_from([*bytewise(b'{}[]",:\\\r\nu0\xe0\xff'), b"data: ", b'"a"'])))
def test_junk_is_an_incomplete_stream(reader_type, chunks):
    reader = fed(reader_type, *chunks)
    assert not reader.finish().complete
    assert reader.closing_error(502, "x") == fed(reader_type, b"".join(chunks)).closing_error(
        502, "x"
    )


@both_framings
def test_memory_is_bounded_by_one_event(reader, frame):
    image = {"candidates": [{"content": {"parts": [{"inlineData": {"data": "A" * 100_000}}]}}]}
    body, metering = frame(*[image] * 50, LAST), reader()
    tracemalloc.start()
    try:
        for start in range(0, len(body), 16_384):
            metering.feed(body[start : start + 16_384])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert metering.finish().complete
    assert peak_bytes < 600_000


def is_void(event):
    return all(value is None for value in event.values())


def test_an_array_cut_anywhere_closes_with_the_error_and_no_half_event():
    body = array(FIRST, LAST, ERROR)
    for cut in range(len(body)):
        *events, last = json.loads(cut_and_closed(ArrayReader, body[:cut]))
        assert last["error"]["code"] == 502
        for event in events:
            assert event in (FIRST, LAST, ERROR, last) or is_void(event)


def test_a_closed_array_is_left_alone():
    assert cut_and_closed(ArrayReader, array(FIRST)) == array(FIRST)


def test_sse_cut_anywhere_ends_with_the_error_and_no_half_event():
    body = sse(FIRST, LAST, ERROR)
    for cut in range(len(body) + 1):
        blocks = cut_and_closed(SseReader, body[:cut]).decode().split("\r\n\r\n")
        *events, last = (json.loads(b.strip().removeprefix("data: ")) for b in blocks if b.strip())
        assert last["error"]["code"] == 502
        for event in events:
            assert event in (FIRST, LAST, ERROR, last) or is_void(event)


def test_the_python_sdk_raises_a_typed_error_wherever_sse_is_cut():
    body = sse(LAST) + json.dumps(ERROR, indent=1).encode() + b"\n"
    replies = (cut_and_closed(SseReader, body[:cut]) for cut in range(len(body)))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + next(replies))

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        options = {"base_url": f"http://127.0.0.1:{server.server_port}"}
        try:
            with genai.Client(api_key="test", vertexai=False, http_options=options) as client:
                for _ in body:
                    with pytest.raises(ServerError):
                        list(client.models.generate_content_stream(model="m", contents="Hi"))
        finally:
            server.shutdown()


@both_framings
def test_a_long_stream_passes_at_once_and_is_metered_in_bounded_memory(reader, frame):
    body, batched = frame(*[FIRST] * 3000, LAST), BatchedReader(reader())
    tracemalloc.start()
    for start in range(0, len(body), 333):
        assert batched.feed(body[start : start + 333]) == body[start : start + 333]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < len(body) / 5
    assert batched.finish().complete
    assert batched.finish().usage == USAGE
