"""A value that fits a schema, in Gemini's OpenAPI dialect or in JSON Schema."""

import math
from types import MappingProxyType
from typing import Any

from gateway.simulator.errors import invalid
from gateway.simulator.protojson import Message, child, field, integer, lookup, repeated

MAX_SIZE = 100_000  # Values and characters in one instance.
FULL_DEPTH = 8  # Below this, whatever is optional is left out, so that recursive schemas end.
MAX_DEPTH = 64

_FORMATS = MappingProxyType(
    {
        "date-time": "2027-01-01T00:00:00Z",
        "date": "2027-01-01",
        "time": "00:00:00Z",
        "duration": "PT1S",
        "email": "simulated@example.com",
        "uri": "https://example.com/simulated",
        "uuid": "00000000-0000-4000-8000-000000000000",
    }
)


def instance_of(schema: Message) -> object:
    return _Builder(schema).build(schema, 0)


class _Builder:
    def __init__(self, root: Message) -> None:
        self._root = root
        self._size = 0

    def build(self, schema: object, depth: int) -> object:
        self._grow(1)
        if depth > MAX_DEPTH:
            raise invalid("The schema is nested too deeply, or refers to itself without end.")
        if not isinstance(schema, dict):  # JSON Schema's `true`, or no schema at all.
            return "simulated"
        if "const" in schema:
            return schema["const"]
        if choices := repeated(schema, "enum", object):
            return choices[0]
        if depth > FULL_DEPTH and schema.get("nullable"):
            return None
        if (inner := self._unwrap(schema, depth)) is not None:
            return self.build(inner, depth + 1)
        return self._build_typed(schema, depth)

    def _unwrap(self, schema: Message, depth: int) -> Message | None:
        """The schema with one reference or combinator resolved, or None if it has none."""
        if reference := field(schema, "$ref", str) or field(schema, "ref", str):
            return self._resolve(reference)
        if options := repeated(schema, "anyOf", dict) or repeated(schema, "oneOf", dict):
            nulls = [option for option in options if _type_of(option) == "null"]
            inner = nulls[0] if nulls and depth > FULL_DEPTH else options[0]
            return _merge([schema, inner], without=("anyOf", "any_of", "oneOf", "one_of"))
        if members := repeated(schema, "allOf", dict):
            resolved = [self._resolve(str(m["$ref"])) if "$ref" in m else m for m in members]
            return _merge([schema, *resolved], without=("allOf", "all_of"))
        return None

    def _resolve(self, reference: str) -> Message:
        target = self._root
        for name in reference.split("/")[1:]:
            if not isinstance(target.get(name), dict):
                raise invalid(f"The schema's reference {reference} leads nowhere.")
            target = target[name]
        return target

    def _build_typed(self, schema: Message, depth: int) -> object:
        match _type_of(schema):
            case "object":
                properties = child(schema, "properties")
                required = repeated(schema, "required", str)
                names = required if depth > FULL_DEPTH else dict.fromkeys([*properties, *required])
                return {name: self.build(properties.get(name), depth + 1) for name in names}
            case "array":
                prefix = repeated(schema, "prefixItems", object)
                count = self._length(schema, "Items", len(prefix) or int(depth <= FULL_DEPTH))
                items = [*prefix, *[schema.get("items")] * count][:count]
                return [self.build(item, depth + 1) for item in items]
            case "integer":
                return int(_number(schema, whole=True))
            case "number":
                return _number(schema, whole=False)
            case "boolean":
                return True
            case "null":
                return None
        text = _FORMATS.get(field(schema, "format", str) or "", "simulated")
        length = self._length(schema, "Length", len(text))
        return text.ljust(length, ".")[:length]

    def _length(self, schema: Message, unit: str, preferred: int) -> int:
        most = integer(schema, f"max{unit}")
        length = max(preferred, integer(schema, f"min{unit}") or 0)
        length = length if most is None else max(0, min(length, most))
        self._grow(length)
        return length

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > MAX_SIZE:
            raise invalid("The schema asks for a larger value than the simulator builds.")


def _merge(schemas: list[Message], without: tuple[str, ...]) -> Message:
    """All the schemas as one, less the combinator of the first."""
    merged = {name: value for name, value in schemas[0].items() if name not in without}
    for schema in schemas[1:]:
        properties = child(merged, "properties") | child(schema, "properties")
        required = repeated(merged, "required", str) + repeated(schema, "required", str)
        merged |= schema | {"properties": properties, "required": required}
    return merged


def _type_of(schema: Message) -> str:
    if names := [name.lower() for name in repeated(schema, "type", str)]:
        return next((name for name in names if name != "null"), "null")
    return "object" if schema.get("properties") else "array" if "items" in schema else "string"


def _number(schema: Message, *, whole: bool) -> float:
    """The allowed number nearest to 1."""
    low, high = _bound(schema, "minimum", -math.inf), _bound(schema, "maximum", math.inf)
    above = _bound(schema, "exclusiveMinimum", -math.inf)
    below = _bound(schema, "exclusiveMaximum", math.inf)
    floor, ceiling = max(low, above), min(high, below)
    step = _bound(schema, "multipleOf", 0)
    nearest = min(max(1, floor), ceiling)
    unit = step if step > 0 else 1
    candidates = [(nearest // unit + offset) * unit for offset in (0, 1, -1)]
    if not whole and not step:
        candidates += [nearest, (floor + ceiling) / 2]
    return next((n for n in candidates if low <= n <= high and above < n < below), nearest)


def _bound(schema: Message, name: str, default: float) -> float:
    value: Any = lookup(schema, name)
    return value if type(value) in (int, float) and abs(value) < 2**63 else default
