"""The Interactions API: a request and a reply as generateContent."""

import msgspec

from wire.document import Object, count_of, fields, listed, model_id, parse_leniently, text_of
from wire.events import fold_reply
from wire.reply import MAX_QUERY_COUNT, Reading
from wire.translation import Folding, Translation, candidate, media_part, modality_counts, renamed

INTERACTION_ID = r"[A-Za-z0-9_=-]{1,512}"
SOURCE_FIELDS = ("uri",)

_MEDIA = ("image", "audio", "video", "document")
_MEDIA_FIELDS = frozenset({"type", "mime_type", "data", "uri", "annotations"})
_CONFIG = {
    "temperature": "temperature",
    "top_p": "topP",
    "seed": "seed",
    "stop_sequences": "stopSequences",
    "max_output_tokens": "maxOutputTokens",
}
_TRANSLATED_CONFIG = frozenset({*_CONFIG, "thinking_level", "thinking_summaries", "tool_choice"})
_OTHERS = {"cached_content": "cachedContent", "service_tier": "serviceTier"}
_TRANSLATED = frozenset(
    {
        *_OTHERS,
        *("input", "system_instruction", "tools", "generation_config", "safety_settings"),
        *("response_format", "response_mime_type", "response_modalities"),
        # These do not change the answer.
        *("model", "stream", "store", "background", "labels", "cache_control", "webhook_config"),
        *("previous_interaction_id", "continuation_token"),
    }
)
_SERVER_TOOLS = {"code_execution": "codeExecution", "google_search": "googleSearch"}
_USAGE = {
    "total_input_tokens": "promptTokenCount",
    "total_cached_tokens": "cachedContentTokenCount",
    "total_output_tokens": "candidatesTokenCount",
    "total_thought_tokens": "thoughtsTokenCount",
    "total_tool_use_tokens": "toolUsePromptTokenCount",
}
_USAGE_DETAILS = {
    "input_tokens_by_modality": "promptTokensDetails",
    "cached_tokens_by_modality": "cacheTokensDetails",
    "output_tokens_by_modality": "candidatesTokensDetails",
}
_RUNNING = ("", "queued", "in_progress")
_FINISH_REASONS = {
    "completed": "STOP",
    "requires_action": "STOP",
    "incomplete": "MAX_TOKENS",
    "requires_continuation": "CONTINUATION",
}
# The tools whose tokens no grounding fee pays for.
_BILLED_TOOLS = ("code_execution", "url_context", "file_search", "retrieval", "mcp_server")


def translate_interaction(request: Object) -> Translation:
    translation = Translation()
    if earlier := request.get("previous_interaction_id") or request.get("continuation_token"):
        # Whoever reads it must know that there were earlier turns, and so must a skill's scope.
        translation.note_missing_input("server_history")
        translation.add_parts("user", [{"text": f"[Earlier turns are not shown: {earlier}]"}])
        translation.add_parts("model", [{"text": "[Earlier answers are not shown.]"}])
    translation.instructions.append(text_of(request.get("system_instruction")))
    _add_steps(translation, listed(request.get("input")), "user")
    for tool in map(fields, listed(request.get("tools"))):
        if (kind := text_of(tool.get("type"))) == "function":
            translation.add_function(tool)
        else:
            translation.add_server_tool(_SERVER_TOOLS.get(kind, kind))
    _add_config(translation, fields(request.get("generation_config")))
    _add_formats(translation, request)
    translation.others |= renamed(request, _OTHERS)
    if settings := [_safety(fields(each)) for each in listed(request.get("safety_settings"))]:
        translation.others["safetySettings"] = settings
    if request.keys() - _TRANSLATED:
        translation.note_untranslated()
    return translation


