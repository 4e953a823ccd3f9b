"""A request and a reply as plain data, and the framing of Google's replies."""

from typing import Literal
from urllib.parse import parse_qsl

import msgspec

from gateway.simulator.messages import Tokens

JSON = "application/json; charset=UTF-8"
HTML = "text/html; charset=UTF-8"


class Request(msgspec.Struct):
    method: str
    path: str
    query: str
    headers: dict[bytes, bytes]
    body: bytes  # Empty when oversize.
    oversize: bool
    server: tuple[str, int]

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    def parameter(self, name: str) -> str:
        return dict(parse_qsl(self.query)).get(name, "") if self.query else ""

    @property
    def wants_sse(self) -> bool:
        return self.parameter("alt") == "sse"

    @property
    def api_key(self) -> str:
        if "/openai/" in self.path:
            return self.bearer_token
        return self.header(b"x-goog-api-key") or self.parameter("key")

    @property
    def bearer_token(self) -> str:
        scheme, _, token = self.header(b"authorization").partition(" ")
        return token if scheme.lower() == "bearer" else ""


class Reply(msgspec.Struct):
    status: int | None  # None when the connection gets no reply at all.
    headers: dict[str, str] = {}
    chunks: list[bytes] = []
    streamed: bool = False
    ending: Literal["whole", "cut", "reset", "hang"] = "whole"
    model: str = ""
    tokens: Tokens | None = None  # What Google would charge for.


def pretty(document: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document), indent=2)


def json_reply(document: object, status: int = 200) -> Reply:
    return Reply(status, {"content-type": JSON}, [pretty(document) + b"\n"])


def html_reply(status: int, title: str) -> Reply:
    page = f"<!DOCTYPE html>\n<html lang=en>\n<title>Error {status} ({title})</title>\n</html>\n"
    return Reply(status, {"content-type": HTML}, [page.encode()])


def stream_reply(events: list[object], *, sse: bool) -> Reply:
    """One chunk for each event; an array has one more, for its closing bracket."""
    if sse:
        headers = {"content-type": "text/event-stream", "content-disposition": "attachment"}
        chunks = [b"data: %b\r\n\r\n" % msgspec.json.encode(event) for event in events]
        return Reply(200, headers, chunks, streamed=True)
    chunks = [(b"\n,\r\n" if i else b"[") + pretty(event) for i, event in enumerate(events)]
    return Reply(200, {"content-type": JSON}, [*chunks, b"\n]" if chunks else b"[]"], streamed=True)
