"""OpenAI's chat completions, as Google serves them: a request and a reply as generateContent."""

import mimetypes
from collections import defaultdict

import msgspec

from wire.document import Object, count_of, fields, listed, model_id, parse_leniently, text_of
from wire.translation import Folding, Translation, candidate, media_part, modality_counts, renamed

INSTRUCTION_ROLES = ("system", "developer")
SOURCE_FIELDS = ("url", "image_url", "audio_url", "video_url", "data", "file_data", "file_id")
MAX_CHOICES = 64

_CONFIG = {
    "temperature": "temperature",
    "top_p": "topP",
    "seed": "seed",
    "n": "candidateCount",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
    "max_tokens": "maxOutputTokens",
    "max_completion_tokens": "maxOutputTokens",
}
_TRANSLATED = frozenset(
    {
        *_CONFIG,
        *("messages", "stop", "modalities", "reasoning_effort", "response_format", "tools"),
        *("tool_choice", "web_search_options", "extra_body", "google", "service_tier"),
        # These do not change the answer.
        *("model", "stream", "stream_options", "parallel_tool_calls", "metadata", "store", "user"),
    }
)
_GOOGLE_OPTIONS = {"cached_content": "cachedContent", "safety_settings": "safetySettings"}
# Gemini 2.5 has no thinking levels, and Google gives it these budgets instead.
_THINKING_BUDGETS = {"none": 0, "minimal": 1024, "low": 1024, "medium": 8192, "high": 24_576}
_FINISH_REASONS = {"tool_calls": "STOP", "length": "MAX_TOKENS", "content_filter": "SAFETY"}


def translate_chat(request: Object, model: str) -> Translation:
    translation = Translation()
    for message in map(fields, listed(request.get("messages"))):
        _add_message(translation, message)
    _add_tools(translation, request)
    _add_config(translation, request, model)
    options = fields(fields(request.get("extra_body", request)).get("google"))
    translation.others |= renamed(options, _GOOGLE_OPTIONS)
    translation.others |= renamed(request, {"service_tier": "serviceTier"})
    if request.get("service_tier") in ("auto", "default"):
        del translation.others["serviceTier"]
    translation.config |= renamed(options, {"thinking_config": "thinkingConfig"})
    if request.keys() - _TRANSLATED or options.keys() - {*_GOOGLE_OPTIONS, "thinking_config"}:
        translation.note_untranslated()
    return translation


def _add_message(translation: Translation, message: Object) -> None:
    role = message.get("role")
    parts = [_part(each) for each in listed(message.get("content")) if each != ""]
    if None in parts:
        translation.note_missing_input()
    known = [part for part in parts if part is not None]
    texts = [part["text"] for part in known if "text" in part]
    if role in INSTRUCTION_ROLES:
        translation.instructions += texts
    elif role == "user":
        translation.add_parts("user", known)
    elif role == "assistant":
        for call in map(fields, listed(message.get("tool_calls"))):
            known.append(_call_part(call))
            translation.function_names[text_of(call.get("id"))] = known[-1]["functionCall"]["name"]
        translation.add_parts("model", known)
    elif role == "tool":
        name = translation.function_names.get(text_of(message.get("tool_call_id")), "")
        response = {"name": name, "response": {"result": "".join(texts)}}
        translation.add_parts("user", [{"functionResponse": response}])
        translation.add_parts("user", [part for part in known if "text" not in part])
    else:
        translation.note_missing_input()


def _part(content: object) -> Object | None:
    if isinstance(content, str):
        return {"text": content}
    part = fields(content)
    kind = text_of(part.get("type"))
    inner = fields(part.get(kind))
    match kind:
        case "text":
            return {"text": text_of(part.get("text"))}
        case "image_url":
            return _media(text_of(inner.get("url", part.get(kind))), "image/*")
        case "input_audio":
            audio_format = text_of(inner.get("format")).removeprefix("audio/")
            return _media(text_of(inner.get("data")), f"audio/{audio_format}")
        case "file" if "file_id" in inner:
            return media_part("", uri=text_of(inner["file_id"]))
        case "file":
            return _media(text_of(inner.get("file_data")), "application/pdf")
    return None


def _media(source: str, presumed_type: str) -> Object:
    """`source` is a data URL, another URL, or bare base64."""
    if source.startswith("data:"):
        head, _, data = source.removeprefix("data:").partition(",")
        return media_part(head.partition(";")[0], data=data)
    if "://" in source[:16] or presumed_type == "image/*":
        suffix = source.partition("?")[0].rpartition(".")[2].lower()
        return media_part(mimetypes.types_map.get(f".{suffix}", presumed_type), uri=source)
    return media_part(presumed_type, data=source)


def _call_part(call: Object) -> Object:
    function = fields(call.get("function"))
    arguments = parse_leniently(text_of(function.get("arguments")).encode())
    arguments = arguments if isinstance(arguments, dict) else {}
    google = fields(fields(call.get("extra_content")).get("google"))
    part = {"functionCall": {"name": text_of(function.get("name")), "args": arguments}}
    return part | renamed(google, {"thought_signature": "thoughtSignature"})