def _add_steps(translation: Translation, steps: list[object], role: str) -> None:
    """Input is text, content, steps, or in its older form turns; and a reply is steps."""
    signature: Object = {}
    for item in steps:
        step = fields(item)
        kind = step.get("type")
        speaks = kind in ("model_output", "thought", "function_call") or step.get("role") == "model"
        if kind == "thought":
            signature = renamed(step, {"signature": "thoughtSignature"})
            summary = _parts(translation, listed(step.get("summary")))
            translation.add_parts("model", [part | {"thought": True} for part in summary])
            continue
        if kind in ("user_input", "model_output") or "role" in step:
            parts = _parts(translation, listed(step.get("content")))
        else:
            parts = _parts(translation, [item])
        if parts:
            parts[0] |= signature
        signature = {}
        translation.add_parts("model" if speaks or role == "model" else "user", parts)


def _parts(translation: Translation, contents: list[object]) -> list[Object]:
    parts: list[Object] = []
    for item in contents:
        content = fields(item)
        kind = content.get("type")
        if isinstance(item, str) or kind == "text":
            parts.append({"text": text_of(content.get("text", item))})
        elif kind in _MEDIA:
            mime_type = text_of(content.get("mime_type")) or f"{kind}/*"
            data, uri = text_of(content.get("data")), text_of(content.get("uri"))
            parts.append(media_part(mime_type, data=data, uri=uri))
            if content.keys() - _MEDIA_FIELDS:
                translation.note_untranslated()
        elif kind == "function_call":
            name = text_of(content.get("name"))
            translation.function_names[text_of(content.get("id"))] = name
            parts.append({"functionCall": {"name": name, "args": content.get("arguments", {})}})
        elif kind == "function_result":
            parts.append({"functionResponse": _response(translation, content)})
        else:
            translation.note_missing_input()
    return parts


def _response(translation: Translation, step: Object) -> Object:
    name = step.get("name") or translation.function_names.get(text_of(step.get("call_id")), "")
    result, media = step.get("result"), []
    if isinstance(result, list) and all(fields(each).get("type") for each in result):
        parts = _parts(translation, result)
        result = "".join(part.get("text", "") for part in parts)
        media = [part for part in parts if "text" not in part]
    response = {"name": name, "response": {"error" if step.get("is_error") else "result": result}}
    return response | {"parts": media} if media else response


def _add_config(translation: Translation, config: Object) -> None:
    translation.config |= renamed(config, _CONFIG)
    thinking = renamed(config, {"thinking_level": "thinkingLevel"})
    if config.get("thinking_summaries") == "auto":
        thinking["includeThoughts"] = True
    if thinking:
        translation.config["thinkingConfig"] = thinking
    choice = config.get("tool_choice")
    if allowed := fields(fields(choice).get("allowed_tools")):
        translation.choose_tools(allowed.get("mode", "auto"), listed(allowed.get("tools")))
    elif choice is not None:
        translation.choose_tools(choice, [])
    if config.keys() - _TRANSLATED_CONFIG:
        translation.note_untranslated()


def _add_formats(translation: Translation, request: Object) -> None:
    modalities = [text_of(each).upper() for each in listed(request.get("response_modalities"))]
    if request.get("response_mime_type") == "application/json":
        translation.ask_for_json(None)
    for written in listed(request.get("response_format")):
        answer = fields(written)
        if (kind := answer.get("type")) in _MEDIA:
            modalities.append(text_of(kind).upper())
            translation.note_untranslated()
        elif kind != "text":
            # In the older form it is the schema itself.
            translation.ask_for_json(written)
        elif "schema" in answer or answer.get("mime_type") == "application/json":
            translation.ask_for_json(answer.get("schema"))
    if modalities:
        translation.config["responseModalities"] = modalities


def _safety(setting: Object) -> Object:
    category = f"HARM_CATEGORY_{text_of(setting.get('type')).upper()}"
    return {"category": category, "threshold": text_of(setting.get("threshold")).upper()}


class _StreamedStep(msgspec.Struct):
    start: Object
    deltas: list[Object] = []

    def whole(self) -> Object:
        step, arguments = dict(self.start), []
        name = "summary" if step.get("type") == "thought" else "content"
        # Each item, with the pieces of text that follow it.
        runs: list[tuple[object, list[str]]] = []
        for item in [*map(fields, listed(step.get(name))), *self.deltas]:
            kind = item.get("type")
            content = fields(item.get("content")) if kind == "thought_summary" else item
            if kind == "thought_signature":
                step |= renamed(item, {"signature": "signature"})
            elif kind == "arguments_delta":
                arguments.append(text_of(item.get("arguments")))
            elif content.get("type") != "text":
                runs.append((content, []))
            elif runs and runs[-1][1]:
                runs[-1][1].append(text_of(content.get("text")))
            else:
                runs.append((content, [text_of(content.get("text"))]))
        if arguments:
            step["arguments"] = parse_leniently("".join(arguments).encode())
        return step | {name: ["".join(texts) if texts else item for item, texts in runs]}


