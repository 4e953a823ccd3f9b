"""What a request's body says about its cost, and about the resources that it points at."""

import json
import re
from collections.abc import Mapping

import msgspec

from wire.document import text_of
from wire.json_layout import LayoutError, Slot
from wire.references import REFERRING_FIELDS, VOICE_FIELDS, folded, referenced_name
from wire.request import Body
from wire.usage import Demand

_NAMING_FIELDS = REFERRING_FIELDS | VOICE_FIELDS
# The fields whose strings can change what a survey finds. Names are `folded`.
READ_FIELDS = _NAMING_FIELDS | {
    *("candidatecount", "maxoutputtokens", "mimetype", "responsemodalities", "thinkingbudget")
}
# What is inside these is the application's own data, and means nothing to Google.
_FREE_FORM = frozenset(
    {
        "args",
        "functiondeclarations",
        "labels",
        "partmetadata",
        "response",
        "responsejsonschema",
        "responseschema",
        "schema",
    }
)

# Most bodies are text alone. They have only these fields and none of these traces.
_PLAIN_FIELDS = frozenset(
    {
        *("contents", "labels", "tools", "serviceTier", "service_tier"),
        *("generationConfig", "generation_config", "safetySettings", "safety_settings"),
        *("systemInstruction", "system_instruction", "toolConfig", "tool_config"),
    }
)
# These end both spellings of `inlineData` and `fileData`.
_TRACES = (b'Data"', b'_data"')
_ESCAPED_LETTER = re.compile(rb"\\u00[4-7]")
_FUNCTION_TOOLS = frozenset({"functionDeclarations", "function_declarations"})

# What a call uses when it asks for a service account and names none.
_DEFAULT_ACCOUNT = "serviceAccounts/default"
_NO_REFERENCES: frozenset[str] = frozenset()


class _Thinking(msgspec.Struct, frozen=True, gc=False):
    camel_budget: int = msgspec.field(name="thinkingBudget", default=0)
    thinking_budget: int = 0


_NO_THINKING = _Thinking()


class _Config(msgspec.Struct, frozen=True, gc=False):
    """Both spellings of each field. Where a body has both, the dearer one counts."""

    camel_limit: int | None = msgspec.field(name="maxOutputTokens", default=None)
    max_output_tokens: int | None = None
    camel_count: int | None = msgspec.field(name="candidateCount", default=None)
    candidate_count: int | None = None
    camel_thinking: _Thinking | None = msgspec.field(name="thinkingConfig", default=None)
    thinking_config: _Thinking | None = None
    camel_modalities: list[str] | None = msgspec.field(name="responseModalities", default=None)
    response_modalities: list[str] | None = None
    camel_format: msgspec.Raw = msgspec.field(name="responseFormat", default=msgspec.Raw())
    response_format: msgspec.Raw = msgspec.Raw()
    camel_speech: msgspec.Raw = msgspec.field(name="speechConfig", default=msgspec.Raw())
    speech_config: msgspec.Raw = msgspec.Raw()


_DEFAULT_CONFIG = _Config()
# Google's most, for a configuration that we cannot read.
_DEAREST_CONFIG = _Config(candidate_count=8)
# Not strict: Google takes "100" and 100.0 for 100.
_decode_config = msgspec.json.Decoder(_Config, strict=False).decode
_Tool = dict[str, msgspec.Raw]
_decode_tools = msgspec.json.Decoder(list[_Tool] | _Tool).decode


