"""Reading JSON as Google's front end does: two spellings, null as absent, one object as a list."""

import functools
import re
from collections.abc import Collection
from typing import Any, TypeVar

import msgspec

from gateway.simulator.errors import GoogleError, bad_field, invalid

Message = dict[str, Any]
T = TypeVar("T")


def decode(body: bytes) -> Message:
    try:
        return msgspec.json.decode(body or b"{}", type=dict)
    except (ValueError, RecursionError) as error:
        raise invalid(f"Invalid JSON payload received. {error}") from error


def check_names(message: Message, known: Collection[str]) -> None:
    for name, value in message.items():
        if name in known:
            continue
        camel = next((each for each in known if _snake_case(each) == name), None)
        if camel is None:
            raise bad_field(
                f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.'
            )
        if value is not None and message.get(camel) is not None:
            raise bad_field(f'Invalid JSON payload received. Field "{name}" is set twice.')


def lookup(message: Message, name: str) -> Any:
    value = message.get(name)
    return message.get(_snake_case(name)) if value is None else value


def field(message: Message, name: str, kind: type[T]) -> T | None:
    value = lookup(message, name)
    if value is None or isinstance(value, kind):
        return value
    raise _invalid_value(name, value)


def child(message: Message, name: str) -> Message:
    return field(message, name, dict) or {}


def integer(message: Message, name: str) -> int | None:
    """An integer, which protobuf JSON may also write as a string or as `5.0`."""
    value = lookup(message, name)
    try:
        return None if value is None else msgspec.convert(value, int, strict=False)
    except msgspec.ValidationError as error:
        raise _invalid_value(name, value) from error


def repeated(message: Message, name: str, kind: type[T]) -> list[T]:
    value = lookup(message, name)
    if value is None:
        return []
    items = value if isinstance(value, list) else [value]
    for item in items:
        if not isinstance(item, kind):
            raise _invalid_value(name, item)
    return items


def _invalid_value(name: str, value: object) -> GoogleError:
    is_content = name in ("systemInstruction", "contents", "content")
    kind = " (type.googleapis.com/google.ai.generativelanguage.Content)" if is_content else ""
    shown = msgspec.json.encode(value).decode()[:100]
    return bad_field(f"Invalid value at '{_snake_case(name)}'{kind}, {shown}")


@functools.cache  # Only names written in this package come here.
def _snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)
