"""Reading a generation request: what Google refuses, and what it counts."""

from types import MappingProxyType

import msgspec

from gateway.simulator.catalog import Model
from gateway.simulator.errors import invalid
from gateway.simulator.protojson import Message, check_names, child, field, repeated
from gateway.simulator.routes import Route

BYTES_PER_TOKEN = 4
CACHED_TOKENS = 4096
MEDIA_TOKENS = MappingProxyType({"IMAGE": 258, "AUDIO": 320, "VIDEO": 2630, "DOCUMENT": 258})

_SHARED_FIELDS = frozenset(
    {
        "model",
        "contents",
        "systemInstruction",
        "generationConfig",
        "safetySettings",
        "tools",
        "toolConfig",
        "cachedContent",
        "continuationToken",
        "labels",
        "serviceTier",
    }
)
_DEVELOPER_FIELDS = _SHARED_FIELDS | {"store", "cacheControl"}
_VERTEX_FIELDS = _SHARED_FIELDS | {"modelArmorConfig", "outputConfig"}


class Turn(msgspec.Struct):
    role: str
    parts: list[Message]

    def has(self, kind: str) -> bool:
        return any(field(part, kind, dict) is not None for part in self.parts)


class Prompt(msgspec.Struct):
    instruction: Turn | None
    turns: list[Turn]
    tools: list[Message]
    tool_config: Message
    config: Message
    tokens: dict[str, int]  # By modality, the cached ones included.
    cached_tokens: int


def read_prompt(body: Message, route: Route, model: Model) -> Prompt:
    check_names(body, _VERTEX_FIELDS if route.vertex else _DEVELOPER_FIELDS)
    instruction = _read_instruction(body, route, model)
    contents = repeated(body, "contents", dict)
    if not contents:
        raise invalid("* GenerateContentRequest.contents: contents is not specified\n")
    turns = [read_turn(content, f"contents[{i}]") for i, content in enumerate(contents)]
    tools = repeated(body, "tools", dict)
    tool_config = child(body, "toolConfig")
    cached_tokens = CACHED_TOKENS if field(body, "cachedContent", str) else 0
    if cached_tokens and (instruction or tools or tool_config):
        raise invalid(
            "Tool config, tools and system instruction should not be set in the request when "
            "using cached content."
            if route.vertex
            else "CachedContent can not be used with GenerateContent request setting "
            "system_instruction, tools or tool_config."
        )
    tokens = count_turns([instruction, *turns] if instruction else turns)
    if tools or cached_tokens:
        tokens["TEXT"] = tokens.get("TEXT", 0) + cached_tokens + sum(map(count_json, tools))
    config = child(body, "generationConfig")
    return Prompt(instruction, turns, tools, tool_config, config, tokens, cached_tokens)


def read_turn(content: Message, where: str) -> Turn:
    parts = repeated(content, "parts", dict)
    if not parts:
        raise invalid(f"* {where}.parts: contents.parts must not be empty.\n")
    return Turn(field(content, "role", str) or "user", parts)


def _read_instruction(body: Message, route: Route, model: Model) -> Turn | None:
    content = field(body, "systemInstruction", dict)
    if content is None:
        return None
    if route.stable_only:
        raise invalid("Developer instruction is not enabled for api version v1")
    if not model.takes_instructions:
        raise invalid(f"Developer instruction is not enabled for models/{model.id}")
    return read_turn(content, "system_instruction")


def check_signatures(turns: list[Turn]) -> None:
    """Since the user last spoke, the first function call of each model turn must be signed."""
    for turn in reversed(turns):
        if turn.role == "model":
            calls = (part for part in turn.parts if child(part, "functionCall"))
            first = next(calls, None)
            if first is not None and not field(first, "thoughtSignature", str):
                raise invalid("Function call is missing a thought_signature in functionCall parts.")
        elif not turn.has("functionResponse"):
            return


def count_turns(turns: list[Turn]) -> dict[str, int]:
    tokens: dict[str, int] = {}
    for turn in turns:
        for part in turn.parts:
            modality, count = _count_part(part)
            tokens[modality] = tokens.get(modality, 0) + count
    return tokens


def _count_part(part: Message) -> tuple[str, int]:
    if (text := field(part, "text", str)) is not None:
        return "TEXT", count_text(text)
    if media := child(part, "inlineData") or child(part, "fileData"):
        family = (field(media, "mimeType", str) or "").partition("/")[0].upper()
        modality = family if family in MEDIA_TOKENS else "DOCUMENT"
        return modality, MEDIA_TOKENS[modality]
    return "TEXT", count_json(part)


def count_text(text: str) -> int:
    return -(-len(text.encode()) // BYTES_PER_TOKEN)


def count_json(value: object) -> int:
    return count_text(msgspec.json.encode(value).decode())


def token_details(tokens: dict[str, int]) -> list[dict[str, object]]:
    return [{"modality": modality, "tokenCount": n} for modality, n in tokens.items() if n]
