"""A client's connection: uvicorn's, with bounds on clients that are slow or say too much."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gateway.proxy.refusal import Reply
from gateway.settings import Settings

MAX_HEAD_BYTES = 128 * 1024
# After an early refusal we read and drop the rest of the upload for this many stall times, since
# closing on a client that is still sending can destroy the reply before it is read.
_LINGER_STALLS = 3
_WHOLE_REPLY = b"HTTP/1.1 200 OK\r\n%b\r\ncontent-length: %d\r\n\r\n%b"


def connection_class(settings: Settings) -> type[HttpToolsProtocol]:
    class Connection(_Connection):
        stall_seconds = settings.stall_seconds
        slow_reader_seconds = settings.slow_reader_seconds

    return Connection


class _Connection(HttpToolsProtocol):
    stall_seconds: float
    slow_reader_seconds: float
    # It runs while bytes are due that no handler is waiting for, and so none is timing.
    _read_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None
    _head_bytes = 0

    @property
    def closed(self) -> bool:
        return self.transport.is_closing()

    @property
    def body_arrived(self) -> bool:
        return not self.cycle.more_body

    def reply_at_once(self, reply: Reply) -> bool:
        """ASGI's two messages, with a check of each header, cost a tenth of a whole call.

        These headers need none: each is a constant of ours, or has passed the upstream parser.
        """
        cycle = self.cycle
        ordinary = cycle.keep_alive and cycle.scope["method"] == "POST" and reply.status == 200
        if not ordinary or self.pipeline or self.flow.write_paused or self.transport.is_closing():
            return False
        head = b"\r\n".join(map(b": ".join, cycle.default_headers + reply.headers))
        self.transport.write(_WHOLE_REPLY % (head, len(reply.body), reply.body))
        cycle.response_started = cycle.response_complete = True
        cycle.on_response()
        return True

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {"connection": self}
        # Clients and load balancers open connections ahead of need.
        self._read_timer = self.loop.call_later(self.slow_reader_seconds, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.app_state = {}
        for timer in (self._read_timer, self._write_timer):
            if timer is not None:
                timer.cancel()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        cycle = self.cycle
        in_head = cycle is None or cycle.scope is not self.scope
        if in_head:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self.send_400_response("The request's headers are too large.")
        else:
            self._head_bytes = 0
        if cycle is not None and not cycle.response_complete:
            if self._read_timer is not None:
                self._read_timer.cancel()
                self._read_timer = None
        elif self._read_timer is None:
            seconds = self.stall_seconds * (1 if in_head else _LINGER_STALLS)
            self._read_timer = self.loop.call_later(seconds, self.transport.close)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_timer = self.loop.call_later(self.slow_reader_seconds, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer is not None:
            self._write_timer.cancel()
            self._write_timer = None
