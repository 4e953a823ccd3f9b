"""A call in another dialect, put as generateContent would have it.

Google never gets a translation. Reservations, skill scopes, conversations and evidence are worked
out from it, so each of them is written for one format.
"""

from collections.abc import Mapping
from typing import Literal

import msgspec

from wire.document import Object, count_of
from wire.reply import Reading, read_reply

# Why a translation would not do for a replay: Google holds the earlier turns, or the call has a
# field that generateContent lacks.
Gap = Literal["server_history", "no_equivalent"]
# The field in which a translation gives its gap.
GAP_FIELD = "untranslated"

_MODES = {"auto": "AUTO", "none": "NONE", "any": "ANY", "required": "ANY", "validated": "VALIDATED"}


class Translation:
    """A generateContent request, as it is built up."""

    def __init__(self) -> None:
        self.instructions: list[str] = []
        self.config: Object = {}
        self.others: Object = {}
        self.gap: Gap | None = None
        # Whether the model gets input that is not here, and so could be of any size.
        self.lacks_input = False
        # Results name their call by its id, where generateContent names the function.
        self.function_names: dict[str, str] = {}
        self._turns: list[Object] = []
        self._functions: list[Object] = []
        self._server_tools: list[Object] = []

    def note_untranslated(self) -> None:
        self.gap = self.gap or "no_equivalent"

    def note_missing_input(self, gap: Gap = "no_equivalent") -> None:
        self.gap, self.lacks_input = self.gap or gap, True

    def add_parts(self, role: Literal["user", "model"], parts: list[Object]) -> None:
        if self._turns and self._turns[-1]["role"] == role:
            self._turns[-1]["parts"] += parts
        elif parts:
            self._turns.append({"role": role, "parts": parts})

    def last_parts(self) -> list[Object]:
        return self._turns[-1]["parts"] if self._turns else []

    def add_function(self, function: Object) -> None:
        names = {"name": "name", "description": "description", "parameters": "parametersJsonSchema"}
        self._functions.append(renamed(function, names))

    def add_server_tool(self, name: str) -> None:
        self._server_tools.append({name: {}})

    def choose_tools(self, mode: object, allowed: list[object]) -> None:
        if not isinstance(mode, str) or mode not in _MODES:
            self.note_untranslated()
            return
        calling: Object = {"mode": _MODES[mode]}
        if allowed:
            calling["allowedFunctionNames"] = allowed
        self.others["toolConfig"] = {"functionCallingConfig": calling}

    def ask_for_json(self, schema: object) -> None:
        self.config["responseMimeType"] = "application/json"
        if schema is not None:
            self.config["responseJsonSchema"] = schema

    def encode(self) -> bytes:
        request: Object = {"contents": self._turns}
        if parts := [{"text": text} for text in self.instructions if text]:
            request["systemInstruction"] = {"parts": parts}
        functions = [{"functionDeclarations": self._functions}] if self._functions else []
        if tools := functions + self._server_tools:
            request["tools"] = tools
        if self.config:
            request["generationConfig"] = self.config
        if self.gap:
            request[GAP_FIELD] = self.gap
        return msgspec.json.encode(request | self.others)


class Folding:
    """A reply, folded from its one object or its events. Nothing here raises, whatever they hold.

    Without `with_content` it keeps what the ledger needs, and so stays small.
    """

    def __init__(self, *, with_content: bool = False) -> None:
        self.with_content = with_content
        self.response_id = self.model = ""
        self.usage: Object = {}
        self.error: Object | None = None

    def add(self, event: Object) -> None:
        raise NotImplementedError

    @property
    def ended(self) -> bool:
        raise NotImplementedError

    def candidates(self) -> list[Object]:
        raise NotImplementedError

    def reading(self) -> Reading:
        complete = self.ended and self.error is None
        return msgspec.structs.replace(read_reply(self.encode()), complete=complete)

    def encode(self) -> bytes:
        reply = {
            "candidates": self.candidates(),
            "usageMetadata": self.usage,
            "modelVersion": self.model,
            "responseId": self.response_id,
            "error": self.error,
        }
        return msgspec.json.encode({name: value for name, value in reply.items() if value})


def candidate(index: int, parts: list[Object], finish_reason: str) -> Object:
    ending = {"finishReason": finish_reason} if finish_reason else {}
    return {"content": {"role": "model", "parts": parts}, **ending, "index": index}


def media_part(mime_type: str, *, data: str = "", uri: str = "") -> Object:
    if uri:
        return {"fileData": {"mimeType": mime_type, "fileUri": uri}}
    return {"inlineData": {"mimeType": mime_type, "data": data}}


def modality_counts(counts: Mapping[str, object]) -> list[Object]:
    return [
        {"modality": name.upper(), "tokenCount": count}
        for name, count in counts.items()
        if count_of(count)
    ]


def renamed(members: Object, names: Mapping[str, str]) -> Object:
    """Those members that `names` has a new name for."""
    return {new: members[old] for old, new in names.items() if old in members}
