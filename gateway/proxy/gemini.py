"""The native dialect: generateContent and its relatives, in Developer API or Vertex style."""

from urllib.parse import parse_qsl, urlencode

from gateway.proxy.dialect import Outbound, Request, version_for
from gateway.proxy.refusal import RefusalError
from learning.evidence.exchange import Framing
from wire.counting import compose_count
from wire.framing import ArrayReader, BatchedReader, SseReader, StreamReader
from wire.reply import read_reply
from wire.request import read_body
from wire.routes import FREE_OPERATIONS, GENERATIONS, Backend, Route, parse_route
from wire.span import Composition, compose
from wire.survey import survey

# Other parameters stay here: `key` is ours, and `fields` could hide the usage that we bill from.
_LIST_PARAMETERS = frozenset({"pageSize", "page_size", "pageToken", "page_token", "filter"})
_BACKEND_NAMES: dict[Backend, str] = {"developer": "the Developer API", "vertex": "Vertex AI"}


class GeminiDialect:
    route = staticmethod(parse_route)
    read_reply = staticmethod(read_reply)

    def parse(self, route: Route, query: bytes, data: bytes) -> Request:
        operation = route.operation
        if operation in ("listModels", "getModel"):
            kept = [pair for pair in parse_qsl(query.decode()) if pair[0] in _LIST_PARAMETERS]
            paging = f"?{urlencode(kept)}" if kept else ""
            return Request(route, "unary", paging, None, None, frozenset(), generates=False)
        framing = _stream_framing(query) if operation == "streamGenerateContent" else "unary"
        body, generates = read_body(data), operation in GENERATIONS
        demand, references = survey(body, generates=generates)
        return Request(
            route,
            framing,
            "?alt=sse" if framing == "sse" else "",
            body,
            None if operation in FREE_OPERATIONS else demand,
            references,
            generates,
        )

    def prepare(self, request: Request, backend: Backend, skill_text: str | None) -> Outbound:
        route, body = request.route, request.body
        if backend != route.backend:
            _require_portable(request, backend)
        if body is None:
            resource = f"models/{route.model}" if route.model else "models"
            return Outbound(
                version_for(route, backend, None), resource + request.query, False, None
            )
        if request.generates:
            composition = compose(body, skill_text)
        elif route.operation == "countTokens":
            composition = compose_count(body, route.model, backend, skill_text)
        else:
            composition = Composition(body.data)
        resource = f"models/{route.model}:{route.operation}{request.query}"
        return Outbound(version_for(route, backend, composition), resource, True, composition)

    def stream_reader(self, request: Request) -> StreamReader:
        return BatchedReader(SseReader() if request.framing == "sse" else ArrayReader())

    def reshape_error(self, body: bytes) -> bytes:
        return body


def _stream_framing(query: bytes) -> Framing:
    if query == b"alt=sse":
        return "sse"
    parameters = dict(parse_qsl(query.decode()))
    return "sse" if parameters.get("alt", parameters.get("$alt")) == "sse" else "array"


def _require_portable(request: Request, backend: Backend) -> None:
    """Generation is the same on both backends. Embeddings and the model list are not."""
    route = request.route
    if not request.generates and (route.operation, backend) != ("countTokens", "vertex"):
        raise backend_mismatch(route, backend)


def backend_mismatch(route: Route, backend: Backend) -> RefusalError:
    return RefusalError(
        400,
        "BACKEND_MISMATCH",
        f"This endpoint is bound to {_BACKEND_NAMES[backend]}, where {route.operation} has "
        f"another format. Put the client in that mode, or use an endpoint that is bound to "
        f"{_BACKEND_NAMES[route.backend]}.",
        status="FAILED_PRECONDITION",
    )
