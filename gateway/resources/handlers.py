"""The handlers that serve every kind of resource: forward, delete and download."""

import re

from sqlalchemy import Connection

from gateway.proxy.call import Call, Gateway
from gateway.proxy.ownership import needed, recorded
from gateway.proxy.refusal import RefusalError, Reply
from gateway.proxy.relay import UNBUFFERED, read_whole, relayed_headers, transport_refusal
from gateway.proxy.run_headers import run_headers
from gateway.resources.fetching import Assembled, Fetcher
from gateway.upstream.client import TransportError, Upstream
from learning.evidence.images import end_image
from ledger.clock import now_ms
from ledger.prices.price import Price
from ledger.resources.followups import move_cache_end, put_off_deletion
from ledger.resources.holdings import forget_holding
from wire.redaction import StreamRedactor
from wire.references import kind_of
from wire.reply import Reading
from wire.usage import Demand, Usage

# Google has done nothing when it says one of these.
_TURNED_AWAY = (401, 429, 503)
_DOWNLOAD_SECONDS = 3600
_HOST = re.compile(rb"[A-Za-z0-9._:\[\]-]{1,260}")
_DOWNLOAD_URI = re.compile(
    rb'(?<!\\)("downloadUri"\s*:\s*")https?://[^/"]+(?=/(?:download/)?v1\w*/files/[\w-]+:download)'
)


class Forward:
    """Sends the call as it came and relays the reply. A subclass changes the steps that differ."""

    # Whether doing it twice does no more than doing it once.
    repeatable = True

    async def admit(self, gateway: Gateway, call: Call) -> None:
        pass

    def worst_case_microusd(
        self, price: Price, demand: Demand, *, regional: bool, markup_basis_points: int
    ) -> int | None:
        return None

    def body_for(self, call: Call) -> bytes | None:
        if call.request.body is not None:
            return call.request.body.data
        # Google wants a length on every POST.
        return b"{}" if call.downstream.method == "POST" else None

    async def dispatch(self, gateway: Gateway, call: Call, seconds: float) -> Upstream:
        outbound = call.outbound
        return await gateway.client.send(
            call.credential.url(outbound.version, outbound.resource, in_project=True),
            call.upstream_headers,
            self.body_for(call),
            seconds,
            streamed=False,
            method=call.downstream.method,
        )

    def may_repeat(self, status: int) -> bool:
        return self.repeatable or status in _TURNED_AWAY

    async def relay(self, gateway: Gateway, call: Call, upstream: Upstream) -> None:
        body = await read_whole(gateway, call, upstream)
        usage = await self.conclude(gateway, call, body)
        if b'"downloadUri"' in body:
            ours = public_url(gateway, call).encode()
            body = _DOWNLOAD_URI.sub(lambda found: found[1] + ours, body)
        call.reply = Reply(200, relayed_headers(call, upstream, ("content-type",)), body)
        call.reading = Reading(usage, complete=True)

    async def conclude(self, gateway: Gateway, call: Call, body: bytes) -> Usage | None:
        """Record what Google's 200 says has happened, and return what it used."""
        return None


class Delete(Forward):
    async def dispatch(self, gateway: Gateway, call: Call, seconds: float) -> Upstream:
        """If a charge is yet to be read from the resource, its follow-up deletes it afterwards."""
        arguments = call.caller.tenant.id, call.request.route.name, now_ms()
        if not call.uses_own_key and await needed(
            gateway.database.write(put_off_deletion, *arguments)
        ):
            return Assembled(b"{}\n")
        return await super().dispatch(gateway, call, seconds)

    async def conclude(self, gateway: Gateway, call: Call, body: bytes) -> None:
        held = call.caller.tenant.id, call.credential.id, call.request.route.name
        await recorded(gateway.database.write(_record_deletion, *held))


def _record_deletion(tx: Connection, organization_id: str, credential_id: str, name: str) -> None:
    if kind_of(name) == "cachedContents":
        move_cache_end(tx, organization_id, credential_id, name, now_ms())
    elif kind_of(name) == "files":
        end_image(tx, organization_id, name, now_ms())
    forget_holding(tx, organization_id, credential_id, name)


class Download(Forward):
    async def dispatch(self, gateway: Gateway, call: Call, seconds: float) -> Upstream:
        if "x-server-timeout" not in call.upstream_headers:
            seconds = _DOWNLOAD_SECONDS
        fetcher = Fetcher(gateway.client, call.credential, call.outbound.version, seconds)
        return await fetcher.open(call.outbound.resource)

    async def relay(self, gateway: Gateway, call: Call, upstream: Upstream) -> None:
        assert call.run is not None
        downstream, redactor = call.downstream, StreamRedactor(call.private_words)
        headers = relayed_headers(call, upstream, ("content-type", "content-disposition"))
        # The file is a tenant's, and the origin is also the console's.
        headers += [(b"content-security-policy", b"sandbox"), *UNBUFFERED]
        await downstream.start(200, headers + run_headers(call.run, streaming=True))
        try:
            while not upstream.ended and not downstream.connection.closed:
                await downstream.write(redactor.feed(await upstream.read()))
        except TransportError as error:
            call.run.attempts[-1].reason = error.reason
            raise transport_refusal(error) from None
        call.reply = Reply(200, headers, redactor.flush())
        call.reading = Reading(complete=True)


def public_url(gateway: Gateway, call: Call) -> str:
    """Where this client reaches the gateway."""
    if gateway.settings.public_url:
        return gateway.settings.public_url.rstrip("/")
    headers = call.downstream.headers
    if not _HOST.fullmatch(host := headers.get(b"host", b"")):
        raise RefusalError(400, "INVALID_HEADER", "The Host header must name the gateway.")
    secure = headers.get(b"x-forwarded-proto", b"").lower().startswith(b"https")
    return f"{'https' if secure else 'http'}://{host.decode()}"


def unreadable_reply(what: str) -> RefusalError:
    message = f"Google's reply does not describe {what}, so the gateway cannot record it."
    return RefusalError(502, "UNREADABLE_REPLY", message)
