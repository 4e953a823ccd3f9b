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
        fields = composed.data.lstrip()[1:]
        wrapped = b'{"generateContentRequest":{"model":"models/%b",%b}' % (model.encode(), fields)
        return msgspec.structs.replace(composed, data=wrapped)
    if not body.text.startswith(b"{", slot.start):
        return Composition(body.data)
    inner = read_body(body.data[slot.start : slot.end])
    if backend == "vertex":
        return compose(_unwrapped(inner), skill_text)
    composed = compose(inner, skill_text)
    edit = Edit(slot.start, slot.end, composed.data)
    return msgspec.structs.replace(composed, data=apply(body.data, edit))


def _unwrapped(inner: Body) -> Body:
    if inner.fields is None:
        return inner
    kept = [slot for name, slot in inner.fields.items() if name in _COUNTED_BY_VERTEX]
    return read_body(b"{%b}" % b",".join(inner.data[slot.lead : slot.end] for slot in kept))
