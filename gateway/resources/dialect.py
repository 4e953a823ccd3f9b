"""The dialect of files, caches, batches and the like. A call gets a handler for its own steps."""

from types import MappingProxyType
from urllib.parse import parse_qsl, urlencode

import msgspec

from gateway.proxy.dialect import Outbound, Request
from gateway.proxy.gemini import GeminiDialect, backend_mismatch
from gateway.proxy.handler import Handler
from gateway.resources import batches, caches, handlers, imagen, listing, unpriced, uploads
from ledger.clock import now_ms
from wire.batches import read_batch_input
from wire.caches import asked_end_ms
from wire.document import field_value, require_model, text_of
from wire.references import folded
from wire.request import Body, read_body
from wire.resource_routes import parse_resource_route
from wire.routes import Backend, Operation, Route
from wire.survey import survey
from wire.usage import Demand

_PARAMETERS = frozenset({"pagesize", "pagetoken", "filter", "updatemask", "force"})
# A call that costs something, and whose handler knows how much.
_PAID = Demand(generates=False)

_VIDEO, _SEARCH, _JOBS = "Video generation", "File search", "Batch prediction on Vertex AI"


class _Kind(msgspec.Struct, frozen=True):
    handler: type[handlers.Forward] = handlers.Forward
    unpriced_feature: str | None = None
    demand: Demand | None = None


# Any other operation is forwarded as it is, or has its handler chosen from its body.
_KINDS: MappingProxyType[Operation, _Kind] = MappingProxyType(
    {
        "startUpload": _Kind(uploads.StartUpload),
        "uploadChunk": _Kind(uploads.Chunk),
        "listFiles": _Kind(listing.List),
        "downloadFile": _Kind(handlers.Download),
        "deleteFile": _Kind(handlers.Delete),
        "listCaches": _Kind(listing.List),
        "deleteCache": _Kind(handlers.Delete),
        "listBatches": _Kind(batches.ListBatches),
        "getBatch": _Kind(batches.GetBatch),
        "deleteBatch": _Kind(handlers.Delete),
        "generateVideos": _Kind(unpriced.StartWork, _VIDEO, _PAID),
        "getOperation": _Kind(unpriced.GetOperation, _VIDEO),
        "createStore": _Kind(unpriced.CreateStore, _SEARCH),
        "readStore": _Kind(unpriced.FirstCredential, _SEARCH),
        "deleteStore": _Kind(handlers.Delete, _SEARCH),
        "deleteDocument": _Kind(handlers.Forward, _SEARCH),
        "importFile": _Kind(unpriced.StartWork, _SEARCH, _PAID),
        "startStoreUpload": _Kind(uploads.StartUpload, _SEARCH, _PAID),
        "downloadStoreMedia": _Kind(handlers.Download, _SEARCH),
        "createBatchJob": _Kind(unpriced.StartWork, _JOBS, _PAID),
        "manageBatchJob": _Kind(unpriced.FirstCredential, _JOBS),
        "deleteBatchJob": _Kind(handlers.Delete, _JOBS),
    }
)
_BATCHES = ("batchGenerateContent", "asyncBatchEmbedContent")
_NEED_BODIES = ("createCache", "updateCache", "generateImages", "computeTokens")


class ResourceDialect(GeminiDialect):
    route = staticmethod(parse_resource_route)  # type: ignore[assignment]

    def parse(self, route: Route, query: bytes, data: bytes) -> Request:
        operation, kind = route.operation, _KINDS.get(route.operation, _Kind())
        kept = [
            (name, value)
            for name, value in parse_qsl(query.decode())
            if folded(name) in _PARAMETERS or (name, value) == ("alt", "media")
        ]
        request = Request(
            route,
            "unary",
            f"?{urlencode(kept)}" if kept else "",
            # Not parsed here: Google takes an upload's metadata in single quotes, too.
            Body(data, data, None) if data else None,
            kind.demand,
            frozenset([route.name] if route.name else []),
            generates=False,
            handler=kind.handler(),
            unpriced_feature=kind.unpriced_feature,
        )
        if operation in _BATCHES:
            return _with_batch(request, read_body(data))
        # Vertex names the operation in the body.
        if operation in _NEED_BODIES or (operation == "getOperation" and not route.name):
            return _with_body(request, read_body(data))
        return request

    def prepare(self, request: Request, backend: Backend, skill_text: str | None) -> Outbound:
        route = request.route
        # The two backends spell a cache's path alike in `v1`.
        is_alike = route.version == "v1" and route.target.startswith("cachedContents")
        if backend != route.backend and not (is_alike and backend == "vertex"):
            raise backend_mismatch(route, backend)
        return Outbound(route.version, route.target + request.query, True, None)


def _with_body(request: Request, body: Body) -> Request:
    route = request.route
    surveyed, references = survey(body, generates=False)
    demand: Demand | None = _PAID
    handler: Handler | None = request.handler
    match route.operation:
        case "createCache":
            route = msgspec.structs.replace(route, model=require_model(field_value(body, "model")))
            demand = msgspec.structs.replace(surveyed, server_tools=False, batch_items=1)
            handler = caches.CreateCache(asked_end_ms(body, now_ms()))
        case "updateCache":
            handler = caches.UpdateCache(asked_end_ms(body, now_ms()))
        case "generateImages":
            handler = imagen.GenerateImages(body)
        case "getOperation":
            demand = None
            references |= {text_of(field_value(body, "operationName", "operation_name"))}
        case _:
            demand = None
    references |= request.references
    return msgspec.structs.replace(
        request, route=route, body=body, demand=demand, references=references, handler=handler
    )


def _with_batch(request: Request, body: Body) -> Request:
    source, generates = read_batch_input(body), request.route.operation == "batchGenerateContent"
    return msgspec.structs.replace(
        request,
        body=body,
        demand=_PAID,
        references=frozenset([source] if isinstance(source, str) else source.references),
        handler=batches.CreateBatch(source, generates=generates),
    )
