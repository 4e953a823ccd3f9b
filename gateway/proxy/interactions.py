"""The Interactions dialect: creating an interaction, and reading, cancelling or deleting one."""

import re
from urllib.parse import parse_qsl, urlencode

import msgspec

from gateway.proxy.dialect import Outbound, Request, Translated, version_for
from gateway.proxy.translating import read_error_parts, translated_request
from gateway.resources.handlers import Delete
from wire.document import find_references, is_true, read_document, require_model
from wire.events import EventReader, fold_reply
from wire.interaction import (
    INTERACTION_ID,
    SOURCE_FIELDS,
    InteractionFolding,
    translate_interaction,
)
from wire.references import PLACE
from wire.reply import Reading
from wire.request import BodyError, read_body
from wire.routes import Backend, Operation, Route
from wire.span import Composition
from wire.text_span import compose_interaction

_PATH = re.compile(
    f"/(?P<version>v1|v1beta|v1alpha|v1beta1)/(?P<place>{PLACE})?"
    rf"interactions(?:/(?P<id>{INTERACTION_ID})(?P<cancel>/cancel)?)?"
)
# By method, and by whether the path has an id and `/cancel`.
_OPERATIONS: dict[tuple[str, bool, bool], Operation] = {
    ("POST", False, False): "createInteraction",
    ("GET", True, False): "getInteraction",
    ("DELETE", True, False): "deleteInteraction",
    ("POST", True, True): "cancelInteraction",
}
_EARLIER = re.compile(f"(?:{INTERACTION_ID})?")
_GET_PARAMETERS = frozenset({"stream", "last_event_id", "include_input"})


class _Reread(InteractionFolding):
    """The counts in a stream that is read again belong to the call that made it."""

    def reading(self) -> Reading:
        return msgspec.structs.replace(super().reading(), usage=None)


class InteractionsDialect:
    def route(self, method: str, path: str) -> Route | None:
        found = _PATH.fullmatch(path)
        operation = found and _OPERATIONS.get((method, bool(found["id"]), bool(found["cancel"])))
        if not found or not operation:
            return None
        vertex = found["place"] or found["version"] == "v1beta1"
        name = f"interactions/{found['id']}" if found["id"] else ""
        return Route("vertex" if vertex else "developer", found["version"], operation, "", name)

    def parse(self, route: Route, query: bytes, data: bytes) -> Request:
        if route.operation == "createInteraction":
            return _parse_creation(route, data)
        pairs = parse_qsl(query.decode()) if route.operation == "getInteraction" else []
        kept = {name: value for name, value in pairs if name in _GET_PARAMETERS}
        streamed = is_true(kept.get("stream", "").lower())
        return Request(
            route,
            "sse" if streamed else "unary",
            f"?{urlencode(kept)}" if kept else "",
            None,
            None,
            frozenset({route.name}),
            generates=False,
            handler=Delete() if route.operation == "deleteInteraction" else None,
        )

    def prepare(self, request: Request, backend: Backend, skill_text: str | None) -> Outbound:
        route, translated = request.route, request.translated
        if translated is not None:
            skill_text = skill_text if translated.takes_skill else None
            composition = compose_interaction(translated.sent, skill_text)
            version = version_for(route, backend, composition)
            return Outbound(version, "interactions", True, composition)
        version = version_for(route, backend, None)
        if route.operation == "cancelInteraction":
            return Outbound(version, f"{route.name}/cancel", True, Composition(b""))
        return Outbound(version, route.name + request.query, True, None)

    def read_reply(self, body: bytes) -> Reading:
        return fold_reply(InteractionFolding(), body, streamed=False).reading()

    def stream_reader(self, request: Request) -> EventReader:
        def error_event(error: bytes) -> bytes:
            members = self.reshape_error(error).removeprefix(b"{")
            return b'event: error\ndata: {"event_type":"error",%b\n\n' % members

        return EventReader(InteractionFolding() if request.demand else _Reread(), error_event)

    def reshape_error(self, body: bytes) -> bytes:
        """Here `code` is a string, and Google's SDK fails to read an error that has a number."""
        _, reason, rest = read_error_parts(body)
        return msgspec.json.encode({"error": {"code": reason} | rest})


def _parse_creation(route: Route, data: bytes) -> Request:
    body = read_body(data)
    document = read_document(body)
    if "agent" in document and "model" in document:
        raise BodyError("An interaction has a `model` or an `agent`, and not both.")
    model = require_model(document.get("agent", document.get("model")))
    references = find_references(document, SOURCE_FIELDS)
    earlier = document.get("previous_interaction_id", "")
    if not isinstance(earlier, str) or not _EARLIER.fullmatch(earlier):
        raise BodyError("`previous_interaction_id` is not an interaction's id.")
    follows = f"interactions/{earlier}" if earlier else None
    if follows:
        references.add(follows)
    translation = translate_interaction(document)
    takes_skill = document.keys().isdisjoint(("agent", "cached_content"))
    request = translated_request(
        msgspec.structs.replace(route, model=model),
        translation,
        Translated(body, InteractionFolding, takes_skill),
        references,
        streamed=is_true(document.get("stream")),
    )
    feature = next((f"`{name}`" for name in ("agent", "environment") if name in document), None)
    stored = None if document.get("store") is False else "at_once"
    if is_true(document.get("background")):
        stored = "in_background"
    return msgspec.structs.replace(
        request, unpriced_feature=feature, stored=stored, follows=follows
    )
