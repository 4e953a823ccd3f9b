"""Reading a request from, and writing a reply to, an ASGI connection."""

import asyncio
import socket
import struct
import zlib
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from gateway.simulator.exchange import Reply, Request

Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]

_GZIP_CONTAINER = 31
_LINGER_NOT_AT_ALL = struct.pack("ii", 1, 0)


class Channel(msgspec.Struct):
    scope: Scope
    receive: Receive
    send: Send


async def read_request(channel: Channel, max_body_bytes: int) -> Request | None:
    """Return None if the client left before it had sent the whole request."""
    scope = channel.scope
    pieces: list[bytes] = []
    size = 0
    while True:
        message = await channel.receive()
        if message["type"] == "http.disconnect":
            return None
        size += len(message["body"])
        if size <= max_body_bytes:
            pieces.append(message["body"])
        if not message["more_body"]:
            break
    headers: dict[bytes, bytes] = {}
    for name, value in scope["headers"]:
        headers[name] = headers[name] + b", " + value if name in headers else value
    oversize = size > max_body_bytes
    body = b"" if oversize else b"".join(pieces)
    query = scope["query_string"].decode("latin-1")
    return Request(scope["method"], scope["path"], query, headers, body, oversize, scope["server"])


async def write_reply(channel: Channel, reply: Reply, chunk_delay_seconds: float = 0) -> None:
    """Send the reply at its own pace, whether or not the client is still there."""
    if reply.status is not None:
        await _write(channel.send, reply, chunk_delay_seconds)
    if reply.ending != "whole":
        await _break_connection(channel, reply)


async def _write(send: Send, reply: Reply, chunk_delay_seconds: float) -> None:
    headers = [(name.encode(), value.encode()) for name, value in reply.headers.items()]
    chunks = reply.chunks or [b""]
    whole = reply.ending == "whole"
    if whole and not reply.streamed and "content-length" not in reply.headers:
        headers.append((b"content-length", b"%d" % sum(map(len, chunks))))
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    for chunk in chunks[:-1]:
        await send({"type": "http.response.body", "body": chunk, "more_body": True})
        # Even a zero delay yields to the loop, which flushes the chunk.
        await asyncio.sleep(chunk_delay_seconds)
    await send({"type": "http.response.body", "body": chunks[-1], "more_body": not whole})


async def _break_connection(channel: Channel, reply: Reply) -> None:
    """End a reply that is not whole. A hang lasts until the client gives up."""
    transport: asyncio.Transport = channel.scope["state"]["transport"]
    if reply.ending == "cut":
        transport.close()
    elif reply.ending == "reset" and not transport.is_closing():
        sock = transport.get_extra_info("socket")
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _LINGER_NOT_AT_ALL)
        transport.abort()
    while (await channel.receive())["type"] != "http.disconnect":
        pass


def compress(reply: Reply) -> None:
    """Gzip the reply so that each chunk can be inflated as it arrives."""
    deflater = zlib.compressobj(wbits=_GZIP_CONTAINER)
    chunks = [deflater.compress(c) + deflater.flush(zlib.Z_SYNC_FLUSH) for c in reply.chunks]
    if reply.ending == "whole":
        chunks[-1] += deflater.flush()
    reply.chunks = chunks
    reply.headers["content-encoding"] = "gzip"
