"""What the dialects that are read through a translation have in common."""

import msgspec

from gateway.proxy.dialect import Request, Translated
from wire.document import Object
from wire.request import read_body
from wire.routes import Route
from wire.survey import survey
from wire.translation import Translation


def translated_request(
    route: Route,
    translation: Translation,
    translated: Translated,
    references: set[str],
    *,
    streamed: bool,
) -> Request:
    body = read_body(translation.encode())
    demand, seen = survey(body, generates=True)
    media_bytes = len(body.data) - demand.text_bytes
    demand = msgspec.structs.replace(
        demand,
        text_bytes=max(demand.text_bytes, len(translated.sent.data) - media_bytes),
        by_reference=demand.by_reference or bool(references) or translation.lacks_input,
    )
    return Request(
        route,
        "sse" if streamed else "unary",
        "",
        body,
        demand,
        seen | references,
        generates=True,
        translated=translated,
    )


def read_error_parts(body: bytes) -> tuple[int, str, Object]:
    """The HTTP status of one of our own errors, its reason in lower case, and its other fields."""
    error = msgspec.json.decode(body)["error"]
    details = error.get("details") or [{}]
    return error.pop("code"), details[0].get("reason", error["status"]).lower(), error
