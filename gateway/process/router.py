"""The front door: which part of the gateway answers a path, and on which port."""

from collections.abc import Awaitable, Callable
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from gateway.proxy.cors import Cors
from gateway.proxy.downstream import Downstream, Receive, Scope, Send
from gateway.proxy.ingress import Ingress
from gateway.proxy.live import Live
from gateway.proxy.refusal import JSON_CONTENT, RefusalError, Reply

_INGRESS_PREFIXES = ("/v1", "/upload/", "/download/")
_ADMIN_PREFIXES = ("/api/", "/openapi.json", "/mcp", "/examples/")


class Router:
    """Model calls go straight to the ingress: Litestar's routing would add half to their cost."""

    def __init__(
        self,
        ingress: Ingress,
        live: Live,
        cors: Cors,
        api: Callable[[Any, Any, Any], Awaitable[None]],
        console: Callable[[Any, Any, Any], Awaitable[None]],
        metrics: Callable[[], Awaitable[bytes]],
        unready_reason: Callable[[], str | None],
        admin_port: int | None,
    ) -> None:
        self._ingress = ingress
        self._live = live
        self._cors = cors
        self._api = api
        self._console = console
        self._metrics = metrics
        self._unready_reason = unready_reason
        self._admin_port = admin_port

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        path: str = scope["path"]
        on_admin_port = self._admin_port is not None and scope["server"][1] == self._admin_port
        if scope["type"] == "websocket":
            refusal = {"type": "websocket.close"}
            return send(refusal) if on_admin_port else self._live.serve(scope, receive, send)
        if path.startswith(_INGRESS_PREFIXES) and not on_admin_port:
            downstream = Downstream(scope, receive, send)
            if b"origin" in downstream.headers:
                return self._cors.serve(downstream, self._ingress.serve)
            return self._ingress.serve(downstream)
        administers = on_admin_port or self._admin_port is None
        if administers and path.startswith(_ADMIN_PREFIXES):
            return self._api(scope, receive, send)
        if administers and path.startswith("/console"):
            return self._console(scope, receive, send)
        return self._answer_ourselves(Downstream(scope, receive, send), administers)

    async def _answer_ourselves(self, downstream: Downstream, administers: bool) -> None:
        path = downstream.path
        if path in ("/healthz", "/readyz"):
            await downstream.finish(self._probe(path))
        elif administers and path == "/metrics":
            headers = [(b"content-type", CONTENT_TYPE_PLAIN_0_0_4.encode())]
            await downstream.finish(Reply(200, headers, await self._metrics()))
        elif administers and path == "/" and downstream.method == "GET":
            await downstream.finish(Reply(302, [(b"location", b"/console")], b""))
        else:
            message = "The gateway does not serve this path on this port."
            await downstream.finish(RefusalError(404, "ROUTE_NOT_SERVED", message).reply)

    def _probe(self, path: str) -> Reply:
        if path == "/readyz" and (reason := self._unready_reason()):
            return RefusalError(503, "NOT_READY", reason).reply
        return Reply(200, [JSON_CONTENT], b'{"status":"ok"}')
