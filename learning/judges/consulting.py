"""One structured call to a judge's model, and the ways in which it can come to nothing."""

from collections.abc import Callable, Sequence
from typing import Generic, Literal, TypeVar

import msgspec

from learning.calls.model import Answer, Ask, ModelCall, seed_of
from learning.judges.cases import read_output
from learning.judges.fences import Block, Size, fence, size_of
from learning.judges.judge import Judge, Role
from wire.document import Object

# About a quarter of a million tokens, and what Google takes inline on every backend.
MAX_PROMPT = Size(text_bytes=1_000_000, media_bytes=19_000_000, media_count=900)
# How much more room a truncated answer gets on its second try.
ROOM_FACTOR = 4

# Why there is no judgement. None of these says anything about the answer that was to be judged.
Limitation = Literal["truncated", "blocked", "malformed", "oversized", "refused", "unreadable"]

_TOO_LARGE = (b"exceeds the maximum number of tokens", b"payload size exceeds")

T = TypeVar("T")


class MalformedError(ValueError):
    """The model's output fits its schema, but not its question."""


class Question(msgspec.Struct, Generic[T], frozen=True, kw_only=True):
    role: Role
    blocks: Sequence[Block]
    task: str
    schema: Object
    # Turns the model's JSON into a result, or raises ValueError.
    read: Callable[[str], T]
    # Thoughts count against it, and a level does not bound them. Room that is unused is free.
    max_output_tokens: int
    thinking: Literal["LOW", "MEDIUM"] = "LOW"
    member_ids: Sequence[str] = ()


class Subcall(msgspec.Struct, frozen=True):
    run_id: str
    member_ids: tuple[str, ...]
    # None if its output was accepted.
    limitation: Limitation | None


class Outcome(msgspec.Struct, Generic[T], frozen=True):
    """A result, or else a limitation."""

    result: T | None
    limitation: Limitation | None
    subcalls: tuple[Subcall, ...] = ()


async def consult(ask: Ask, step: str, judge: Judge, question: Question[T]) -> Outcome[T]:
    """Ask, and once more if the output was cut short or made no sense."""
    first = await consult_once(ask, step, judge, question)
    if first.limitation not in ("truncated", "malformed"):
        return first
    if first.limitation == "truncated":
        room = question.max_output_tokens * ROOM_FACTOR
        question = msgspec.structs.replace(question, max_output_tokens=room)
    second = await consult_once(ask, f"{step}/again", judge, question)
    return Outcome(second.result, second.limitation, first.subcalls + second.subcalls)


async def consult_once(ask: Ask, step: str, judge: Judge, question: Question[T]) -> Outcome[T]:
    if not size_of(question.blocks).fits(MAX_PROMPT):
        return Outcome(None, "oversized")
    member_ids = tuple(dict.fromkeys(filter(None, question.member_ids)))
    body = _body(step, judge, question)
    answer = await ask(
        step, ModelCall(judge.binding_id, "evaluation", judge.grader.model, body, member_ids)
    )
    result, limitation = _interpret(answer, question)
    return Outcome(result, limitation, (Subcall(answer.run_id, member_ids, limitation),))


def _body(step: str, judge: Judge, question: Question[T]) -> bytes:
    # The temperature stays at its default: Gemini 3 is apt to loop below it.
    config = {
        "responseMimeType": "application/json",
        "responseSchema": question.schema,
        "maxOutputTokens": question.max_output_tokens,
        # Each step has its own seed, so a repeated vote is a fresh draw.
        "seed": seed_of(step),
    }
    return msgspec.json.encode(
        {
            "systemInstruction": {"parts": [{"text": judge.instruction(question.role)}]},
            "contents": [{"role": "user", "parts": fence(question.blocks, question.task)}],
            "generationConfig": config | _thinking(judge.grader.model, question.thinking),
        }
    )


def _thinking(model: str, level: str) -> Object:
    """Gemini 2.5 takes a budget and refuses a level. Models before it do not think."""
    if model.startswith("gemini-2.5"):
        return {"thinkingConfig": {"thinkingBudget": 1024 if level == "LOW" else 4096}}
    if model.startswith(("gemini-1", "gemini-2", "gemma")):
        return {}
    return {"thinkingConfig": {"thinkingLevel": level}}


def _interpret(answer: Answer, question: Question[T]) -> tuple[T | None, Limitation | None]:
    if answer.http_status != 200:
        too_large = answer.http_status == 413 or any(each in answer.body for each in _TOO_LARGE)
        return None, "oversized" if too_large else "refused"
    output = read_output(answer.body)
    if output is None or output.finish_reason.startswith("MALFORMED"):
        return None, "malformed"
    if output.finish_reason != "STOP":
        return None, "truncated" if output.finish_reason == "MAX_TOKENS" else "blocked"
    try:
        return question.read(output.text), None
    except (ValueError, RecursionError):
        return None, "malformed"
