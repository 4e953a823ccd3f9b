"""A client's connection: uvicorn's, with bounds on clients that are slow or say too much."""

import asyncio
import re
from collections import Counter

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from gateway.process.monitor import CallMonitor
from gateway.process.overload import Overload
from gateway.proxy.allowance import UNCOUNTED_BYTES
from gateway.proxy.refusal import Reply, overloaded
from gateway.settings import Settings
from wire.errors import error_body

MAX_HEAD_BYTES = 128 * 1024
# After an early refusal we read and drop the rest of the upload for this many stall times, since
# closing on a client that is still sending can destroy the reply before it is read.
_LINGER_STALLS = 3
_NATIVE_CALL = re.compile(rb"/v1[^?]*:(?:streamG|g)enerateContent(?:$|\?)")
_WHOLE_REPLY = b"%b%b\r\ncontent-length: %d\r\n\r\n%b"
_LAST_REPLY = (
    b"%bcontent-type: application/json; charset=UTF-8\r\n"
    b"connection: close\r\ncontent-length: %d\r\n\r\n%b"
)


def connection_class(
    settings: Settings, watch: Overload, monitor: CallMonitor
) -> type[HttpToolsProtocol]:
    refusal = overloaded().reply
    head = b"\r\n".join(map(b": ".join, refusal.headers))

    class Connection(_Connection):
        overload = watch
        refusals = monitor.counts.refusals
        shed_reply = _WHOLE_REPLY % (STATUS_LINE[503], head, len(refusal.body), refusal.body)
        stall_seconds = settings.stall_seconds
        slow_reader_seconds = settings.slow_reader_seconds

    return Connection


def socket_class(settings: Settings) -> type[WebSocketsSansIOProtocol]:
    class Socket(_DropsSlowReader, WebSocketsSansIOProtocol):
        slow_reader_seconds = settings.slow_reader_seconds

    return Socket


