"""Decoding of upstream JSON in which one odd field must not cost us the others."""

import json
from typing import Any, Generic, TypeVar, get_args, get_origin

import msgspec

UNREADABLE = -1
"""Stands for an integer that was there and was not an integer."""

ShapeT = TypeVar("ShapeT", bound=msgspec.Struct)


class TolerantDecoder(Generic[ShapeT]):
    """Decodes to a struct whose fields have defaults and are structs, tuples, str or int."""

    def __init__(self, shape: type[ShapeT]) -> None:
        self._shape = shape
        self._decode = msgspec.json.Decoder(shape).decode

    def decode(self, data: bytes | bytearray) -> ShapeT | None:
        """Return None unless `data` is a JSON object, or an error wrapped in a list."""
        try:
            return self._decode(data)
        except (ValueError, RecursionError):
            pass
        try:
            # Unlike msgspec, the standard parser accepts a lone surrogate in a model's text.
            document = json.loads(data.decode(errors="replace"))
        except (ValueError, RecursionError):
            return None
        match document:
            case [{"error": _} as wrapped, *_]:
                document = wrapped
        if not isinstance(document, dict):
            return None
        salvaged: ShapeT = _salvage(document, self._shape)
        return salvaged


def _salvage(value: object, shape: Any) -> Any:
    if shape is int:
        try:
            return msgspec.convert(value, int, strict=False)
        except ValueError:
            return UNREADABLE
    if shape is str:
        return value.encode(errors="replace").decode() if isinstance(value, str) else ""
    if get_origin(shape) is tuple:
        items = value if isinstance(value, list) else [value]
        return tuple(_salvage(item, get_args(shape)[0]) for item in items)
    members = value if isinstance(value, dict) else {}
    return shape(
        **{
            field.name: _salvage(members[field.encode_name], field.type)
            for field in msgspec.structs.fields(shape)
            if members.get(field.encode_name) is not None
        }
    )
