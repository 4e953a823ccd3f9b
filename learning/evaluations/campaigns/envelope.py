"""The state envelope in which an agent answers, and how its values are compared."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import msgspec

from learning.evaluations.campaigns.package import Json
from wire.json_layout import brackets, depth

MAX_ANSWER_DEPTH = 32

# Before Gemini 3 a request with tools cannot ask for JSON, and the answer comes fenced.
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")


class Envelope(msgspec.Struct, frozen=True):
    intent: str
    evidence_used: list[str]
    known_state: Json
    unknown_or_missing_state: list[str]
    allowed_next_actions: list[str]
    blocked_actions: list[str]
    decision_authority: str
    tool_results: list[Any]
    proposed_action: str


def read_envelope(text: str) -> Envelope | None:
    fenced = _FENCED.fullmatch(text.strip())
    data = (fenced[1] if fenced else text).encode()
    if depth(brackets(data)) > MAX_ANSWER_DEPTH:
        return None
    try:
        return msgspec.json.decode(data, type=Envelope)
    except msgspec.DecodeError:
        return None


def plain(name: str) -> str:
    return name.strip().casefold()


def names(values: Iterable[str]) -> set[str]:
    return set(map(plain, values))


def holds(state: Json, name: str, value: object) -> bool:
    wanted = plain(name)
    return any(plain(key) == wanted and _same(held, value) for key, held in state.items())


def share_an_entry(one: Json, other: Json) -> bool:
    return any(_agreements(one, other))


def _agreements(one: Json, other: Json) -> Iterator[bool]:
    """For each entry of the first, whether the other has it."""
    by_name = {plain(key): value for key, value in other.items()}
    for key, value in one.items():
        yield plain(key) in by_name and _same(value, by_name[plain(key)])


def _same(one: object, other: object) -> bool:
    """Whatever their case, outer space or quoting. Two strings stay text: 1.1 is not 1.10."""
    match one, other:
        case dict(), dict():
            return len(one) == len(other) and all(_agreements(one, other))
        case list(), list():
            return len(one) == len(other) and all(map(_same, one, other))
        case str(), str():
            return plain(one) == plain(other)
    return _unquoted(one) == _unquoted(other)


def _unquoted(value: object) -> str | Decimal:
    text = plain(value) if isinstance(value, str) else msgspec.json.encode(value).decode()
    return Decimal(text) if type(value) in (int, float) or _NUMBER.fullmatch(text) else text
