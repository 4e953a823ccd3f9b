"""The forwarding client on networks less plain than the simulator's: TLS, a proxy, failures."""

import asyncio
import contextlib
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gateway.upstream.client import TransportError, UpstreamClient
from tests.gateway.harness import reason_of

HOST = "127.0.0.1"
PEM = serialization.Encoding.PEM


def certificate(name, key, signer, extension):
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder(
            x509.Name.from_rfc4514_string("CN=authority"),
            x509.Name.from_rfc4514_string(f"CN={name}"),
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(hours=1),
            now + timedelta(hours=1),
        )
        .add_extension(extension, critical=True)
        .add_extension(x509.KeyUsage(True, *[False] * 4, key is signer, *[False] * 3), True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False
        )
        .sign(signer, hashes.SHA256())
        .public_bytes(PEM)
    )


@pytest.fixture
def ca_file(tmp_path):
    """A private authority. Beside it is server.pem, which it has issued for loopback."""
    authority, server = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    names = x509.SubjectAlternativeName([x509.IPAddress(ip_address(HOST))])
    key = server.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "server.pem").write_bytes(key + certificate("server", server, authority, names))
    own = certificate("authority", authority, authority, x509.BasicConstraints(True, None))
    # As Windows saves it.
    (tmp_path / "ca.pem").write_text(own.decode(), encoding="utf-8-sig", newline="\r\n")
    return tmp_path / "ca.pem"


@contextlib.asynccontextmanager
async def listening(handle, tls=None):
    handlers = []

    async def guarded(reader, writer):
        handlers.append(asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            await handle(reader, writer)
        writer.transport.abort()

    server = await asyncio.start_server(guarded, HOST, 0, ssl=tls)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for handler in handlers:
            handler.cancel()
        await asyncio.gather(*handlers)


async def tunnel(reader, writer, port):
    async def copy(source, sink):
        with contextlib.closing(sink):
            while data := await source.read(65536):
                sink.write(data)

    far_reader, far_writer = await asyncio.open_connection(HOST, port)
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


@pytest.fixture
async def tls_port(google, ca_file):
    """The simulator, behind TLS."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(ca_file.with_name("server.pem"))
    port = urlsplit(google.base_url).port
    async with listening(lambda reader, writer: tunnel(reader, writer, port), tls) as tls_port:
        yield tls_port


@pytest.mark.parametrize("proxied", [False, True])
async def test_calls_and_token_exchanges_trust_a_private_authority_and_use_https_proxy(
    start_gateway, tls_port, ca_file, proxied
):
    asked = []

    async def proxy(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).decode().split()[:2])
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await tunnel(reader, writer, tls_port)

    def call(proxy_port):
        gateway = start_gateway(
            DHARMA_GEMINI_URL=f"https://{HOST}:{tls_port}",
            DHARMA_TOKEN_URL=f"https://{HOST}:{tls_port}/token",
            DHARMA_CA_FILE=str(ca_file),
            HTTPS_PROXY=f"http://{HOST}:{proxy_port}" if proxied else "",
        )
        return gateway.new_tenant("vertex_service_account").call("streamGenerateContent?alt=sse")

    async with listening(proxy) as proxy_port:
        reply = await asyncio.to_thread(call, proxy_port)
    assert reply.status_code == 200, reason_of(reply)
    assert "finishReason" in reply.text
    assert asked == [["CONNECT", f"{HOST}:{tls_port}"]] * (2 if proxied else 0)


async def failure_of(url):
    client = UpstreamClient("test", None)
    try:
        with pytest.raises(TransportError) as raised:
            await client.send(url, {}, b"{}", 0.3, streamed=False)
    finally:
        await client.close()
    return raised.value.reason


async def test_nothing_is_sent_to_a_server_that_is_not_trusted(tls_port, google):
    assert await failure_of(f"https://{HOST}:{tls_port}/v1beta/models") == "NOT_SENT"
    assert google.calls() == []


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (b"", "CONNECTION_LOST"),
        (b"nonsense\r\n\r\n", "CONNECTION_LOST"),
        (b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf", "CONNECTION_LOST"),
        (b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\n\r\nno gzip stream", "CONNECTION_LOST"),
        (None, "TIMEOUT"),
    ],
)
async def test_a_failure_after_the_request_was_written_is_never_called_unsent(reply, reason):
    async def answer(reader, writer):
        await reader.readuntil(b"{}")
        writer.write(await reader.read() if reply is None else reply)

    async with listening(answer) as port:
        assert await failure_of(f"http://{HOST}:{port}") == reason
