"""JSON as plain values, read without trusting its shape."""

import json
import re
from collections.abc import Collection
from typing import Any

import msgspec

from wire.json_layout import LayoutError
from wire.references import REFERRING_FIELDS, VOICE_FIELDS, folded, referenced_name
from wire.request import Body, BodyError
from wire.routes import MODEL_ID

Object = dict[str, Any]

_CAPITAL = re.compile("[A-Z]")
_MODEL_NAME = re.compile(
    rf"(?:google/|(?:(?:projects/[^/]+/locations/[^/]+/)?publishers/google/)?models/)?({MODEL_ID})"
)
# What is inside these is the application's own data, and means nothing to Google.
_FREE_FORM = frozenset({"arguments", "labels", "metadata", "parameters", "schema", "user_metadata"})
_REPEATED = "The body sets a field twice, so it is not clear which of the two Google would read."


def read_document(body: Body) -> Object:
    """The body's fields. Raises BodyError if one is repeated at any depth."""
    try:
        return fields(json.loads(body.text, object_pairs_hook=_unrepeated), strict=True)
    except BodyError:
        raise
    except ValueError:
        raise BodyError("The body holds a number that is too long to read.") from None


def raw_field(body: Body, name: str, snake_case: str | None = None) -> bytes | None:
    """A top-level field's JSON. Raises BodyError if it is set twice."""
    try:
        slot = body.find(name, snake_case or name)
    except LayoutError:
        raise BodyError(_REPEATED) from None
    return None if slot is None else body.text[slot.start : slot.end]


def field_value(body: Body, name: str, snake_case: str | None = None) -> object:
    """As `raw_field`, but decoded."""
    return parse_leniently(raw_field(body, name, snake_case) or b"null")


def parse_leniently(data: bytes) -> object:
    """None for anything that is not JSON."""
    try:
        return decode_mending(data)
    except (ValueError, RecursionError):
        return None


def decode_mending(data: bytes) -> object:
    """Decode JSON, with a `?` for each half of a surrogate pair. Raises ValueError."""
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        # Half a surrogate pair is JSON, which only the standard parser takes.
        text = json.dumps(json.loads(data.decode("utf-8-sig")), ensure_ascii=False)
        return json.loads(text.encode(errors="replace"))


def fields(value: object, *, strict: bool = False) -> Object:
    """An object's members by their snake-case names, less the null ones. Anything else has none."""
    if not isinstance(value, dict):
        return {}
    named = {
        name if name.islower() else _CAPITAL.sub(r"_\g<0>", name).lower(): each
        for name, each in value.items()
    }
    if strict and len(named) < len(value):
        raise BodyError(_REPEATED)
    return {name: each for name, each in named.items() if each is not None}


def listed(value: object) -> list[Any]:
    """Google takes one item for a list."""
    return value if isinstance(value, list) else [] if value is None else [value]


def text_of(value: object) -> str:
    return value if isinstance(value, str) else ""


def count_of(value: object) -> int:
    return value if type(value) is int else 0


def is_true(value: object) -> bool:
    return value is True or value == "true"


def model_id(name: object) -> str:
    """A model's bare id, from any of the names that Google knows it by. Empty if it is none."""
    found = _MODEL_NAME.fullmatch(text_of(name))
    return found[1] if found else ""


def require_model(name: object) -> str:
    if model := model_id(name):
        return model
    raise BodyError("`model` must name one of Google's models, such as gemini-3.8-flash.")


def find_references(document: Object, media_fields: Collection[str]) -> set[str]:
    """The project's resources that the document names, at any depth.

    Each dialect has its own `media_fields`.
    """
    # The body goes to Google as it is, so no project may be chosen in the model's name.
    model = text_of(document.get("model"))
    found = {model} if model.startswith("projects/") else set()
    media = frozenset(map(folded, media_fields))
    referring = REFERRING_FIELDS | VOICE_FIELDS | media

    def walk(node: object, name: str, in_result: bool) -> None:
        if isinstance(node, list):
            for item in node:
                walk(item, name, in_result)
        elif isinstance(node, dict):
            members = fields(node, strict=not in_result)
            # A function's result is the application's own, except for the media in it.
            counts = not in_result or not members.keys().isdisjoint(("type", "mime_type"))
            for key, value in node.items() if in_result else members.items():
                if key not in _FREE_FORM:
                    walk(value, folded(key) if counts else "", in_result or key == "result")
        elif name in (media if in_result else referring) and (held := _named(name, text_of(node))):
            found.add(held)

    walk(document, "", False)
    return found


def _named(field: str, value: str) -> str | None:
    # Media comes as base64 or a data URL, though Vertex takes a URI in place of either.
    is_inline = "://" not in value[:16] if field.endswith("data") else value.startswith("data:")
    return None if is_inline else referenced_name(field, value)


def _unrepeated(pairs: list[tuple[str, object]]) -> Object:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise BodyError(_REPEATED)
    return members
