"""Ending a JSON object that was cut short after its first bytes had been relayed.

A client that meets broken JSON raises a parse error and never reads the error that follows it.
Merely closing the brackets would be worse: half a function call would pass for a whole one. So
the ending also repeats each top-level key with null, and parsers keep a key's last value.
"""

import json
import re

_UP_TO_BRACKET = re.compile(rb'(?:[^"{}\[\]]++|"(?:[^"\\]++|\\.)*+")*+', re.DOTALL)
_WHOLE_CHARACTERS = re.compile(rb'"(?:[^"\\]++|\\u[0-9a-fA-F]{4}|\\[^u])*+')
_LAST_SEQUENCE = re.compile(rb"[\xc2-\xf4][\x80-\xbf]*\Z")


def voiding_end(partial: bytes, error: bytes) -> bytes:
    """The bytes that turn `partial` into a valid object that says nothing.

    If it was itself an error, it becomes `error`, a whole error body. The result is empty when
    `partial` is whole already, or is not the start of a JSON object.
    """
    closers, string_start = _open_brackets(partial)
    if not closers.endswith(b"}"):
        return b""
    string_end = b"" if string_start is None else _string_end(partial, string_start)
    for filler in _fillers(partial):
        end = string_end + filler + closers
        try:
            keys = json.loads((partial + end).decode(errors="replace"))
        except (ValueError, RecursionError):
            continue
        members = (
            error[1:-1] if key == "error" else json.dumps(key).encode() + b":null" for key in keys
        )
        return end[:-1] + b"".join(b"," + member for member in members) + b"}"
    return b""


def _open_brackets(partial: bytes) -> tuple[bytes, int | None]:
    """The closing brackets that are owed, and where an unclosed string starts."""
    owed = bytearray()
    position = 0
    while match := _UP_TO_BRACKET.match(partial, position):
        position = match.end()
        mark = partial[position : position + 1]
        if mark in (b"", b'"'):
            break
        if mark in b"{[":
            owed += b"}" if mark == b"{" else b"]"
        else:
            del owed[-1:]
        position += 1
    return bytes(owed[::-1]), position if position < len(partial) else None


def _string_end(partial: bytes, start: int) -> bytes:
    """Finish a cut escape or UTF-8 sequence, then the string."""
    whole = _WHOLE_CHARACTERS.match(partial, start)
    if whole and whole.end() < len(partial):
        return b"\\u0000"[len(partial) - whole.end() :] + b'"'
    sequence = _LAST_SEQUENCE.search(partial[-4:])
    if sequence is None:
        return b'"'
    lead = sequence[0][0]
    # After E0 and F0, the lowest continuation bytes would make an overlong form.
    padding = b"\xa0" if lead in (0xE0, 0xF0) else b"\x80"
    length = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    return padding * (length - len(sequence[0])) + b'"'


def _fillers(partial: bytes) -> list[bytes]:
    """What may be missing before the brackets: nothing, a value, a member, or half a literal."""
    literal_ends = [
        literal[cut:]
        for literal in (b"true", b"false", b"null")
        for cut in range(1, len(literal))
        if partial.endswith(literal[:cut])
    ]
    return [b"", b"0", b":0", b'"":0', *literal_ends]
