"""Replaying one arm of one stored request. The arms differ in the skill, and in nothing else."""

from learning.calls.model import Answer, Ask, ModelCall, seed_of
from learning.evidence.members import Member
from wire.json_layout import Edit, LayoutError, Slot, apply, members
from wire.request import BodyError, read_body
from wire.span import compose


async def replay(
    ask: Ask,
    step: str,
    binding_id: str,
    member: Member,
    request: bytes,
    skill_text: str | None,
    draw: int = 0,
) -> Answer:
    """Unary, even if the original was streamed. The arms of one `draw` share a seed."""
    body = compose(read_body(_seeded(request, seed_of(f"{member.id}:{draw}"))), skill_text).data
    call = ModelCall(binding_id, "validation_replay", member.model, body, (member.id,))
    return await ask(step, call)


def can_replay(request: bytes) -> bool:
    """Whether it can take both a seed and a skill."""
    try:
        return compose(read_body(_seeded(request, 0)), "skill").span is not None
    except (BodyError, LayoutError):
        return False


def _seeded(request: bytes, seed: int) -> bytes:
    """A seed of the application's own is one of its settings, and stays."""
    body, member = read_body(request), b'"seed":%d' % seed
    fields = body.fields or {}
    if config := body.find("generationConfig", "generation_config"):
        settings = members(body.text, config)
        if (own := settings.get("seed")) is None:
            edit = _first_member(config, member, others=bool(settings))
        elif body.text.startswith(b"null", own.start):
            edit = Edit(own.lead, own.end, member)
        else:
            return body.data
    elif null := fields.get("generationConfig") or fields.get("generation_config"):
        edit = Edit(null.start, null.end, b"{%b}" % member)
    else:
        whole = Slot(0, body.text.index(b"{"), len(body.text))
        edit = _first_member(whole, b'"generationConfig":{%b}' % member, others=bool(fields))
    return apply(body.data, edit)


def _first_member(within: Slot, member: bytes, *, others: bool) -> Edit:
    return Edit(within.start + 1, within.start + 1, member + b"," * others)
