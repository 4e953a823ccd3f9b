"""Clients that are slow, say too much, or speak HTTP in the less usual ways."""

import contextlib
import http.client
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.simulator.control import Verbatim
from tests.gateway.harness import MODEL, PROMPT, Gateway, eventually, reason_of

MEGABYTE = 2**20
BODY = json.dumps(PROMPT).encode()


@pytest.fixture(scope="module")
def shared_gateway(shared_google, tmp_path_factory):
    """One with little patience and little room."""
    variables = {
        "DHARMA_STALL_SECONDS": "1",
        "DHARMA_SLOW_READER_SECONDS": "5",
        "DHARMA_BODY_MEMORY_MB": "16",
        # So that the allocator gives a large body's memory back as soon as it is freed.
        "MALLOC_MMAP_THRESHOLD_": "131072",
    }
    with Gateway(tmp_path_factory.mktemp("strict"), shared_google, variables) as gateway:
        gateway.start()
        yield gateway


@pytest.fixture
def connect(gateway):
    with contextlib.ExitStack() as stack:

        def connect(data=b""):
            address = ("127.0.0.1", gateway.port)
            connection = stack.enter_context(socket.create_connection(address, timeout=10))
            connection.sendall(data)
            return connection

        yield connect


def head(tenant, *lines, operation="generateContent"):
    first = f"POST /v1beta/models/{MODEL}:{operation} HTTP/1.1"
    return "\r\n".join([first, "host: x", f"x-goog-api-key: {tenant.key}", *lines, "\r\n"]).encode()


def whole(tenant, *lines, **options):
    return head(tenant, f"content-length: {len(BODY)}", *lines, **options) + BODY


def reply_on(connection):
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return reply.status, reply.headers, json.loads(reply.read())


def assert_refused(connection, status, reason):
    code, headers, body = reply_on(connection)
    assert (code, body["error"]["details"][0]["reason"]) == (status, reason)
    assert "x-dharma-run-id" not in headers


def image_body(megabytes):
    part = {"inlineData": {"mimeType": "image/png", "data": "A" * megabytes * MEGABYTE}}
    return json.dumps({"contents": [{"parts": [part]}]}).encode()


def in_pieces(data):
    for start in range(0, len(data), MEGABYTE):
        yield data[start : start + MEGABYTE]
        time.sleep(0.005)


@contextlib.contextmanager
def peak_growth_megabytes(gateway):
    """Gives a list that, after the block, holds the most that any one process grew."""
    before = {process: process.memory_info().rss for process in gateway.server.processes()}
    peak, done = [0], []

    def watch():
        while not done:
            grown = max(process.memory_info().rss - rss for process, rss in before.items())
            peak[0] = max(peak[0], grown / MEGABYTE)
            time.sleep(0.01)

    with ThreadPoolExecutor(1) as thread:
        watching = thread.submit(watch)
        try:
            yield peak
        finally:
            done.append(True)
        watching.result()


def test_a_body_declared_too_large_is_refused_before_it_is_sent(tenant, connect):
    declared = f"content-length: {100 * MEGABYTE + 1}"
    assert_refused(connect(head(tenant, declared)), 413, "BODY_TOO_LARGE")


def test_a_chunked_body_is_refused_when_it_passes_the_limit(tenant, google):
    reply = tenant.call(body=(b" " * MEGABYTE for _ in range(102)))
    assert (reply.status_code, reason_of(reply)) == (413, "BODY_TOO_LARGE")
    assert "x-dharma-run-id" not in reply.headers
    assert google.calls() == []


def test_a_wrong_key_is_refused_before_the_body_is_sent(tenant, connect):
    tenant.key = "wrong"
    assert_refused(connect(head(tenant, "content-length: 5000000")), 401, "API_KEY_INVALID")


def test_stalled_uploads_and_headers_are_refused_and_closed(tenant, connect, google):
    used_before = connect(whole(tenant))
    assert reply_on(used_before)[0] == 200
    used_before.sendall(head(tenant)[:-10])
    stalled = [
        (connect(whole(tenant)[:-5]), "UPLOAD_STALLED"),
        (connect(head(tenant, "transfer-encoding: chunked") + b"2\r\n{"), "UPLOAD_STALLED"),
        (connect(head(tenant)[:-10]), "HEADERS_STALLED"),
        (used_before, "HEADERS_STALLED"),
    ]
    for connection, reason in stalled:
        assert_refused(connection, 408, reason)
        assert connection.recv(1) == b""
    assert len(google.calls()) == 1


