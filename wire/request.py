"""A request's body, checked and laid out but never rewritten."""

import codecs
import re

import msgspec

from wire.json_layout import LayoutError, Slot, brackets, depth, members
from wire.media import MIN_OUTLINED_BYTES, Outline, outline

MAX_BODY_BYTES = 100 * 1024 * 1024
# Google's parser stops at 100 nested messages, and a message is at most two levels of JSON.
MAX_DEPTH = 200
MAX_CONTAINERS = 2_000_000

_NULL_INITIAL = ord("n")
# A surrogate pair, half of one, or any other escape.
_ESCAPE = re.compile(
    rb"\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|(\\u(?i:d[89a-f][0-9a-f]{2}))|\\."
)


class BodyError(ValueError):
    """The body is not a request. The message says why, and quotes none of it."""


class Body(msgspec.Struct, frozen=True, gc=False):
    data: bytes
    # What we parse: `data`, or a copy of the same length with its broken escapes mended.
    text: bytes
    # Where each top-level field lies. None if one is repeated, since we cannot know which of
    # the two Google would read.
    fields: dict[str, Slot] | None
    # Of a large body.
    outline: Outline | None = None

    @property
    def brief(self) -> bytes:
        """`text`, with a large body's inline media set aside."""
        return self.outline.text if self.outline else self.text

    def find(self, camel_case: str, snake_case: str) -> Slot | None:
        """The field in whichever spelling it has; LayoutError if that is in doubt."""
        if self.fields is None:
            raise LayoutError
        if snake_case in self.fields:
            if camel_case in self.fields and camel_case != snake_case:
                raise LayoutError
            slot = self.fields[snake_case]
        elif camel_case in self.fields:
            slot = self.fields[camel_case]
        else:
            return None
        # A field that is null counts as absent, as it does for Google.
        return None if self.text[slot.start] == _NULL_INITIAL else slot


def read_body(data: bytes) -> Body:
    data = data.removeprefix(codecs.BOM_UTF8)
    brief = outline(data) if len(data) >= MIN_OUTLINED_BYTES else None
    checked = brief.text if brief else data
    if not checked.isascii():
        _check_encoding(checked, data)
    _check_nesting(checked)
    try:
        return _lay_out(data, data, brief)
    except BodyError:
        # JavaScript that cuts a string inside an emoji sends half a surrogate pair. That is JSON,
        # though our parser refuses it, so Google decides.
        if b"\\ud" not in data and b"\\uD" not in data:
            raise
        return _lay_out(
            data, _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], data), None
        )


def _check_encoding(outlined: bytes, data: bytes) -> None:
    try:
        try:
            outlined.decode()
        except UnicodeDecodeError:
            # It fails too, and at the place that the client can find.
            data.decode()
    except UnicodeDecodeError as error:
        raise BodyError(f"The body is not UTF-8 (byte {error.start}).") from None


def _check_nesting(data: bytes) -> None:
    opened = data.count(b"{") + data.count(b"[")
    if opened > MAX_CONTAINERS:
        raise BodyError(f"The body has more than {MAX_CONTAINERS} opening brackets.")
    if opened > MAX_DEPTH and depth(brackets(data)) > MAX_DEPTH:
        raise BodyError(f"The body is nested more than {MAX_DEPTH} levels deep.")


def _lay_out(data: bytes, text: bytes, brief: Outline | None) -> Body:
    try:
        return Body(data, text, members(text, Slot(0, 0, len(text))), brief)
    except LayoutError as error:
        if error.__cause__ is None:
            return Body(data, text, None, brief)
        cause = error.__cause__ if text.strip() else "it is empty"
        raise BodyError(f"The body is not a JSON object: {cause}.") from None