def _add_tools(translation: Translation, request: Object) -> None:
    for tool in map(fields, listed(request.get("tools"))):
        if "function" in tool:
            translation.add_function(fields(tool["function"]))
        else:
            translation.add_server_tool(text_of(tool.get("type")))
    if "web_search_options" in request:
        translation.add_server_tool("googleSearch")
    choice = request.get("tool_choice")
    if name := fields(fields(choice).get("function")).get("name"):
        translation.choose_tools("any", [name])
    elif choice is not None:
        translation.choose_tools(choice, [])


def _add_config(translation: Translation, request: Object, model: str) -> None:
    config = translation.config
    config |= renamed(request, _CONFIG)
    if "max_tokens" in request and "max_completion_tokens" in request:
        # The dearer one counts.
        limits = request["max_tokens"], request["max_completion_tokens"]
        config["maxOutputTokens"] = max(map(count_of, limits)) if all(map(count_of, limits)) else 0
    if "stop" in request:
        config["stopSequences"] = listed(request["stop"])
    if "modalities" in request:
        config["responseModalities"] = [text_of(m).upper() for m in listed(request["modalities"])]
    if effort := text_of(request.get("reasoning_effort")):
        if effort == "none" or model.startswith("gemini-2"):
            config["thinkingConfig"] = {"thinkingBudget": _THINKING_BUDGETS.get(effort, -1)}
        else:
            config["thinkingConfig"] = {"thinkingLevel": effort}
    answer = fields(request.get("response_format"))
    if answer.get("type") in ("json_object", "json_schema"):
        translation.ask_for_json(fields(answer.get("json_schema")).get("schema"))


class _Choice(msgspec.Struct):
    texts: list[str] = []
    # Each call as it was first given, with the pieces of its arguments.
    calls: list[tuple[Object, list[str]]] = []
    finish_reason: str = ""

    def add(self, message: Object) -> None:
        self.texts.append(text_of(message.get("content")))
        for call in map(fields, listed(message.get("tool_calls"))):
            function = fields(call.get("function"))
            # Google numbers calls unreliably, but only a call's first piece has its name.
            if function.get("name") or not self.calls:
                self.calls.append((call, []))
            self.calls[-1][1].append(text_of(function.get("arguments")))

    def parts(self) -> list[Object]:
        parts: list[Object] = [{"text": text}] if (text := "".join(self.texts)) else []
        for call, pieces in self.calls:
            function = fields(call.get("function")) | {"arguments": "".join(pieces)}
            parts.append(_call_part(call | {"function": function}))
        return parts


class ChatFolding(Folding):
    def __init__(self, *, with_content: bool = False) -> None:
        super().__init__(with_content=with_content)
        self._choices: dict[int, _Choice] = defaultdict(_Choice)
        self._listed = False

    def add(self, event: Object) -> None:
        self.response_id = text_of(event.get("id")) or self.response_id
        self.model = model_id(event.get("model")) or self.model
        # Embeddings come whole, with no choices to finish.
        self._listed |= event.get("object") == "list"
        if "error" in event:
            self.error = fields(event["error"]) or {"message": ""}
        if usage := fields(event.get("usage")):
            self.usage = _usage(usage) | renamed(event, {"service_tier": "serviceTier"})
        for each in map(fields, listed(event.get("choices"))):
            choice = self._choices[count_of(each.get("index")) % MAX_CHOICES]
            # Google's own reason can follow a colon.
            if reason := text_of(each.get("finish_reason")).rpartition(":")[2].strip():
                choice.finish_reason = _FINISH_REASONS.get(reason, reason.upper())
            if self.with_content:
                choice.add(fields(each.get("message", each.get("delta"))))

    @property
    def ended(self) -> bool:
        choices = self._choices.values()
        return all(choice.finish_reason for choice in choices) if choices else self._listed

    def candidates(self) -> list[Object]:
        return [candidate(i, c.parts(), c.finish_reason) for i, c in sorted(self._choices.items())]


def is_usage_alone(event: Object) -> bool:
    return "usage" in event and not event.get("choices")


def _usage(usage: Object) -> Object:
    """Google leaves thinking out of `completion_tokens`, so only the total shows it."""
    prompt, completion = count_of(usage.get("prompt_tokens")), usage.get("completion_tokens")
    given = fields(usage.get("prompt_tokens_details"))
    made = fields(usage.get("completion_tokens_details"))
    generated = max(count_of(usage.get("total_tokens")) - prompt, count_of(completion))
    thinking = count_of(made.get("reasoning_tokens")) or generated - count_of(completion)
    media = {"audio_tokens": "audio", "image_tokens": "image"}
    return {
        "promptTokenCount": prompt,
        "cachedContentTokenCount": count_of(given.get("cached_tokens")),
        "candidatesTokenCount": max(generated - thinking, 0),
        "thoughtsTokenCount": thinking,
        "promptTokensDetails": modality_counts(renamed(given, media)),
        "candidatesTokensDetails": modality_counts(renamed(made, media)),
    } | renamed(
        fields(fields(usage.get("extra_properties")).get("google")), {"traffic_type": "trafficType"}
    )
