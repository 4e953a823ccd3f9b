"""The format that a request asks its answer to have, in any of the three ways of asking."""

import contextlib
from typing import Any

import msgspec

from wire.document import Object, fields, is_true, listed, text_of

JSON = "application/json"
ENUM = "text/x.enum"

_MIME_TYPES = {"APPLICATION_JSON": JSON, JSON: JSON, ENUM: ENUM}
# Protocol buffers may write these as strings.
_COUNTS = (
    ("min_items", "minItems"),
    ("max_items", "maxItems"),
    ("min_length", "minLength"),
    ("max_length", "maxLength"),
    ("min_properties", "minProperties"),
    ("max_properties", "maxProperties"),
)


class ResponseFormat(msgspec.Struct, frozen=True):
    mime_type: str
    # As the request wrote it, if it has one.
    schema: Any = None
    # Whether that is `responseSchema`, Google's dialect of OpenAPI.
    is_openapi: bool = False

    def json_schema(self) -> Any:
        if self.is_openapi:
            return _from_openapi(self.schema)
        return True if self.schema is None else self.schema


def read_format(request: Object) -> ResponseFormat | None:
    """None for free text. `request` is a generateContent body."""
    config = fields(fields(request).get("generation_config"))
    texts = (fields(fields(each).get("text")) for each in listed(config.get("response_format")))
    newer = next(filter(None, texts), {})
    named = text_of(config.get("response_mime_type") or newer.get("mime_type"))
    mime_type = _MIME_TYPES.get(named)
    if "response_schema" in config:
        return ResponseFormat(mime_type or JSON, config["response_schema"], is_openapi=True)
    schema = config.get("response_json_schema", newer.get("schema"))
    if schema is None and mime_type is None:
        return None
    return ResponseFormat(mime_type or JSON, schema)


def _from_openapi(node: object) -> Object:
    given = fields(node)
    kept: tuple[str, ...] = ("minimum", "maximum", "pattern")
    schema = {name: given[name] for name in kept if name in given}
    kind = text_of(given.get("type")).lower()
    if kind not in ("", "type_unspecified"):
        schema["type"] = kind
    for name, keyword in _COUNTS:
        with contextlib.suppress(KeyError, ValueError):
            schema[keyword] = msgspec.convert(given[name], int, strict=False)
    if options := listed(given.get("enum")):
        schema["enum"] = options if kind in ("", "string") else list(map(_literal, options))
    if required := listed(given.get("required")):
        schema["required"] = required
    if reference := text_of(given.get("ref") or given.get("$ref")):
        schema["$ref"] = reference.replace("#/defs/", "#/$defs/", 1)
    schema |= _subschemas(given)
    if not is_true(given.get("nullable")):
        return schema
    # References are to the root, so its definitions stay there.
    definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    return {"anyOf": [{"type": "null"}, schema], **definitions}


def _subschemas(given: Object) -> Object:
    schema: Object = {}
    for name, keyword in (("properties", "properties"), ("defs", "$defs"), ("$defs", "$defs")):
        if isinstance(named := given.get(name), dict):
            schema[keyword] = {key: _from_openapi(each) for key, each in named.items()}
    if "items" in given:
        schema["items"] = _from_openapi(given["items"])
    if options := listed(given.get("any_of")):
        schema["anyOf"] = list(map(_from_openapi, options))
    if (others := given.get("additional_properties")) is not None:
        schema["additionalProperties"] = others is not False and _from_openapi(others)
    return schema


def _literal(option: object) -> object:
    """An enum of numbers is written as strings, and answered as numbers."""
    try:
        return msgspec.json.decode(option) if isinstance(option, str) else option
    except ValueError:
        return option
