"""The Live WebSocket: messages pass both ways as they are, each side at the other's pace."""

import asyncio
import contextlib
import logging

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed
from websockets.frames import EXTERNAL_CLOSE_CODES, CloseCode

from gateway.proxy.admission import authenticate
from gateway.proxy.allowance import UNCOUNTED_BYTES, Share
from gateway.proxy.call import Call, Gateway
from gateway.proxy.cors import require_listed_origin
from gateway.proxy.dispatch import no_turn, take_turn
from gateway.proxy.downstream import Downstream, Receive, Scope, Send
from gateway.proxy.ingress import Monitor
from gateway.proxy.live_client import ClientSocket, Closing
from gateway.proxy.live_dialect import SOCKET_METHOD, LiveDialect, ephemeral_token_refusal
from gateway.proxy.live_meter import LiveMeter
from gateway.proxy.refusal import ClientGoneError, RefusalError, overloaded, unavailable
from gateway.proxy.turns import Turns
from gateway.upstream.sockets import HandshakeError, open_socket
from wire.live import MAX_REASON_BYTES, ClientMessage, read_client_message, with_model
from wire.redaction import StreamRedactor, project_numbers, redact
from wire.request import BodyError

logger = logging.getLogger(__name__)

MAX_CLIENT_MESSAGE_BYTES = 4 * 1024 * 1024
# Google charges for an answer that nobody hears, so we stay this long for its counts.
LAST_ANSWER_SECONDS = 60
WATCH_SECONDS = 0.5
# A message that waits for room is in memory already, so it may not wait long.
ROOM_WAIT_SECONDS = 1


class Live:
    def __init__(self, gateway: Gateway, monitor: Monitor) -> None:
        self._gateway = gateway
        self._monitor = monitor

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        downstream = Downstream({**scope, "method": SOCKET_METHOD}, receive, send)
        client = ClientSocket(receive, send)
        session = _Session(self._gateway, self._monitor, downstream, client)
        self._gateway.open_calls.size += 1
        try:
            # A browser cannot read why a handshake failed, so every refusal is a close frame.
            await client.accept()
            await session.run()
        finally:
            self._gateway.open_calls.size -= 1


