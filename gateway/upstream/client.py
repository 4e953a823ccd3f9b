"""The forwarding client. No other module knows which HTTP library it is.

It is reqwest, through pyreqwest, because httpx costs ten times the CPU of all else that we do for
a request. It speaks HTTP/1.1: over HTTP/2 every call to a host would share one connection, where
the server's limit on streams would queue long calls behind each other.
"""

from datetime import timedelta
from pathlib import Path

from pyreqwest.client import ClientBuilder
from pyreqwest.exceptions import ConnectError, ConnectTimeoutError, PyreqwestError
from pyreqwest.request import StreamRequest
from pyreqwest.response import Response

from ledger.errors import SetupError

CONNECT_SECONDS = 10
# Shorter than servers keep an idle connection, so that we seldom write to one as it closes.
IDLE_CONNECTION_SECONDS = 50
# A reply this small arrives with its headers, in one trip through the event loop.
_FIRST_READ_BYTES = 64 * 1024


class TransportError(Exception):
    """No whole reply came. It carries none of the library's text, which can quote a URL."""

    def __init__(self, cause: Exception) -> None:
        self.sent = not isinstance(cause, ConnectError | ConnectTimeoutError)
        self.timed_out = self.sent and isinstance(cause, TimeoutError)
        self.reason = (
            "TIMEOUT" if self.timed_out else "CONNECTION_LOST" if self.sent else "NOT_SENT"
        )
        super().__init__(self.reason)


class UpstreamReply:
    __slots__ = ("_exchange", "_reader", "header", "status")

    def __init__(self, exchange: StreamRequest, response: Response) -> None:
        self._exchange = exchange
        self._reader = response.body_reader
        self.status = response.status
        self.header = response.get_header

    async def read(self) -> bytes | None:
        """The next piece of the body as it arrives, or None at its end."""
        try:
            chunk = await self._reader.read_chunk()
        except PyreqwestError as error:
            raise TransportError(error) from None
        return None if chunk is None else chunk.to_bytes()

    async def close(self) -> None:
        await self._exchange.__aexit__(None, None, None)


class UpstreamClient:
    """Follows no redirect and repeats no request. It honours HTTPS_PROXY and NO_PROXY."""

    def __init__(self, user_agent: str, ca_file: Path | None) -> None:
        builder = (
            ClientBuilder()
            .user_agent(user_agent)
            .follow_redirects(False)
            .brotli(False)
            .zstd(False)
            .deflate(False)
            .http1_lower_case_headers()
            .connect_timeout(timedelta(seconds=CONNECT_SECONDS))
            .pool_idle_timeout(timedelta(seconds=IDLE_CONNECTION_SECONDS))
            .tcp_keepalive(timedelta(seconds=30))
        )
        try:
            if ca_file is not None:
                builder = builder.add_root_certificate_pem(ca_file.read_bytes())
            self._client = builder.build()
        except (OSError, ValueError) as error:
            raise SetupError(f"Cannot load the trusted certificates: {error}") from None

    async def send(
        self,
        url: str,
        headers: dict[str, str],
        body: bytes | None,
        timeout_seconds: float,
        *,
        streamed: bool,
    ) -> UpstreamReply:
        """POST `body`, or GET with none. The timeout runs to the end of the reply."""
        client = self._client
        request = client.get(url) if body is None else client.post(url).body_bytes(body)
        exchange = (
            request.headers(headers)
            .timeout(timedelta(0, timeout_seconds))
            .streamed_read_buffer_limit(0 if streamed else _FIRST_READ_BYTES)
            .build_streamed()
        )
        try:
            return UpstreamReply(exchange, await exchange.__aenter__())
        except PyreqwestError as error:
            raise TransportError(error) from None

    async def close(self) -> None:
        await self._client.close()
