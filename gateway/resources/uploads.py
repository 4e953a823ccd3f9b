"""Resumable uploads. Google's URL stays in the database, and each chunk passes as it arrives."""

import asyncio
from collections.abc import AsyncIterator
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

import msgspec

from gateway.proxy.admission import MAX_DEADLINE_SECONDS
from gateway.proxy.call import Call, Gateway
from gateway.proxy.ownership import needed, record, recorded
from gateway.proxy.refusal import ClientGoneError, RefusalError
from gateway.proxy.relay import relayed_headers
from gateway.proxy.tickets import new_ticket, no_such_upload, redeem_ticket
from gateway.resources.handlers import Forward, public_url, unreadable_reply
from gateway.resources.image_copy import ImageCopy, image_to_keep
from gateway.resources.unpriced import refuse_under_cap
from gateway.upstream.client import TransportError, Upstream
from gateway.upstream.credential import Credential
from learning.evidence.images import Image, name_image
from ledger.accounts.google_secrets import GoogleSecret
from ledger.clock import DAY_MS, now_ms
from ledger.resources.uploads import (
    begin_chunk,
    close_session,
    end_chunk,
    open_session,
)
from wire.caches import moment_ms
from wire.document import fields, parse_leniently, text_of
from wire.files import may_choose_name
from wire.workload import LineReader, Workload

FILE_LIFETIME_MS = 2 * DAY_MS

_SIZE, _TYPE = "x-goog-upload-header-content-length", "x-goog-upload-header-content-type"
_COMMAND, _OFFSET = "x-goog-upload-command", "x-goog-upload-offset"
_START_HEADERS = ("x-goog-upload-protocol", "x-goog-upload-file-name", _COMMAND, _SIZE, _TYPE)
_CHUNK_HEADERS = ("content-length", "content-type", _COMMAND, _OFFSET)
_STATUS = "x-goog-upload-status"
_REPLY_HEADERS = (_STATUS, "x-goog-upload-chunk-granularity", "x-goog-upload-size-received")


class _Upload(msgspec.Struct, frozen=True):
    # The path and query of Google's URL.
    target: str
    # None for a key that came with the call. Google's URL needs none.
    credential_id: str | None
    image: Image | None


class _Progress(msgspec.Struct):
    """What has been read of the file. It is sealed and stored between chunks."""

    size_bytes: int = 0
    lines: LineReader = msgspec.field(default_factory=LineReader)


class StartUpload(Forward):
    async def admit(self, gateway: Gateway, call: Call) -> None:
        _forward_headers(call, _START_HEADERS)
        if call.upstream_headers.get("x-goog-upload-protocol", "").lower() != "resumable":
            raise RefusalError(
                400,
                "UPLOAD_NOT_RESUMABLE",
                "The gateway serves resumable uploads only, as Google's SDKs make them. Send "
                "X-Goog-Upload-Protocol: resumable and X-Goog-Upload-Command: start.",
            )
        call.upstream_headers[_COMMAND] = "start"
        if call.request.unpriced_feature:
            refuse_under_cap(call)
        elif call.shared and call.request.body and may_choose_name(call.request.body.data):
            # Google's 409 would show that another organization has a file of that name.
            raise RefusalError(
                400,
                "FILE_NAME_CHOSEN",
                "This endpoint's Google credential is shared, so Google must choose a file's name. "
                "Send the metadata as JSON with no `name`, and use `displayName` for your own.",
                status="FAILED_PRECONDITION",
            )
        self._session_id, self._url = new_ticket(public_url(gateway, call))

    async def dispatch(self, gateway: Gateway, call: Call, seconds: float) -> Upstream:
        outbound, body = call.outbound, self.body_for(call)
        url = f"{call.credential.origin}/upload/{outbound.version}/{outbound.resource}"
        return await gateway.client.send(url, call.upstream_headers, body, seconds, streamed=False)

    async def relay(self, gateway: Gateway, call: Call, upstream: Upstream) -> None:
        if not (googles_url := upstream.header("x-goog-upload-url")):
            raise unreadable_reply("an upload")
        credential_id = None if call.uses_own_key else call.credential.id
        headers, image = call.upstream_headers, None
        if call.request.route.operation == "startUpload":
            image = image_to_keep(call, headers.get(_TYPE, ""), headers.get(_SIZE, ""))
        upload = _Upload(_target_of(googles_url), credential_id, image)
        session_id, key_id = self._session_id, call.caller.key_id
        sealed = _seal(call, session_id, upload), _seal(call, session_id, _Progress())
        await recorded(gateway.database.write(open_session, session_id, key_id, *sealed, now_ms()))
        await super().relay(gateway, call, upstream)
        assert call.reply is not None
        call.reply.headers += relayed_headers(call, upstream, _REPLY_HEADERS)
        call.reply.headers.append((b"x-goog-upload-url", self._url.encode()))


