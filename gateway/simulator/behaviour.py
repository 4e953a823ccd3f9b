"""What the simulated model says. It depends on the request and the settings alone."""

import base64

import msgspec

from gateway.simulator.catalog import Model
from gateway.simulator.errors import invalid
from gateway.simulator.messages import Settings
from gateway.simulator.model.roles import play
from gateway.simulator.prompts import BYTES_PER_TOKEN, Prompt, count_json, count_text
from gateway.simulator.protojson import Message, child, field, integer, repeated
from gateway.simulator.schemas import instance_of

_FILLER = "No model wrote this text; the simulator repeats it to fill the answer. "


class Output(msgspec.Struct):
    part: Message | None
    tokens: int
    thought_tokens: int
    finish_reason: str = "STOP"


def respond(
    prompt: Prompt, model: Model, settings: Settings, digest: str, scripted_text: str | None
) -> Output:
    """`digest` identifies the request, so that different requests get different answers."""
    limit = integer(prompt.config, "maxOutputTokens")
    if limit is not None and limit < 1:
        raise invalid("* generation_config.max_output_tokens: must be positive.\n")
    thought_tokens = _think(prompt, model, settings, limit)
    # Thoughts count against the limit, as they do at Google.
    room = None if limit is None else limit - thought_tokens
    if scripted_text is None and (call := _function_call(prompt)):
        tokens = count_json(call)
        if room is not None and tokens > room:
            return Output(None, 0, thought_tokens, "MAX_TOKENS")
        signature = base64.b64encode(f"simulated:{digest}".encode()).decode()
        return Output({"functionCall": call, "thoughtSignature": signature}, tokens, thought_tokens)
    text = _text(prompt, settings, digest) if scripted_text is None else scripted_text
    tokens = count_text(text)
    if room is not None and tokens > room:
        text = text.encode()[: room * BYTES_PER_TOKEN].decode(errors="ignore")
        return Output({"text": text}, room, thought_tokens, "MAX_TOKENS")
    return Output({"text": text}, tokens, thought_tokens)


def _think(prompt: Prompt, model: Model, settings: Settings, limit: int | None) -> int:
    tokens = settings.thought_tokens if model.thinks else 0
    budget = integer(child(prompt.config, "thinkingConfig"), "thinkingBudget")
    if budget is not None and budget >= 0:
        tokens = min(tokens, budget)
    # Most of a small limit is left for the answer.
    return tokens if limit is None else min(tokens, limit // 4)


def _function_call(prompt: Prompt) -> Message | None:
    if not prompt.tools or prompt.turns[-1].has("functionResponse"):
        return None
    calling = child(prompt.tool_config, "functionCallingConfig")
    if (field(calling, "mode", str) or "").upper() == "NONE":
        return None
    allowed = set(repeated(calling, "allowedFunctionNames", str))
    for tool in prompt.tools:
        for function in repeated(tool, "functionDeclarations", dict):
            name = field(function, "name", str)
            if not allowed or name in allowed:
                schema = child(function, "parameters") or child(function, "parametersJsonSchema")
                return {"name": name, "args": instance_of(schema) if schema else {}}
    return None


def _text(prompt: Prompt, settings: Settings, digest: str) -> str:
    if (understood := play(prompt)) is not None:
        return understood
    config = prompt.config
    media_type = field(config, "responseMimeType", str)
    if schema := child(config, "responseSchema") or child(config, "responseJsonSchema"):
        value = instance_of(schema)
        return str(value) if media_type == "text/x.enum" else msgspec.json.encode(value).decode()
    size = settings.answer_bytes
    filler = _FILLER * (size // len(_FILLER) + 1)
    text = f"This is a simulated answer ({digest}). {filler}"[:size]
    if media_type == "application/json":
        return msgspec.json.encode({"answer": text}).decode()
    return text