class _DropsSlowReader(asyncio.Protocol):
    """A client that has stopped reading would never take a goodbye, so it gets none."""

    loop: asyncio.AbstractEventLoop
    transport: asyncio.Transport
    slow_reader_seconds: float
    _write_timer: asyncio.TimerHandle | None = None

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_timer = self.loop.call_later(self.slow_reader_seconds, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer is not None:
            self._write_timer.cancel()


class _Connection(_DropsSlowReader, HttpToolsProtocol):
    overload: Overload
    refusals: Counter[tuple[int, str]]
    shed_reply: bytes
    stall_seconds: float
    # It runs while bytes are due that no handler is waiting for, and so none is timing.
    _read_timer: asyncio.TimerHandle | None = None
    _idle_timer: asyncio.TimerHandle | None = None
    _head_bytes = 0

    @property
    def closed(self) -> bool:
        return self.transport.is_closing()

    def whole_body(self) -> bytes | None:
        cycle = self.cycle
        # With calls in the pipeline, the current cycle is the last one's, and not the asker's.
        if cycle.more_body or self.pipeline or len(cycle.body) > UNCOUNTED_BYTES:
            return None
        return bytes(cycle.body)

    def reply_at_once(self, reply: Reply) -> bool:
        """ASGI's two messages, its header checks and its idle timer cost a tenth of a whole call.

        These headers need none: each is a constant of ours, or has passed the upstream parser.
        """
        cycle = self.cycle
        ordinary = cycle.keep_alive and cycle.scope["method"] == "POST" and reply.status == 200
        paused = self.flow.read_paused or self.flow.write_paused
        if not ordinary or paused or self.pipeline or self.transport.is_closing():
            return False
        head = b"\r\n".join(map(b": ".join, cycle.default_headers + reply.headers))
        self.transport.write(_WHOLE_REPLY % (STATUS_LINE[200], head, len(reply.body), reply.body))
        cycle.response_started = cycle.response_complete = True
        return True

    def on_headers_complete(self) -> None:
        if not self.overload.admits():
            if self._shed_at_once():
                return
            self.scope["state"]["shed"] = True
        HttpToolsProtocol.on_headers_complete(self)

    def on_message_complete(self) -> None:
        """Unlike uvicorn's, it also notes the end of a body that has been answered already."""
        if not self.parser.should_upgrade():
            self.cycle.more_body = False
            self.cycle.message_event.set()

    def _shed_at_once(self) -> bool:
        """Refuse a plain call with no task and no log line. The ingress refuses any other.

        A refusal there costs a third of a whole call, so a flood of them would leave no time to
        serve. The last call's finished cycle stands in for this one's, and drops its body.
        """
        cycle, parser = self.cycle, self.parser
        if cycle is None or not cycle.response_complete or self.flow.write_paused:
            return False
        plain = parser.should_keep_alive() and not parser.should_upgrade()
        if not plain or self.expect_100_continue or parser.get_method() != b"POST":
            return False
        if not _NATIVE_CALL.match(self.url) or b"origin" in dict(self.headers):
            return False
        cycle.scope, cycle.more_body = self.scope, True
        self.transport.write(self.shed_reply)
        self.refusals[503, "OVERLOADED"] += 1
        return True

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"connection": self}
        # Clients and load balancers open connections ahead of need.
        self._read_timer = self.loop.call_later(self.slow_reader_seconds, transport.close)
        self._watch_idleness(None)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.app_state = {}
        self._stop_timers()

    def _stop_timers(self) -> None:
        for timer in (self._read_timer, self._write_timer, self._idle_timer):
            if timer is not None:
                timer.cancel()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        try:
            if not self._parse(data):
                return
        except httptools.HttpParserError:
            self._refuse(400, "INVALID_HTTP", "The request is not valid HTTP/1.1.")
            return
        cycle = self.cycle
        in_head = cycle is None or cycle.scope is not self.scope
        head_begins = in_head and not self._head_bytes
        self._head_bytes = self._head_bytes + len(data) if in_head else 0
        if self._head_bytes > MAX_HEAD_BYTES:
            self._refuse(400, "INVALID_HTTP", "The request's headers are too large.")
        answering = cycle is not None and not cycle.response_complete
        bytes_due = not answering and (in_head or cycle.more_body)
        if self._read_timer is not None and (head_begins or not bytes_due):
            self._read_timer.cancel()
            self._read_timer = None
        if self._read_timer is None and bytes_due:
            self._read_timer = self._time_reading(in_head)

    def _watch_idleness(self, last_idle: object) -> None:
        """Close once a whole keep-alive time has passed with no new call."""
        cycle = self.cycle
        idle = cycle if cycle is not None and cycle.response_complete else None
        if idle is not None and idle is last_idle:
            self.transport.close()
        else:
            seconds = self.timeout_keep_alive
            self._idle_timer = self.loop.call_later(seconds, self._watch_idleness, idle)

    def _parse(self, data: bytes) -> bool:
        """False if the connection has become a WebSocket, and is no longer ours."""
        while data:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as offer:
                idle = self.cycle is None or self.cycle.response_complete
                if idle and self._get_upgrade() == b"websocket":
                    self._stop_timers()
                    self.handle_websocket_upgrade()
                    return False
                data = self._head_without_upgrade() + data[offer.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
        return True

    def _should_upgrade(self) -> bool:
        """Keeps uvicorn from starting a call whose body the parser is about to skip."""
        return True

    def _head_without_upgrade(self) -> bytes:
        """Java's HTTP client offers h2c on each request. It is parsed again as a plain one."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT" or b"upgrade" not in dict(self.headers):
            raise httptools.HttpParserError
        kept = b"".join(b"%b: %b\r\n" % each for each in self.headers if each[0] != b"upgrade")
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, kept)

    def _time_reading(self, in_head: bool) -> asyncio.TimerHandle:
        if not in_head:
            return self.loop.call_later(self.stall_seconds * _LINGER_STALLS, self.transport.close)
        refusal = (408, "HEADERS_STALLED", "The request's headers did not all arrive in time.")
        return self.loop.call_later(self.stall_seconds, self._refuse, *refusal)

    def _refuse(self, status: int, reason: str, message: str) -> None:
        """Close, and say why unless that would break into the reply to an earlier call."""
        cycle = self.cycle
        if not self.closed and (cycle is None or cycle.response_complete or cycle.more_body):
            body = error_body(status, message, reason=reason)
            self.transport.write(_LAST_REPLY % (STATUS_LINE[status], len(body), body))
        self.transport.close()
