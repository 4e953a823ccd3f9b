"""The OpenAI-compatible dialect: chat completions, embeddings and the model list."""

import re

import msgspec

from gateway.proxy.dialect import Outbound, Request, Translated
from gateway.proxy.refusal import RefusalError
from gateway.proxy.translating import read_error_parts, translated_request
from wire.chat import SOURCE_FIELDS, ChatFolding, is_usage_alone, translate_chat
from wire.document import (
    Object,
    fields,
    find_references,
    is_true,
    listed,
    read_document,
    require_model,
)
from wire.events import EventReader, fold_reply
from wire.references import PLACE
from wire.reply import Reading
from wire.request import Body, read_body
from wire.routes import MODEL_ID, Backend, Operation, Route
from wire.span import Composition
from wire.text_span import compose_chat, with_field
from wire.usage import Demand

_DEVELOPER = re.compile(
    r"/v1beta/(?:(?:openai/)?(?P<posted>chat/completions|embeddings)"
    rf"|openai/models(?:/(?:models/)?(?P<model>{MODEL_ID}))?)"
)
_VERTEX = re.compile(f"/(?P<version>v1|v1beta1)/(?:{PLACE})?endpoints/openapi/chat/completions")
_POSTED: dict[str, Operation] = {"chat/completions": "chatCompletions", "embeddings": "embeddings"}
_ON_OTHER_BACKEND: dict[Backend, str] = {
    "developer": "the Developer API. Use the base URL /v1beta/openai, with a bare model name.",
    "vertex": "Vertex AI, which serves only chat completions in this format. Use the base URL "
    "/v1/endpoints/openapi, with a model name such as google/gemini-3.8-flash.",
}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class OpenAiDialect:
    def route(self, method: str, path: str) -> Route | None:
        if method == "POST" and (found := _VERTEX.fullmatch(path)):
            return Route("vertex", found["version"], "chatCompletions", "")
        found = _DEVELOPER.fullmatch(path)
        if found is None or method != ("POST" if found["posted"] else "GET"):
            return None
        if found["posted"]:
            return Route("developer", "v1beta", _POSTED[found["posted"]], "")
        model = found["model"] or ""
        return Route("developer", "v1beta", "getModel" if model else "listModels", model)

    def parse(self, route: Route, query: bytes, data: bytes) -> Request:
        if route.operation in ("listModels", "getModel"):
            return Request(route, "unary", "", None, None, frozenset(), generates=False)
        body = read_body(data)
        document = read_document(body)
        route = msgspec.structs.replace(route, model=require_model(document.get("model")))
        references = find_references(document, SOURCE_FIELDS)
        if route.operation == "embeddings":
            items = len(listed(document.get("input")))
            demand = Demand(text_bytes=len(data), generates=False, batch_items=items)
            return Request(route, "unary", "", body, demand, frozenset(references), generates=False)
        streamed = is_true(document.get("stream"))
        options = fields(document.get("stream_options"))
        adds_usage = streamed and not is_true(options.get("include_usage"))
        translation = translate_chat(document, route.model)
        sent = _asking_for_usage(body, options) if adds_usage else body
        takes_skill = "cachedContent" not in translation.others
        request = translated_request(
            route,
            translation,
            Translated(sent, ChatFolding, takes_skill, adds_usage),
            references,
            streamed=streamed,
        )
        demand = request.demand or Demand()
        # Its counts do not tell audio from text, or show searches.
        vague = demand.other_media_bytes or demand.by_reference or demand.server_tools
        return msgspec.structs.replace(request, counts_in_full=not (vague or demand.media_output))

    def prepare(self, request: Request, backend: Backend, skill_text: str | None) -> Outbound:
        route, body, translated = request.route, request.body, request.translated
        if backend != route.backend:
            message = f"This endpoint is bound to {_ON_OTHER_BACKEND[backend]}"
            raise RefusalError(400, "BACKEND_MISMATCH", message, status="FAILED_PRECONDITION")
        if body is None:
            resource = f"openai/models/{route.model}".rstrip("/")
            return Outbound(route.version, resource, False, None, bearer=True)
        if translated is None:
            composition = Composition(body.data)
            return Outbound(route.version, "openai/embeddings", True, composition, bearer=True)
        composition = compose_chat(translated.sent, skill_text if translated.takes_skill else None)
        if backend == "vertex":
            return Outbound(route.version, "endpoints/openapi/chat/completions", True, composition)
        return Outbound(route.version, "openai/chat/completions", True, composition, bearer=True)

    def read_reply(self, body: bytes) -> Reading:
        return fold_reply(ChatFolding(), body, streamed=False).reading()

    def stream_reader(self, request: Request) -> EventReader:
        # A client that did not ask for usage takes every event to have a choice.
        unasked = request.translated is not None and request.translated.adds_usage
        return EventReader(
            ChatFolding(),
            lambda error: b"data: %b\n\n" % self.reshape_error(error),
            is_usage_alone if unasked else None,
        )

    def reshape_error(self, body: bytes) -> bytes:
        code, reason, rest = read_error_parts(body)
        kind = _ERROR_TYPES.get(code, "invalid_request_error" if code < 500 else "server_error")
        return msgspec.json.encode({"error": rest | {"type": kind, "param": None, "code": reason}})


def _asking_for_usage(body: Body, options: Object) -> Body:
    """Unasked, Google leaves the counts out of a stream."""
    name = "streamOptions" if "streamOptions" in (body.fields or ()) else "stream_options"
    return read_body(with_field(body, name, msgspec.json.encode(options | {"include_usage": True})))
