"""The pin phase: which skill this call gets, and the bytes that every attempt will send."""

import functools
import re

from gateway.proxy.call import Call, Gateway
from ledger.clock import now_ms
from wire.errors import GoogleError, refuses_system_instruction

MAX_REMEMBERED_REFUSERS = 10_000

_takes_no_instruction = functools.lru_cache(1024)(
    re.compile(r"^gemma-[123]|-tts\b|embedding").search
)


def pin(gateway: Gateway, call: Call) -> None:
    skill, model = call.caller.endpoint.skill, call.request.route.model
    if skill is not None and (
        skill.expires_at_ms <= now_ms()
        or (call.caller.endpoint.id, model) in gateway.instruction_refusers
        or _takes_no_instruction(model)
    ):
        skill = None
    backend = call.credentials[0].backend
    call.outbound = call.dialect.prepare(call.request, backend, skill.text if skill else None)
    composition = call.outbound.composition
    call.skill = skill if composition and composition.span else None


def skill_was_refused(call: Call, error: GoogleError | None) -> bool:
    """Whether Google refused an instruction that only we added."""
    composition = call.outbound.composition
    if not (composition and composition.gained_instruction):
        return False
    return error is not None and refuses_system_instruction(error)


def remember_refusal(gateway: Gateway, call: Call) -> None:
    """Only for a call that then worked without the skill: an error can quote the client's words."""
    if len(gateway.instruction_refusers) < MAX_REMEMBERED_REFUSERS:
        gateway.instruction_refusers.add((call.caller.endpoint.id, call.request.route.model))


def drop_skill(call: Call) -> None:
    call.outbound = call.dialect.prepare(call.request, call.credential.backend, None)
    call.skill = None
