"""The pin phase: which skill this call gets, and the bytes that every attempt will send."""

import functools
import re

import msgspec

from gateway.proxy.call import Call, Gateway
from learning.evidence.contents import read_contents
from learning.evidence.lanes import conversation_key
from learning.skills.lineup import in_canary_arm
from ledger.clock import now_ms
from wire.errors import GoogleError, refuses_system_instruction
from wire.scope import shape_of
from wire.skill import Skill

MAX_REMEMBERED_REFUSERS = 10_000

_takes_no_instruction = functools.lru_cache(1024)(
    re.compile(r"^gemma-[123]|-tts\b|embedding").search
)


def pin(gateway: Gateway, call: Call) -> None:
    endpoint, model, body = call.caller.endpoint, call.request.route.model, call.request.body
    skills = endpoint.skills
    if (
        body is None
        or (endpoint.id, model) in gateway.instruction_refusers
        or _takes_no_instruction(model)
    ):
        _prepare(call, None)
    elif skills.learned is None and skills.canary is None:
        _prepare(call, skills.manual)
    else:
        shape = shape_of(model, body.brief)
        _prepare(call, skills.released_for(shape))
        canary = None if call.is_reference else skills.canary
        if canary and call.request.generates and canary.covers(shape):
            _give_arm(call, canary, body.text)


def _prepare(call: Call, skill: Skill | None) -> None:
    if skill is not None and skill.expires_at_ms <= now_ms():
        skill = None
    backend = call.credentials[0].backend
    call.outbound = call.dialect.prepare(call.request, backend, skill.text if skill else None)
    composition = call.outbound.composition
    call.skill = skill if composition and composition.span else None


def _give_arm(call: Call, canary: Skill, request: bytes) -> None:
    control, baseline = call.outbound, call.skill
    _prepare(call, canary)
    if call.skill is None:
        # A call that cannot carry the canary is no control for those that can.
        call.outbound, call.skill = control, baseline
        return
    call.canary_revision = canary.revision
    if not in_canary_arm(canary, _conversation(call, request)):
        # The arms must differ in the skill alone, and gaining one can change the API version.
        call.outbound = msgspec.structs.replace(control, version=call.outbound.version)
        call.skill = baseline


def _conversation(call: Call, request: bytes) -> int:
    if call.session_id:
        return call.session_key
    contents = read_contents(request)
    return conversation_key(call.caller.endpoint.keys.turn_keys(contents.turns), contents.roles)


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