class InteractionFolding(Folding):
    def __init__(self, *, with_content: bool = False) -> None:
        super().__init__(with_content=with_content)
        self._status = self._tier = ""
        self._queries: dict[str, int] = {}
        self._billed_tools = False
        self._steps: list[object] = []
        self._streamed: dict[int, _StreamedStep] = {}

    def add(self, event: Object) -> None:
        if "error" in event:
            self.error = fields(event["error"]) or {"message": ""}
        elif "step" in event or "delta" in event:
            self._add_piece(event)
        elif "index" not in event:
            self._add_state(fields(event.get("interaction", event)))

    def _add_piece(self, event: Object) -> None:
        index, start = count_of(event.get("index")), fields(event.get("step"))
        self._billed_tools |= text_of(start.get("type")).startswith(_BILLED_TOOLS)
        if not self.with_content:
            return
        if start:
            self._streamed[index] = _StreamedStep(start)
        elif index in self._streamed:
            self._streamed[index].deltas.append(fields(event.get("delta")))

    def _add_state(self, state: Object) -> None:
        self.response_id = text_of(state.get("id", state.get("interaction_id"))) or self.response_id
        self.model = model_id(state.get("model")) or self.model
        self._status = text_of(state.get("status")) or self._status
        self._tier = text_of(state.get("service_tier")) or self._tier
        steps = listed(state.get("steps", state.get("outputs")))
        kinds = [text_of(fields(step).get("type")) for step in steps]
        self._billed_tools |= any(kind.startswith(_BILLED_TOOLS) for kind in kinds)
        if steps and self.with_content:
            # A stored interaction repeats its input before its answer.
            asked = [i for i, kind in enumerate(kinds) if kind in ("user_input", "function_result")]
            self._steps = steps[asked[-1] + 1 :] if asked else steps
        if usage := fields(state.get("usage")):
            self.usage = renamed(usage, _USAGE) | {"serviceTier": self._tier}
            for name, details in renamed(usage, _USAGE_DETAILS).items():
                self.usage[name] = modality_counts(_counts(details, "modality", "tokens"))
            self._queries = _counts(usage.get("grounding_tool_count"), "type", "count")
        if self._status == "failed" and not self.usage:
            self.error = {"status": "INTERACTION_FAILED"}

    @property
    def ended(self) -> bool:
        return self._status not in _RUNNING

    def candidates(self) -> list[Object]:
        answer = Translation()
        steps = self._steps or [step.whole() for step in self._streamed.values()]
        _add_steps(answer, list(steps), "model")
        reason = _FINISH_REASONS.get(self._status, self._status.upper()) if self.ended else ""
        return [candidate(0, answer.last_parts(), reason)]

    def reading(self) -> Reading:
        reading = super().reading()
        searches, maps = (
            max(0, min(self._queries.get(tool, 0), MAX_QUERY_COUNT))
            for tool in ("google_search", "google_maps")
        )
        if reading.usage is None or not (searches or maps):
            return reading
        usage = msgspec.structs.replace(
            reading.usage,
            search_queries=searches,
            maps_queries=maps,
            grounding_tokens=0 if self._billed_tools else reading.usage.tool_tokens,
        )
        return msgspec.structs.replace(reading, usage=usage)


def read_ended_interaction(body: bytes) -> Reading | None:
    """None while it is still running."""
    folding = fold_reply(InteractionFolding(), body, streamed=False)
    return folding.reading() if folding.ended else None


def _counts(entries: object, name: str, count: str) -> dict[str, int]:
    return {text_of(e.get(name)): count_of(e.get(count)) for e in map(fields, listed(entries))}
