"""Keeping a learned skill's words from the grader when an answer repeats them."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from learning.judges.cases import Case, is_model_turn, output_of
from learning.judges.transcripts import read_request
from wire.document import Object, listed

STAND_IN = "[instructions repeated]"
# In characters. A shorter run of the same words can be chance, unless it is a whole sentence.
MIN_RUN_LENGTH = 32
MIN_SENTENCE_LENGTH = 12

# An answer in JSON spells its line breaks as escapes.
_WORD = re.compile(r"\\[nrt]|(\w+)")
_SENTENCE_END = re.compile(r"[.!?\n\u3002]")
_QUOTED = re.compile(r'"[^"\n]*"|\u201c[^\u201d\n]*\u201d')


class Echoes:
    """Finds the learned words of both arms' skills, so that the two arms are treated alike."""

    def __init__(self, skill_texts: Iterable[str], manual_text: str = "") -> None:
        text = "\n".join(each.removeprefix(manual_text) for each in skill_texts)
        self._skills = _plain(text)
        self._words = set(self._skills.split())
        self._sentences = set(map(_plain, _SENTENCE_END.split(text)))
        self._quoted = _plain(" ".join(_QUOTED.findall(text)))

    def removed_from(self, case: Case) -> Case:
        """From its answer and the model's earlier turns. Words that were asked for stay."""
        request, output = read_request(case), output_of(case)
        if request is None or output is None:
            return case
        turns = [turn for turn in listed(request.get("contents")) if is_model_turn(turn)]
        said = [turn.pop("parts", None) for turn in turns]
        if not any(any(self._runs(text)) for text in _texts([said, output.parts])):
            return case
        wanted = self._quoted + _plain(" ".join(_texts(request)))
        said, parts = _rewritten([said, output.parts], lambda text: self._remove(text, wanted))
        for turn, own in zip(turns, said, strict=True):
            turn["parts"] = own
        answer: Object = {
            "content": {"role": "model", "parts": parts},
            "finishReason": output.finish_reason,
        }
        if output.grounded:
            answer["groundingMetadata"] = {"webSearchQueries": []}
        reply = msgspec.json.encode({"candidates": [answer]})
        # The manual skill is in `request` now, and must not be added again.
        return msgspec.structs.replace(
            case, request=msgspec.json.encode(request), reply=reply, framing="unary", manual_text=""
        )

    def _remove(self, text: str, wanted: str) -> str:
        pieces, kept_from = [], 0
        for start, end, words in self._runs(text):
            if words not in wanted:
                pieces += [text[kept_from:start], STAND_IN]
                kept_from = end
        return "".join([*pieces, text[kept_from:]])

    def _runs(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Where each echo starts and ends, and its words."""
        found = [match for match in _WORD.finditer(text) if match[1]]
        words = [match[1].casefold() for match in found]
        first = 0
        while first < len(words):
            run, echo, stop = " ", "", first + 1
            for index in range(first, len(words)):
                run += f"{words[index]} "
                if words[index] not in self._words or run not in self._skills:
                    break
                least = MIN_SENTENCE_LENGTH if run in self._sentences else MIN_RUN_LENGTH
                if len(run.strip()) >= least:
                    echo, stop = run, index + 1
            if echo:
                yield found[first].start(), found[stop - 1].end(), echo
            first = stop


def _plain(text: str) -> str:
    """Its words in one case, each between spaces."""
    return " ".join(["", *(word.casefold() for word in _WORD.findall(text) if word), ""])


def _texts(value: Any) -> list[str]:
    texts: list[str] = []
    _rewritten(value, texts.append)
    return texts


def _rewritten(value: Any, change: Callable[[str], object]) -> Any:
    if isinstance(value, list):
        return [_rewritten(each, change) for each in value]
    if isinstance(value, dict):
        media = ("inlineData", "inline_data")
        return {k: each if k in media else _rewritten(each, change) for k, each in value.items()}
    return change(value) if isinstance(value, str) else value
