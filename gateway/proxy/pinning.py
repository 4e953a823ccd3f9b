"""The pin phase: which skill this call gets, and the bytes that every attempt will send."""

import re

from gateway.proxy.call import Call, Gateway
from ledger.clock import now_ms
from wire.errors import GoogleError, refuses_system_instruction

MAX_REMEMBERED_MODELS = 1_000

_TAKES_NO_INSTRUCTION = re.compile(r"^gemma-[123]|-tts\b")


def pin(gateway: Gateway, call: Call) -> None:
    skill, model = call.caller.endpoint.skill, call.request.route.model
    if skill is not None and (
        skill.expires_at_ms <= now_ms()
        or model in gateway.models_without_instructions
        or _TAKES_NO_INSTRUCTION.search(model)
    ):
        skill = None
    backend = call.credentials[0].backend
    call.outbound = call.dialect.prepare(call.request, backend, skill.text if skill else None)
    composition = call.outbound.composition
    call.skill = skill if composition and composition.span else None


def unpin(gateway: Gateway, call: Call, error: GoogleError | None) -> bool:
    """If Google refused an instruction that only we added, go on without it, and say so."""
    composition = call.outbound.composition
    if not (composition and composition.gained_instruction):
        return False
    if error is None or not refuses_system_instruction(error):
        return False
    if len(gateway.models_without_instructions) < MAX_REMEMBERED_MODELS:
        gateway.models_without_instructions.add(call.request.route.model)
    return True


def drop_skill(call: Call) -> None:
    call.outbound = call.dialect.prepare(call.request, call.credential.backend, None)
    call.skill = None
