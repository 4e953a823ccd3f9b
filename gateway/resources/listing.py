"""Lists. Google's would show a whole project's resources, and only one project's."""

import asyncio
import base64
import re
from typing import Annotated
from urllib.parse import parse_qsl

import msgspec

from gateway.proxy.call import Call, Gateway
from gateway.proxy.ownership import asker_of, needed
from gateway.proxy.refusal import RefusalError
from gateway.resources.fetching import GONE_STATUSES, Assembled, Fetcher
from gateway.resources.handlers import Forward
from gateway.upstream.access_tokens import TokenError
from gateway.upstream.client import Upstream
from ledger.clock import now_ms
from ledger.resources.holdings import Listed, list_holdings
from wire.errors import error_body
from wire.references import folded, held_name

DEFAULT_PAGE_SIZE = 10
MAX_PAGE_SIZE = 100
# A batch can carry its results, so a page also ends once it is this large.
MAX_PAGE_BYTES = 16 * 1024 * 1024
_FETCHES_AT_ONCE = 8
# Google will not describe a file with a longer name, though it gives them to batches' results.
_LONGEST_FILE_NAME = len("files/") + 40
_PLAIN_NAME = re.compile(r"\w+/[\w-]+", re.ASCII)

# The creation time and the name of a page's last item.
_Cursor = tuple[
    Annotated[int, msgspec.Meta(ge=0, le=2**62)],
    Annotated[str, msgspec.Meta(pattern=r"\A[ -~]*\Z")],
]


class _FetchError(Exception):
    def __init__(self, status: int, body: bytes) -> None:
        self.reply = Assembled(body, status)


def _unavailable(reason: str, message: str) -> _FetchError:
    return _FetchError(503, error_body(503, message, reason=reason))


class List(Forward):
    """Pages through our own records and fetches each, so no page is empty but the last.

    An organization that has one project, and has it to itself, gets Google's own list.
    """

    def __init__(self) -> None:
        # The page's size stays 0 for Google's own list.
        self._size = self._fetched_bytes = 0
        self._after: tuple[int, str] | None = None

    async def admit(self, gateway: Gateway, call: Call) -> None:
        if not call.shared and len(call.credentials) == 1:
            return
        self._memory = call.reply_memory = gateway.reply_memory.share(call.caller.tenant.id)
        self._kind = call.request.route.target
        parameters = {folded(name): value for name, value in parse_qsl(call.request.query[1:])}
        size = parameters.get("pagesize", "0")
        if not re.fullmatch("[0-9]{1,9}", size):
            raise RefusalError(400, "INVALID_PAGE", "pageSize is a whole number.")
        self._size = min(int(size) or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)
        if token := parameters.get("pagetoken"):
            try:
                self._after = msgspec.msgpack.decode(base64.urlsafe_b64decode(token), type=_Cursor)
            except ValueError:
                message = "pageToken is not one that this list gave."
                raise RefusalError(400, "INVALID_PAGE", message) from None

    async def dispatch(self, gateway: Gateway, call: Call, seconds: float) -> Upstream:
        if not self._size:
            return await super().dispatch(gateway, call, seconds)
        self._fetched_bytes = 0
        try:
            items, more_after = await self._read_page(gateway, call)
        except _FetchError as error:
            return error.reply
        field = "operations" if self._kind == "batches" else self._kind
        page: dict[str, object] = {field: [msgspec.Raw(each) for each in items]} if items else {}
        if more_after is not None:
            token = base64.urlsafe_b64encode(msgspec.msgpack.encode(more_after))
            page["nextPageToken"] = token.decode()
        return Assembled(msgspec.json.encode(page))

    async def _read_page(self, gateway: Gateway, call: Call) -> tuple[list[bytes], _Cursor | None]:
        """It looks one ahead: the SDKs fail on an empty page that a token has promised."""
        items: list[bytes] = []
        after = self._after
        while True:
            wanted = min(self._size + 1 - len(items), _FETCHES_AT_ONCE)
            arguments = asker_of(call), self._kind, after, wanted, now_ms()
            records = await needed(gateway.database.read(list_holdings, *arguments))
            fetches = (self._fetch(gateway, call, record) for record in records)
            bodies = await asyncio.gather(*fetches, return_exceptions=True)
            for record, body in zip(records, bodies, strict=True):
                if isinstance(body, BaseException):
                    raise body
                if body is not None:
                    if len(items) == self._size or sum(map(len, items)) > MAX_PAGE_BYTES:
                        return items, after
                    items.append(body)
                after = record.created_at_ms, record.name
            if len(records) < wanted:
                return items, None

    async def _fetch(self, gateway: Gateway, call: Call, record: Listed) -> bytes | None:
        """None if it is gone."""
        name = held_name(record.name)[1]
        holders = (each for each in call.credentials if record.credential_id in ("", each.id))
        credential = next(holders, None)
        if credential is None or not _PLAIN_NAME.fullmatch(name):
            return None
        seconds = max(call.seconds_left, 0.1)
        fetcher = Fetcher(gateway.client, credential, call.outbound.version, seconds)
        try:
            status, body = await fetcher.read(name, on_piece=self._count)
        except TokenError:
            raise _unavailable("TOKEN_REFRESH_FAILED", "Google gave no access token.") from None
        if status == 400 and self._kind == "files" and len(name) > _LONGEST_FILE_NAME:
            return None
        # A 403 with a reason is about the credential, and says nothing of the resource.
        if status in GONE_STATUSES and b'"reason"' not in body:
            return None
        if status != 200:
            raise _FetchError(status, body)
        return body

    def _count(self, size_bytes: int) -> None:
        self._fetched_bytes += size_bytes
        if not self._memory.try_grow(self._fetched_bytes):
            raise _unavailable("OVERLOADED", "Too many large replies are under way.")