def test_a_model_that_thinks_in_silence_is_waited_for_and_nothing_is_added(tenant):
    events = [b"data: {}\r\n\r\n", b'data: {"candidates":[{"finishReason":"STOP"}]}\r\n\r\n']
    tenant.script(Verbatim(events, chunk_delay_seconds=1.2))
    assert tenant.call("streamGenerateContent?alt=sse").content == b"".join(events)


def test_endless_headers_are_refused(tenant, connect):
    connection = connect(head(tenant)[:-2] + b"x-long: " + b"a" * 129 * 1024)
    assert_refused(connection, 400, "INVALID_HTTP")


def test_what_is_not_a_request_is_refused_in_googles_shape(gateway, tenant, connect):
    tunnel = b"CONNECT 127.0.0.1:%d HTTP/1.1\r\n\r\n" % gateway.port
    for data in (b"Hello?\r\n\r\n", tunnel, head(tenant, "transfer-encoding: chunked") + b"x"):
        assert_refused(connect(data), 400, "INVALID_HTTP")


def test_a_client_that_leaves_during_its_upload_makes_no_run(gateway, tenant, connect, google):
    connection = connect(whole(tenant)[:-5])
    eventually(lambda: gateway.metric("dharma_open_calls") == 1)
    connection.close()
    eventually(lambda: gateway.metric("dharma_open_calls") == 0)
    assert google.calls() == []


def test_a_client_that_asks_before_it_sends_is_told_to_continue(tenant, connect):
    connection = connect(head(tenant, f"content-length: {len(BODY)}", "expect: 100-continue"))
    assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sendall(BODY)
    assert reply_on(connection)[0] == 200


@pytest.mark.parametrize("pause_seconds", [0, 0.05])
def test_an_offer_to_upgrade_as_javas_client_makes_is_ignored(tenant, connect, pause_seconds):
    offer = ("connection: Upgrade, HTTP2-Settings", "upgrade: h2c", "http2-settings: AAEAAEAA")
    data, connection = whole(tenant, *offer), connect()
    for _ in range(2):
        for piece in (data[: -len(BODY)], BODY) if pause_seconds else (data,):
            connection.sendall(piece)
            time.sleep(pause_seconds)
        assert reply_on(connection)[0] == 200


def test_pipelined_calls_are_each_answered(tenant, connect):
    connection = connect(whole(tenant) * 2 + whole(tenant, "connection: close"))
    with connection.makefile("rb") as replies:
        assert replies.read().count(b"HTTP/1.1 200 OK") == 3


@pytest.mark.parametrize("chunked", [False, True])
def test_many_large_bodies_queue_for_memory_and_are_all_served(gateway, tenant, google, chunked):
    google.configure(recording=False, delay_seconds=0.02)
    data, count = image_body(6), 24

    def call(_):
        return tenant.call(body=in_pieces(data) if chunked else data).status_code

    with peak_growth_megabytes(gateway) as peak, ThreadPoolExecutor(count) as threads:
        assert set(threads.map(call, range(count))) == {200}
    assert peak[0] < 6 * count / 2


def test_a_reader_that_stops_holds_little_is_dropped_and_is_charged(gateway, tenant, connect):
    event = b'data: {"candidates":[{"content":{"parts":[{"text":"%b"}]}}]}\r\n\r\n' % (b"a" * 2**17)
    last = b'data: {"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":2}}'
    tenant.script(Verbatim([event] * 384 + [last + b"\r\n\r\n"]))
    with peak_growth_megabytes(gateway) as peak:
        connect(whole(tenant, operation="streamGenerateContent?alt=sse"))
        (receipt,) = eventually(tenant.receipts)
    assert (receipt["status"], receipt["costMicrousd"]) == ("cancelled", 3)
    assert peak[0] < 48 / 2


def test_large_replies_wait_upstream_while_their_readers_are_slow(gateway, tenant, google, connect):
    google.configure(recording=False, answer_bytes=12 * MEGABYTE)
    with peak_growth_megabytes(gateway) as peak, ThreadPoolExecutor(16) as threads:
        connections = [connect(whole(tenant)) for _ in range(16)]
        eventually(lambda: google.tally().received == 16)
        time.sleep(0.5)
        assert set(threads.map(lambda each: reply_on(each)[0], connections)) == {200}
    assert peak[0] < 12 * 16 / 2


def test_memory_stays_flat_over_many_large_replies(gateway, tenant, google):
    google.configure(recording=False, answer_bytes=2 * MEGABYTE)
    with peak_growth_megabytes(gateway) as peak:
        for operation in ("generateContent", "streamGenerateContent?alt=sse") * 25:
            assert len(tenant.call(operation).content) > 2 * MEGABYTE
    assert peak[0] < 100 / 3
