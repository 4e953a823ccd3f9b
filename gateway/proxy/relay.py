"""The relay phase: Google's bytes go to the client as they are, and metering reads a copy.

A reply is read to its end even when the client has gone, since Google charges for it all the same.
"""

import contextlib

from gateway.proxy.allowance import UNCOUNTED_BYTES, Share, room_to_go_on
from gateway.proxy.call import Call, Gateway
from gateway.proxy.idempotency import MAX_KEPT_REPLY_BYTES
from gateway.proxy.refusal import Headers, RefusalError, Reply
from gateway.proxy.run_headers import run_headers
from gateway.proxy.stored_interactions import record_interaction
from gateway.upstream.client import TransportError, Upstream
from learning.evidence.exchange import MAX_EXCHANGE_BYTES
from ledger.runs.run import Run
from wire.redaction import StreamRedactor, project_numbers, redact
from wire.reply import read_reply

MAX_REPLY_BYTES = 256 * 1024 * 1024
MAX_ERROR_BYTES = 1024 * 1024

_ANSWER_HEADERS = ("content-type", "x-gemini-service-tier")
_STREAM_HEADERS = (*_ANSWER_HEADERS, "content-disposition")
_ERROR_HEADERS = ("content-type", "retry-after", "x-goog-upload-status")
UNBUFFERED = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


async def relay(gateway: Gateway, call: Call) -> None:
    """Send all but the reply's last bytes, which wait in `call.reply` until the run is recorded."""
    upstream, run = call.upstream, call.run
    if upstream is None or run is None:
        return
    if call.request.handler is not None:
        await call.request.handler.relay(gateway, call, upstream)
        return
    if call.request.framing != "unary":
        await _relay_stream(gateway, call, run, upstream)
        return
    body = await read_whole(gateway, call, upstream)
    call.answer, call.answer_bytes = body, len(body)
    # A free call may show what another call cost, or that it is unfinished. Neither is its own.
    call.reading = call.dialect.read_reply(body) if call.request.demand else read_reply(body)
    if call.request.stored and call.reading.response_id:
        await record_interaction(gateway, call, call.reading.response_id)
    call.reply = Reply(200, relayed_headers(call, upstream, _ANSWER_HEADERS), body)


async def read_whole(gateway: Gateway, call: Call, upstream: Upstream) -> bytes:
    """A unary reply's body, without our secrets."""
    try:
        body = await upstream.read(UNCOUNTED_BYTES)
        if not upstream.ended:
            body = await _read_rest(gateway, call, upstream, body)
    except TransportError as error:
        assert call.run is not None
        call.run.attempts[-1].reason = error.reason
        raise transport_refusal(error) from None
    return redact(body, call.private_words)


async def read_error_reply(call: Call, upstream: Upstream) -> Reply:
    """Its status has said what it cost, so a body that is cut short changes nothing."""
    body = b""
    with contextlib.suppress(TransportError):
        while not upstream.ended and len(body) < MAX_ERROR_BYTES:
            body += await upstream.read()
    call.upstream = None
    await upstream.close()
    headers = relayed_headers(call, upstream, _ERROR_HEADERS)
    private_words = call.private_words + (project_numbers(body) if call.shared else [])
    return Reply(upstream.status, headers, redact(body, private_words))


def transport_refusal(error: TransportError) -> RefusalError:
    if error.timed_out:
        return RefusalError(504, error.reason, "Google did not finish answering in time.")
    lost = "The connection to Google was lost." if error.sent else "Google could not be reached."
    return RefusalError(502, error.reason, lost, status="UNAVAILABLE")


async def _read_rest(gateway: Gateway, call: Call, upstream: Upstream, start: bytes) -> bytes:
    memory = call.reply_memory = gateway.reply_memory.share(call.caller.tenant.id)
    chunks, size, patient = [start], len(start), True
    while not upstream.ended:
        chunks.append(await upstream.read())
        size += len(chunks[-1])
        if size > MAX_REPLY_BYTES:
            raise RefusalError(502, "REPLY_TOO_LARGE", "Google's reply is too large to relay.")
        if size > memory.size:
            # It has been paid for, so once it has waited in vain it is read regardless.
            patient = patient and await memory.grow(room_to_go_on(size), call.seconds_left / 2)
            memory.set(max(size, memory.size))
    memory.set(size)
    return b"".join(chunks)


async def _relay_stream(gateway: Gateway, call: Call, run: Run, upstream: Upstream) -> None:
    downstream = call.downstream
    reader = call.dialect.stream_reader(call.request)
    redactor = StreamRedactor(call.private_words)
    call.reply_memory = gateway.reply_memory.share(call.caller.tenant.id)
    copy = _Copy(call, run, call.reply_memory)
    headers = relayed_headers(call, upstream, _STREAM_HEADERS) + UNBUFFERED
    headers += run_headers(run, streaming=True)
    await downstream.start(200, headers)
    code, unrecorded = 503, call.request.stored is not None
    try:
        while (chunk := await upstream.read()) or not upstream.ended:
            chunk = reader.feed(redactor.feed(chunk))
            if unrecorded and (interaction_id := reader.finish().response_id):
                await record_interaction(gateway, call, interaction_id)
                unrecorded = False
            copy.add(chunk)
            call.answer_bytes += len(chunk)
            await downstream.write(chunk)
    except TransportError as error:
        run.attempts[-1].reason = error.reason
        code = 504 if error.timed_out else 503
    tail = reader.feed(redactor.flush()) + reader.flush()
    call.reading = reader.finish()
    # Google's SDKs take a stream that just stops for a success.
    if not call.reading.complete and call.reading.error is None:
        tail += reader.closing_error(code, "Google's stream ended before the answer was complete.")
    copy.add(tail)
    call.answer = copy.whole()
    call.reply = Reply(200, headers, tail)


class _Copy:
    """A stream's bytes, kept while somebody wants them and there is room."""

    __slots__ = ("_chunks", "_limit_bytes", "_memory", "_size")

    def __init__(self, call: Call, run: Run, memory: Share) -> None:
        self._memory = memory
        self._limit_bytes = MAX_KEPT_REPLY_BYTES if call.claimed_run_id else MAX_EXCHANGE_BYTES
        wanted = call.claimed_run_id or run.evidence_status == "enrolled"
        self._chunks: list[bytes] | None = [] if wanted else None
        self._size = 0

    def add(self, chunk: bytes) -> None:
        if self._chunks is None:
            return
        self._chunks.append(chunk)
        self._size += len(chunk)
        if self._size > self._limit_bytes or not self._memory.try_grow(self._size):
            self._chunks = None
            self._memory.set(0)

    def whole(self) -> bytes | None:
        return None if self._chunks is None else b"".join(self._chunks)


def relayed_headers(call: Call, upstream: Upstream, names: tuple[str, ...]) -> Headers:
    headers = []
    for name in names:
        if (value := upstream.header(name)) is not None:
            headers.append((name.encode(), redact(value.encode(), call.private_words)))
    return headers