class Chunk(Forward):
    """On the way it reads a file that could be a batch's input, and copies an image to be kept."""

    def __init__(self) -> None:
        self._progress: _Progress | None = None
        self._failure: RefusalError | ClientGoneError | None = None
        self._all_sent = False

    async def admit(self, gateway: Gateway, call: Call) -> None:
        self._session_id, session = await redeem_ticket(gateway, call)
        owner = gateway.keeper.snapshot.callers.get(session.digest)
        if owner is None or owner.key_id != call.caller.key_id:
            raise no_such_upload()
        plain = call.caller.tenant.cipher.open(session.sealed, self._session_id)
        self._upload = upload = msgspec.msgpack.decode(plain, type=_Upload)
        self._copy = ImageCopy(gateway, call, upload.image)
        if upload.credential_id is None:
            nobody = GoogleSecret("developer_key", "")
            call.credentials = (Credential("per-call", nobody, gateway.settings),)
            call.funding, call.uses_own_key = "byok", True
        else:
            call.credentials = tuple(c for c in call.credentials if c.id == upload.credential_id)
        if not call.credentials:
            raise no_such_upload()
        del call.upstream_headers["content-type"]
        _forward_headers(call, _CHUNK_HEADERS)
        if b"transfer-encoding" not in call.downstream.headers:
            self._all_sent = not int(call.upstream_headers.setdefault("content-length", "0"))

    def may_repeat(self, status: int) -> bool:
        return False

    async def dispatch(self, gateway: Gateway, call: Call, seconds: float) -> Upstream:
        self._number, sealed = await needed(gateway.database.write(begin_chunk, self._session_id))
        headers = {name: value for name, value in call.upstream_headers.items() if value}
        if sealed is not None:
            plain = call.caller.tenant.cipher.open(sealed, self._session_id)
            self._progress = msgspec.msgpack.decode(plain, type=_Progress)
        if "x-server-timeout" not in headers:
            seconds = MAX_DEADLINE_SECONDS
        url = urljoin(call.credential.origin, self._upload.target)
        body = self._pieces(gateway, call)
        try:
            return await gateway.client.send(url, headers, body, seconds, streamed=False)
        except TransportError:
            if self._failure is not None:
                raise self._failure from None
            raise

    async def relay(self, gateway: Gateway, call: Call, upstream: Upstream) -> None:
        self._status = upstream.header(_STATUS)
        await super().relay(gateway, call, upstream)
        assert call.reply is not None
        call.reply.headers += relayed_headers(call, upstream, _REPLY_HEADERS)

    async def conclude(self, gateway: Gateway, call: Call, body: bytes) -> None:
        progress = self._progress if self._all_sent else None
        if progress is not None:
            await self._copy.keep()
        if self._status in ("final", "cancelled"):
            last = await recorded(gateway.database.write(close_session, self._session_id))
            if last is not None:
                await self._record(gateway, call, body, progress if last == self._number else None)
        elif progress is not None:
            await asyncio.to_thread(progress.lines.outline)
            sealed = _seal(call, self._session_id, progress)
            await recorded(
                gateway.database.write(end_chunk, self._session_id, self._number, sealed)
            )

    async def _pieces(self, gateway: Gateway, call: Call) -> AsyncIterator[bytes]:
        """The library stops asking at the declared length, so each is read before it is given."""
        first = True
        try:
            async for piece, more in call.downstream.pieces(gateway.settings.stall_seconds):
                if piece and first:
                    first = False
                    self._drop_progress_unless_next(call.upstream_headers)
                if piece and self._progress:
                    await self._read(self._progress, piece)
                self._all_sent = not more
                yield piece
        except (RefusalError, ClientGoneError) as failure:
            self._failure = failure
            raise

    def _drop_progress_unless_next(self, headers: dict[str, str]) -> None:
        """Bytes can be read only if Google is to put them straight after those read so far."""
        uploads = "upload" in headers.get(_COMMAND, "").lower()
        if self._progress and not (
            uploads and headers.get(_OFFSET) == str(self._progress.size_bytes)
        ):
            self._progress = None

    async def _read(self, progress: _Progress, piece: bytes) -> None:
        progress.size_bytes += len(piece)
        if not progress.lines.workload.fault:
            await asyncio.to_thread(progress.lines.feed, piece)
        self._copy.add(piece, progress.size_bytes)

    async def _record(
        self, gateway: Gateway, call: Call, body: bytes, progress: _Progress | None
    ) -> None:
        """An upload into a search store makes no file."""
        file = fields(fields(parse_leniently(body)).get("file"))
        if not (name := text_of(file.get("name"))):
            return
        ends_at_ms = moment_ms(file.get("expiration_time")) or now_ms() + FILE_LIFETIME_MS
        workload = None
        if progress and file.get("size_bytes") in (None, str(progress.size_bytes)):
            workload = _seal(call, name, await asyncio.to_thread(progress.lines.finish))
        await record(gateway, call, name, expires_at_ms=ends_at_ms, workload=workload)
        if workload and self._copy.image:
            await recorded(gateway.database.write(name_image, self._copy.image, name, ends_at_ms))


def _forward_headers(call: Call, names: tuple[str, ...]) -> None:
    for name in names:
        value = call.downstream.headers.get(name.encode())
        if value is not None and value.isascii():
            call.upstream_headers[name] = value.decode()


def _seal(call: Call, context: str, value: _Upload | _Progress | Workload) -> bytes:
    return call.caller.tenant.cipher.seal(msgspec.msgpack.encode(value), context)


def _target_of(url: str) -> str:
    """The path and query of a URL that Google gave, without any key."""
    parts = urlsplit(url)
    query = urlencode([pair for pair in parse_qsl(parts.query) if pair[0] != "key"])
    return f"/{parts.path.lstrip('/')}?{query}"
