"""countTokens bodies. The two backends keep the system instruction in different places."""

import msgspec

from wire.json_layout import Edit, LayoutError, apply
from wire.request import Body, read_body
from wire.routes import Backend
from wire.span import Composition, compose

_COUNTED_BY_VERTEX = frozenset(
    {
        *("contents", "tools", "systemInstruction", "system_instruction"),
        *("generationConfig", "generation_config"),
    }
)
_COUNTED_BY_DEVELOPER_API = _COUNTED_BY_VERTEX | {
    *("toolConfig", "tool_config", "safetySettings", "safety_settings"),
    *("cachedContent", "cached_content"),
}


def project_count(body: Body, model: str, backend: Backend) -> tuple[bytes, list[str], list[str]]:
    """The countTokens body for a generation's, with the fields that it keeps and leaves out."""
    counted = _COUNTED_BY_VERTEX if backend == "vertex" else _COUNTED_BY_DEVELOPER_API
    slots = body.fields or {}
    kept = [name for name in slots if name in counted]
    fields = b",".join(body.data[slots[name].lead : slots[name].end] for name in kept)
    projected = b"{%b}" % fields
    if backend == "developer":
        projected = _wrapped(model, projected)
    return projected, kept, [name for name in slots if name not in counted]


def compose_count(body: Body, model: str, backend: Backend, skill_text: str | None) -> Composition:
    """The body that counts, on `backend`, what a generation with this skill would send."""
    try:
        slot = body.find("generateContentRequest", "generate_content_request")
    except LayoutError:
        return Composition(body.data)
    if slot is None:
        composed = compose(body, skill_text)
        if backend == "vertex" or not composed.gained_instruction:
            return composed
        # The Developer API takes a system instruction only inside this wrapper.
        if "model" in (body.fields or ()):
            wrapped = b'{"generateContentRequest":%b}' % composed.data
        else:
            wrapped = _wrapped(model, composed.data)
        return msgspec.structs.replace(composed, data=wrapped)
    if not body.text.startswith(b"{", slot.start):
        return Composition(body.data)
    inner = read_body(body.data[slot.start : slot.end])
    if backend == "vertex":
        return compose(_unwrapped(inner), skill_text)
    composed = compose(inner, skill_text)
    edit = Edit(slot.start, slot.end, composed.data)
    return msgspec.structs.replace(composed, data=apply(body.data, edit))


def _wrapped(model: str, data: bytes) -> bytes:
    fields = data.lstrip()[1:]
    return b'{"generateContentRequest":{"model":"models/%b",%b}' % (model.encode(), fields)


def _unwrapped(inner: Body) -> Body:
    if inner.fields is None:
        return inner
    kept = [slot for name, slot in inner.fields.items() if name in _COUNTED_BY_VERTEX]
    return read_body(b"{%b}" % b",".join(inner.data[slot.lead : slot.end] for slot in kept))
