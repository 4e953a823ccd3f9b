"""The observer's calls to one policy on the gateway."""

import asyncio
import contextlib
import hashlib
import inspect
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar
from urllib.parse import quote

import httpx
import msgspec

from learning.observer.errors import ObserverError, describe
from learning.observer.tasks import MAX_RUNNING

T = TypeVar("T")

Token = str | Callable[[], str] | Callable[[], Awaitable[str]]
Loop = asyncio.AbstractEventLoop | None

CALL_SECONDS = 10
MAX_REPLY_BYTES = 1024 * 1024


class _Detail(msgspec.Struct, rename="camel"):
    code: str
    message: str
    correlation_id: str | None = None


class _Failure(msgspec.Struct):
    error: _Detail


class RefusedError(ObserverError):
    def __init__(self, status: int, body: bytes, retry_after: str) -> None:
        self.status = status
        self.wait_seconds = int(retry_after) if retry_after.isdecimal() else None
        try:
            detail = msgspec.json.decode(body, type=_Failure).error
        except ValueError:
            # Something in between answered, such as a load balancer.
            self.code = None
            super().__init__(f"{status}, and not from the gateway")
        else:
            self.code = detail.code
            super().__init__(f"{status} {detail.code}: {detail.message} ({detail.correlation_id})")


class GatewayClient:
    def __init__(self, base_url: str, organization_id: str, policy_id: str, token: Token) -> None:
        if httpx.URL(base_url).scheme not in ("http", "https"):
            raise ValueError("base_url must start with http:// or https://.")
        self.organization_id, self.policy_id = organization_id, policy_id
        self._token = token
        path = f"orgs/{quote(organization_id, '')}/agent-fabric/learning-policies"
        self._http = httpx.Client(
            base_url=f"{base_url.rstrip('/')}/api/v1/{path}/{quote(policy_id, '')}",
            timeout=CALL_SECONDS,
            # Under the idle timeout of common servers and load balancers.
            limits=httpx.Limits(max_connections=MAX_RUNNING, keepalive_expiry=30),
        )

    def token(self, loop: Loop) -> str:
        """An async callback runs on the application's own loop, if it has one."""
        token = self._token if isinstance(self._token, str) else self._token()
        if inspect.isawaitable(token):
            fetching = asyncio.wait_for(token, CALL_SECONDS)
            if loop is None:
                token = asyncio.run(fetching)
            else:
                token = asyncio.run_coroutine_threadsafe(fetching, loop).result(CALL_SECONDS)
        return token.strip().removeprefix("\ufeff")

    def get(self, token: str, path: str, query: dict[str, str], kind: type[T]) -> T:
        return self._send(token, self._http.build_request("GET", path, params=query), kind)

    def post(self, token: str, path: str, body: bytes, kind: type[T], name: str) -> T:
        """The key is a hash of the call's name, so no retry can come with a new one.

        The gateway keeps it after a withdrawal, so the name must not tell what the body says.
        """
        key = hashlib.sha256(f"{self.policy_id}{path} {name}".encode()).hexdigest()
        headers = {"content-type": "application/json", "idempotency-key": key}
        request = self._http.build_request("POST", path, content=body, headers=headers)
        return self._send(token, request, kind)

    def close(self) -> None:
        self._http.close()

    def _send(self, token: str, request: httpx.Request, kind: type[T]) -> T:
        request.headers["authorization"] = f"Bearer {token}"
        try:
            with contextlib.closing(self._http.send(request, stream=True)) as response:
                body = _read_bounded(response)
        except httpx.HTTPError as error:
            raise ObserverError(f"the gateway did not answer ({describe(error)})") from None
        if not response.is_success:
            wait = response.headers.get("retry-after", "")
            raise RefusedError(response.status_code, body, wait)
        try:
            return msgspec.json.decode(body, type=kind)
        except ValueError:
            raise ObserverError("the reply is not one that the gateway gives") from None


def _read_bounded(response: httpx.Response) -> bytes:
    """httpx's timeout is for each read, so it would never end a reply that trickles."""
    deadline, body = time.monotonic() + CALL_SECONDS, bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > MAX_REPLY_BYTES or time.monotonic() > deadline:
            raise ObserverError("the gateway's reply does not end")
    return bytes(body)
