"""Reading a resource from Google on the gateway's own account."""

from collections.abc import Callable
from urllib.parse import urljoin, urlsplit

from gateway.proxy.relay import MAX_REPLY_BYTES
from gateway.upstream.client import Upstream, UpstreamClient
from gateway.upstream.credential import Credential
from wire.redaction import redact

# Google answers 403 for a file or cache that is not there.
GONE_STATUSES = (403, 404)
_REDIRECTS = (301, 302, 303, 307, 308)


class Fetcher:
    """Its methods raise TransportError and TokenError."""

    def __init__(
        self, client: UpstreamClient, credential: Credential, version: str, timeout_seconds: float
    ) -> None:
        self._client = client
        self._credential = credential
        self._version = version
        self._timeout_seconds = timeout_seconds
        self._secret = ""

    async def open(self, resource: str, method: str = "GET") -> Upstream:
        """The caller reads the reply to its end, or closes it."""
        credential, headers = self._credential, dict[str, str]()
        self._secret = await credential.authorize(headers)
        url = credential.url(self._version, resource, in_project=True)
        reply = await self._send(url, headers, method)
        # A download moves to another path. The credential never follows to another host.
        location = urljoin(url, reply.header("location") or "")
        if reply.status in _REDIRECTS and urlsplit(location)[:2] == urlsplit(url)[:2]:
            await reply.close()
            reply = await self._send(location, headers, method)
        if reply.status == 401:
            credential.renew(self._secret)
        return reply

    async def read(
        self, resource: str, method: str = "GET", on_piece: Callable[[int], None] | None = None
    ) -> tuple[int, bytes]:
        """The status, and the body without our secrets. `on_piece` hears each size as it comes."""
        reply, body = await self.open(resource, method), bytearray()
        try:
            while not reply.ended:
                body += (piece := await reply.read())
                if on_piece is not None:
                    on_piece(len(piece))
                if len(body) > MAX_REPLY_BYTES:
                    return 502, b""
        finally:
            if not reply.ended:
                await reply.close()
        words = self._credential.private_words(self._secret, with_project=reply.status != 200)
        return reply.status, redact(bytes(body), words)

    async def _send(self, url: str, headers: dict[str, str], method: str) -> Upstream:
        seconds = self._timeout_seconds
        return await self._client.send(url, headers, None, seconds, streamed=True, method=method)


class Assembled:
    """A reply that the gateway has put together, read like one of Google's."""

    def __init__(self, body: bytes, status: int = 200) -> None:
        self.status = status
        self.ended = False
        self._body = body

    def header(self, name: str) -> str | None:
        return "application/json; charset=UTF-8" if name == "content-type" else None

    async def read(self, size: int = 0) -> bytes:
        body, self._body, self.ended = self._body, b"", True
        return body

    async def close(self) -> None:
        self.ended = True
