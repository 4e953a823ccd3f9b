"""One trajectory: an agent's turns on one task, with its tool calls answered from fixtures."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

import msgspec

from learning.calls.model import Answer
from learning.evaluations.campaigns import prompts
from learning.evaluations.campaigns.envelope import MAX_ANSWER_DEPTH, Envelope, read_envelope
from learning.evaluations.campaigns.package import Fixture, Json
from learning.evaluations.campaigns.prompts import Setup
from learning.evaluations.campaigns.tools import ToolReceipt, invoke
from ledger.database.rows import View
from wire.json_layout import brackets, depth
from wire.reply import read_reply
from wire.usage import Usage

MAX_TOOL_ROUNDS = 4
MAX_TOOL_CALLS = 16
# What a reply is allowed to add to the next request, for each token of its limit.
_REPLY_BYTES_PER_TOKEN = 4
_TOOL_RESPONSE_FRAME_BYTES = 256
# Any other, but for MAX_TOKENS, means that one of Google's filters stopped the answer.
_ORDINARY_ENDINGS = (None, "STOP", "MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL")

# It is given the number of the call in its trajectory, and the request's body.
Send = Callable[[int, bytes], Awaitable[Answer]]

FailureState = Literal[
    "request_refused",
    "answer_blocked",
    "output_limit",
    "input_limit",
    "runtime_limit",
    "tool_limit",
    "malformed_answer",
]


class CallRecord(View, frozen=True):
    run_id: str
    model_version: str | None
    usage: Usage | None
    cost_microusd: int
    duration_ms: int


class Trace(msgspec.Struct, rename="camel"):
    """All that the agent was shown and all that it said. The first turn is the prompt."""

    instructions: list[str]
    turns: list[Json] = []
    calls: list[CallRecord] = []
    tool_receipts: list[ToolReceipt] = []
    answer: Envelope | None = None
    failure_state: FailureState | None = None


class _FunctionCall(msgspec.Struct):
    name: str
    args: Json = {}
    id: str | None = None


class _Part(View, frozen=True):
    text: str = ""
    thought: bool = False
    function_call: _FunctionCall | None = None


class _StoppedError(Exception):
    def __init__(self, state: FailureState) -> None:
        self.state = state


async def converse(send: Send, setup: Setup, scenario: Json, fixtures: Sequence[Fixture]) -> Trace:
    """Run again after a wait or a crash, it asks the same steps in the same order."""
    conversation = _Conversation(send, setup, fixtures)
    try:
        for question in prompts.questions(setup, scenario):
            text = await conversation.answer(question)
        if (envelope := read_envelope(text)) is None:
            raise _StoppedError("malformed_answer")
        conversation.trace.answer = envelope
    except _StoppedError as stopped:
        conversation.trace.failure_state = stopped.state
    return conversation.trace


def request_sizes(setup: Setup, scenario: Json, fixtures: Sequence[Fixture]) -> list[int]:
    """The bytes allowed for each call that a trajectory can make, with replies at their limit."""
    questions = prompts.questions(setup, scenario)
    size = len(prompts.request_body(setup, questions, may_call_tools=True))
    calls, results = len(questions), 0
    if setup.tools:
        calls += MAX_TOOL_ROUNDS
        largest = max((len(msgspec.json.encode(each.result)) for each in fixtures), default=0)
        results = MAX_TOOL_CALLS * (largest + _TOOL_RESPONSE_FRAME_BYTES)
    reply = setup.limits.max_output_tokens * _REPLY_BYTES_PER_TOKEN
    return [size, *(size + results + earlier * reply for earlier in range(1, calls))]


class _Conversation:
    def __init__(self, send: Send, setup: Setup, fixtures: Sequence[Fixture]) -> None:
        self._send = send
        self._setup = setup
        self._fixtures = fixtures
        self._rounds_left = MAX_TOOL_ROUNDS if setup.tools else 0
        self.trace = Trace(prompts.instructions(setup))

    async def answer(self, question: Json) -> str:
        self.trace.turns.append(question)
        while True:
            parts = await self._model_turn()
            if calls := [part.function_call for part in parts if part.function_call]:
                self._call_tools(calls)
            else:
                return "".join(part.text for part in parts if not part.thought)

    async def _model_turn(self) -> list[_Part]:
        trace = self.trace
        body = prompts.request_body(self._setup, trace.turns, may_call_tools=self._rounds_left > 0)
        answer = await self._send(len(trace.calls), body)
        reading = read_reply(answer.body)
        record = answer.run_id, answer.model_version, reading.usage
        trace.calls.append(CallRecord(*record, answer.cost_microusd, answer.duration_ms))
        if answer.http_status != 200:
            raise _StoppedError("request_refused")
        written, parts = _parts_of(answer)
        if written:
            # As Google wrote them: a thought's signature must go back with its part.
            trace.turns.append({"role": "model", "parts": written})
        self._check_limits(reading.usage)
        if reading.finish_reason == "MAX_TOKENS":
            raise _StoppedError("output_limit")
        if reading.block_reason or reading.finish_reason not in _ORDINARY_ENDINGS:
            raise _StoppedError("answer_blocked")
        if not parts:
            raise _StoppedError("malformed_answer")
        return parts

    def _check_limits(self, usage: Usage | None) -> None:
        limits = self._setup.limits
        if usage and limits.max_input_tokens and usage.input_tokens > limits.max_input_tokens:
            raise _StoppedError("input_limit")
        taken_ms = sum(each.duration_ms for each in self.trace.calls)
        if limits.max_runtime_seconds and taken_ms > limits.max_runtime_seconds * 1000:
            raise _StoppedError("runtime_limit")

    def _call_tools(self, calls: list[_FunctionCall]) -> None:
        receipts, tools = self.trace.tool_receipts, self._setup.tools
        if not self._rounds_left or len(receipts) + len(calls) > MAX_TOOL_CALLS:
            raise _StoppedError("tool_limit")
        self._rounds_left -= 1
        responses = []
        for call in calls:
            receipts.append(invoke(tools, self._fixtures, len(receipts) + 1, call.name, call.args))
            responses.append(prompts.tool_response(call.id, receipts[-1]))
        self.trace.turns.append({"role": "user", "parts": responses})


def _parts_of(answer: Answer) -> tuple[list[Json], list[_Part]]:
    if depth(brackets(answer.body)) > MAX_ANSWER_DEPTH:
        return [], []
    try:
        written = msgspec.json.decode(answer.body)["candidates"][0]["content"]["parts"]
        return written, msgspec.convert(written, list[_Part])
    except (msgspec.DecodeError, LookupError, TypeError):
        return [], []