class _Findings:
    """What a walk over the whole body turns up."""

    def __init__(self, set_aside: Mapping[str, tuple[int, str]]) -> None:
        self._set_aside = set_aside
        self.references: set[str] = set()
        self.by_reference = self.server_tools = False
        self.images = self.image_bytes = self.other_media_bytes = 0
        self.attachments: list[tuple[str, int]] = []
        self.batch_items = 1

    def walk(self, node: object, field: str = "") -> None:
        if isinstance(node, list):
            if field in ("requests", "instances"):
                self.batch_items = max(self.batch_items, len(node))
            for item in node:
                self.walk(item, field)
        elif isinstance(node, tuple):
            self._walk_object([(folded(key), value) for key, value in node], field)
        elif node and isinstance(node, str) and field in _NAMING_FIELDS:
            self.by_reference |= field in ("cachedcontent", "fileuri", "gcsuri")
            if name := referenced_name(field, node):
                self.references.add(name)

    def added_to(self, demand: Demand) -> Demand:
        return msgspec.structs.replace(
            demand,
            text_bytes=demand.text_bytes - self.image_bytes - self.other_media_bytes,
            inline_images=self.images,
            other_media_bytes=self.other_media_bytes,
            attachments=tuple(self.attachments),
            by_reference=self.by_reference,
            server_tools=self.server_tools,
            batch_items=self.batch_items,
        )

    def _walk_object(self, pairs: list[tuple[str, object]], field: str) -> None:
        if field == "inlinedata":
            self._add_media(pairs)
        elif field == "googleserviceaccountconfig" and not any(value for _, value in pairs):
            self.references.add(_DEFAULT_ACCOUNT)
        elif field == "tools":
            self.server_tools |= any(key != "functiondeclarations" for key, _ in pairs)
        for key, value in pairs:
            if key not in _FREE_FORM:
                self.walk(value, key)

    def _add_media(self, pairs: list[tuple[str, object]]) -> None:
        data = [value for key, value in pairs if key == "data" and isinstance(value, str)]
        measured = [self._set_aside.get(each) or (len(each), each[-2:]) for each in data]
        size = sum(length for length, _ in measured)
        kinds = [text_of(value).lower() for key, value in pairs if key == "mimetype"]
        decoded_bytes = (size - sum(end.count("=") for _, end in measured)) * 3 // 4
        self.attachments.extend((kind, decoded_bytes) for kind in kinds or [""])
        if kinds and all(kind.startswith("image/") for kind in kinds):
            self.images += 1
            self.image_bytes += size
        elif not kinds or not all(kind.startswith("text/") for kind in kinds):
            self.other_media_bytes += size


def survey(body: Body, *, generates: bool) -> tuple[Demand, frozenset[str]]:
    """The body's demand, and the names of the project's resources in it."""
    config, priority = _read_settings(body)
    thinking = config.camel_thinking or config.thinking_config or _NO_THINKING
    modalities = config.camel_modalities or config.response_modalities
    demand = Demand(
        text_bytes=len(body.data),
        generates=generates,
        max_output_tokens=max(config.camel_limit or 0, config.max_output_tokens or 0) or None,
        thinking_budget=max(thinking.camel_budget, thinking.thinking_budget),
        candidate_count=max(config.camel_count or 1, config.candidate_count or 1),
        media_output=modalities is not None and any(m.upper() != "TEXT" for m in modalities),
        priority=priority,
    )
    # A format can name the bucket that the answer is written to, and speech a stored voice.
    speaks = config.camel_speech or config.speech_config
    may_refer = speaks or config.camel_format or config.response_format or config is _DEAREST_CONFIG
    if not may_refer and _is_plain(body):
        return demand, _NO_REFERENCES
    found = _Findings(body.outline.set_aside if body.outline else {})
    # Pairs, so that a repeated field cannot hide a value from us and show it to Google.
    found.walk(json.loads(body.brief, object_pairs_hook=tuple, parse_int=float))
    return found.added_to(demand), frozenset(found.references)


def _is_plain(body: Body) -> bool:
    text, fields = body.text, body.fields
    if fields is None or not _PLAIN_FIELDS.issuperset(fields):
        return False
    # One search rules out both traces, in most bodies.
    if b'ata"' in text and any(trace in text for trace in _TRACES):
        return False
    if b"\\" in text and _ESCAPED_LETTER.search(text):
        return False
    return "tools" not in fields or _only_functions(text, fields["tools"])


def _only_functions(text: bytes, slot: Slot) -> bool:
    try:
        tools = _decode_tools(text[slot.start : slot.end])
    except msgspec.DecodeError:
        return False
    return all(map(_FUNCTION_TOOLS.issuperset, tools if isinstance(tools, list) else [tools]))


def _read_settings(body: Body) -> tuple[_Config, bool]:
    """The generation configuration, and whether the call may be served at the priority tier."""
    try:
        slot = body.find("generationConfig", "generation_config")
        config = _decode_config(body.text[slot.start : slot.end]) if slot else _DEFAULT_CONFIG
        tier = body.find("serviceTier", "service_tier")
    except (LayoutError, msgspec.DecodeError):
        return _DEAREST_CONFIG, True
    if tier is None:
        return config, False
    return config, body.text[tier.start : tier.end].lower() not in (b'"standard"', b'"flex"')