class _Session:
    def __init__(
        self, gateway: Gateway, monitor: Monitor, downstream: Downstream, client: ClientSocket
    ) -> None:
        self._gateway = gateway
        self._monitor = monitor
        self._downstream = downstream
        self._client = client
        self._meter = LiveMeter(gateway, monitor, downstream)
        self._setup = b""
        self._private_words: list[bytes] = []
        self._project_words: list[bytes] = []
        self._begun = self._ending = self._shared = False
        self._memory: Share | None = None

    async def run(self) -> None:
        try:
            await self._check_handshake()
            async with await self._connect() as google:
                await self._relay(google)
        except Exception as error:  # noqa: BLE001 (The edge of a request.)
            await self._client.close(self._closing_for(error))
        finally:
            if self._memory is not None:
                self._memory.set(0)
            self._meter.end()

    async def _check_handshake(self) -> None:
        gateway, path = self._gateway, self._downstream.path
        if gateway.open_calls.size > gateway.settings.max_open_calls:
            raise overloaded()
        if path.endswith("Constrained"):
            raise ephemeral_token_refusal()
        if LiveDialect.route(SOCKET_METHOD, path) is None:
            message = "The only WebSocket that the gateway serves is BidiGenerateContent."
            raise RefusalError(404, "ROUTE_NOT_SERVED", message)
        call = Call(self._downstream)
        await authenticate(gateway, call)
        require_listed_origin(call)
        self._memory = gateway.request_memory.share(call.caller.tenant.id)

    async def _read(self, data: bytes) -> ClientMessage:
        """Parse a message. It counts against the tenant's memory, as the setup does throughout."""
        assert self._memory is not None
        if not await self._memory.grow(len(self._setup) + len(data), ROOM_WAIT_SECONDS):
            raise unavailable("OVERLOADED", "Too many large messages are under way.")
        if len(data) <= UNCOUNTED_BYTES:
            return read_client_message(data)
        return await asyncio.to_thread(read_client_message, data)

    async def _connect(self) -> ClientConnection:
        gateway, meter = self._gateway, self._meter
        try:
            async with asyncio.timeout(gateway.settings.stall_seconds):
                first, _ = await self._client.receive()
        except TimeoutError:
            raise RefusalError(408, "SETUP_MISSING", "No `setup` came in time.") from None
        if not (await self._read(first)).model:
            raise RefusalError(400, "SETUP_MISSING", "The first message must be `setup`.")
        self._setup = first
        call = await meter.reserve(self._setup)
        turns = Turns(gateway.limits.cooldowns, call)
        if (secret := await take_turn(call, turns)) is None:
            raise no_turn(call, turns)
        credential, outbound = call.credential, call.outbound
        self._private_words = credential.private_words(secret, with_project=False)
        managed, self._shared = call.funding == "managed", call.shared
        self._project_words = credential.private_words(secret, with_project=managed)
        meter.open_run(call)
        url = credential.url("ws", outbound.resource, in_project=False)
        try:
            google = await open_socket(url, call.upstream_headers, gateway.settings.ca_file)
        except HandshakeError as error:
            meter.settle("refused" if error.status else "not_sent", "HANDSHAKE_FAILED")
            if error.status == 401:
                credential.renew(secret)
            cause = f"answered {error.status}" if error.status else "could not be reached"
            raise RefusalError(502, "HANDSHAKE_FAILED", f"Google {cause}.") from None
        assert call.request.body is not None
        setup = with_model(call.request.body, credential.model_name(call.request.route.model))
        with contextlib.suppress(ConnectionClosed):
            await google.send(setup, text=True)
        return google

    async def _relay(self, google: ClientConnection) -> None:
        hearing = asyncio.create_task(self._from_google(google))
        others = [
            asyncio.create_task(self._from_client(google)),
            asyncio.create_task(self._watch()),
        ]
        tasks = [hearing, *others]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            first = next(task for task in tasks if task.done())
            self._ending = True
            for task in others:
                task.cancel()
            error = first.exception()
            await self._client.close(self._closing_for(error) if error else first.result())
            if self._meter.awaits_answer:
                await asyncio.wait([hearing], timeout=LAST_ANSWER_SECONDS)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _from_client(self, google: ClientConnection) -> Closing:
        assert self._memory is not None
        while True:
            await self._pass_on(google, *await self._client.receive())
            self._memory.set(min(self._memory.size, len(self._setup)))

    async def _pass_on(self, google: ClientConnection, data: bytes, as_text: bool) -> None:
        meter, message = self._meter, await self._read(data)
        if message.model:
            raise RefusalError(400, "SETUP_REPEATED", "A session has one `setup`.")
        if message.references:
            await meter.admit(data)
        while not meter.run_is_open.is_set():
            await meter.run_is_open.wait()
        meter.note_input(message)
        # Why Google closed is for the other direction to tell.
        with contextlib.suppress(ConnectionClosed):
            await google.send(data, text=as_text)

    async def _from_google(self, google: ClientConnection) -> Closing:
        meter = self._meter
        while not self._ending or meter.awaits_answer:
            try:
                message = await google.recv()
            except ConnectionClosed as closed:
                if not self._begun:
                    meter.settle("refused", "SETUP_REFUSED")
                return self._googles_closing(closed)
            self._begun = True
            data = message.encode() if isinstance(message, str) else message
            data = redact(data, self._private_words)
            if handle := meter.note_output(data):
                await meter.record_handle(handle)
            await self._client.send(data, isinstance(message, str))
            if not (meter.run_is_open.is_set() or self._ending):
                meter.open_run(await meter.reserve(self._setup))
        return Closing()

    async def _watch(self) -> Closing:
        """Ends the session when its key, model or credential is taken away."""
        snapshot, revision = self._gateway.keeper.snapshot, None
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            if revision != snapshot.revision:
                revision = snapshot.revision
                await self._meter.admit(self._setup)

    def _googles_closing(self, closed: ConnectionClosed) -> Closing:
        if closed.rcvd is None:
            return Closing(CloseCode.BAD_GATEWAY, "CONNECTION_LOST: Google's connection was lost.")
        code, reason = closed.rcvd.code, closed.rcvd.reason.encode()
        numbers = project_numbers(reason) if self._shared else []
        redactor = StreamRedactor(self._project_words + numbers)
        safe = redactor.feed(reason)
        # A reason that fills its frame may have been cut in the middle of our key.
        if len(reason) < MAX_REASON_BYTES - len("..."):
            safe += redactor.flush()
        sendable = code in EXTERNAL_CLOSE_CODES or code >= 3000
        return Closing(code if sendable else CloseCode.NORMAL_CLOSURE, safe.decode())

    def _closing_for(self, error: BaseException) -> Closing:
        if isinstance(error, ClientGoneError):
            return Closing()
        if isinstance(error, BodyError):
            error = RefusalError(400, "INVALID_JSON", str(error))
        if not isinstance(error, RefusalError):
            logger.error("A Live session failed in the gateway.", exc_info=error)
            error = RefusalError(500, "INTERNAL", "The gateway failed; its log says why.")
        status = error.reply.status
        self._monitor.call_refused(status, error.reason)
        code = CloseCode.POLICY_VIOLATION if status < 500 else CloseCode.INTERNAL_ERROR
        return Closing(code, f"{error.reason}: {error}")
