"""A Live session as the request path sees it: its setup message is the request."""

import re

import msgspec

from gateway.proxy.dialect import Outbound, Request, version_for
from gateway.proxy.gemini import GeminiDialect
from gateway.proxy.refusal import RefusalError
from wire.live import read_client_message
from wire.routes import Backend, Route

# No HTTP request has this method.
SOCKET_METHOD = "WEBSOCKET"

# Google's JavaScript SDK doubles the first slash.
_PATHS: dict[Backend, re.Pattern[str]] = {
    "developer": re.compile(
        r"//?ws/google\.ai\.generativelanguage\.(v1|v1beta|v1alpha)"
        r"\.GenerativeService[./]BidiGenerateContent"
    ),
    "vertex": re.compile(
        r"//?ws/google\.cloud\.aiplatform\.(v1|v1beta1)\.LlmBidiService[./]BidiGenerateContent"
    ),
}
_TOKENS = re.compile(r"/(v1\w*)/(?:.*/)?auth_tokens")
_SERVICES: dict[Backend, str] = {
    "developer": "google.ai.generativelanguage.{}.GenerativeService.BidiGenerateContent",
    "vertex": "google.cloud.aiplatform.{}.LlmBidiService/BidiGenerateContent",
}


class LiveDialect(GeminiDialect):
    @staticmethod
    def route(method: str, path: str) -> Route | None:  # type: ignore[override]
        for backend, pattern in _PATHS.items():
            if method == SOCKET_METHOD and (found := pattern.fullmatch(path)):
                return Route(backend, found[1], "bidiGenerateContent", "")
        if method == "POST" and (found := _TOKENS.fullmatch(path)):
            return Route("developer", found[1], "bidiGenerateContent", "", "auth_tokens")
        return None

    def parse(self, route: Route, query: bytes, data: bytes) -> Request:
        if route.name:
            raise ephemeral_token_refusal()
        message = read_client_message(data)
        route = msgspec.structs.replace(route, model=message.model)
        return Request(
            route, "sse", "", message.body, message.demand, message.references, generates=False
        )

    def prepare(self, request: Request, backend: Backend, skill_text: str | None) -> Outbound:
        version = version_for(request.route, backend, None)
        return Outbound(version, _SERVICES[backend].format(version), False, None)


def ephemeral_token_refusal() -> RefusalError:
    """A session opened with one could go straight to Google, past every cap and the ledger."""
    message = "Ephemeral tokens are not served. Give the client a gateway key with a low cap."
    return RefusalError(400, "EPHEMERAL_TOKEN", message, status="FAILED_PRECONDITION")
