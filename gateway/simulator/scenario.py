"""What the simulator has been told, and what it has seen, since the last reset."""

import contextlib
import random
import re
import time
from collections import defaultdict, deque
from typing import Any

import msgspec

from gateway.simulator.exchange import Reply, Request
from gateway.simulator.messages import Answer, Call, Fault, Script, Settings, Step, Tally, Tokens
from gateway.simulator.services import Visit

MAX_RECORDED_CALLS = 10_000
MAX_RECORDED_BYTES = 128 * 2**20
ORDINARY = Answer()


class _Labelled(msgspec.Struct):
    labels: dict[str, str]


class Scenario:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.tally = Tally()
        self.calls: deque[Call] = deque()
        self._projects: dict[str, dict[str, Any]] = defaultdict(dict)
        self._uploads: dict[str, Any] = {}
        self._recorded_bytes = 0
        self._scripts: dict[str | None, deque[Step]] = {}
        self._random = random.Random(settings.seed)

    def configure(self, changes: dict[str, Any]) -> None:
        self.settings = msgspec.convert(msgspec.structs.asdict(self.settings) | changes, Settings)
        if "seed" in changes:
            self._random.seed(self.settings.seed)

    def extend_script(self, script: Script) -> None:
        self._scripts.setdefault(script.key, deque()).extend(script.steps)

    def scripted_step(self, key: str | None) -> Step | None:
        steps = self._scripts.get(key)
        return steps.popleft() if steps else None

    def next_step(self, caller: str) -> Step:
        return self.scripted_step(caller) or self.scripted_step(None) or self._random_step()

    def _random_step(self) -> Step:
        if self.settings.fault_rates:
            draw = self._random.random()
            for name, rate in self.settings.fault_rates.items():
                draw -= rate
                if draw < 0:
                    return Fault(name)
        return ORDINARY

    def delays(self, step: Step) -> tuple[float, float]:
        """Seconds before the reply, and between its chunks."""
        before, between, settings = step.delay_seconds, step.chunk_delay_seconds, self.settings
        return (
            settings.delay_seconds if before is None else before,
            settings.chunk_delay_seconds if between is None else between,
        )

    def visit(self, request: Request, path: re.Match[str], caller: str, step: Step) -> Visit:
        text = step.text if isinstance(step, Answer) else None
        return Visit(request, path, self.settings, text, self._projects[caller], self._uploads)

    def record(self, request: Request) -> Call | None:
        if not self.settings.recording:
            return None
        headers = {
            name.decode("latin-1"): value.decode("latin-1")
            for name, value in request.headers.items()
        }
        call = Call(request.method, request.path, request.query, headers, request.body, time.time())
        self._recorded_bytes += len(call.body)
        while self.calls and (
            len(self.calls) >= MAX_RECORDED_CALLS or self._recorded_bytes > MAX_RECORDED_BYTES
        ):
            self._recorded_bytes -= len(self.calls.popleft().body)
        self.calls.append(call)
        return call

    def count_arrival(self, request: Request) -> None:
        tally = self.tally
        tally.received += 1
        tally.in_flight += 1
        tally.peak_in_flight = max(tally.peak_in_flight, tally.in_flight)
        if self.settings.count_labels:
            with contextlib.suppress(ValueError, KeyError, RecursionError):  # It has no label.
                label = msgspec.json.decode(request.body, type=_Labelled).labels["call"]
                tally.labels[label] = tally.labels.get(label, 0) + 1

    def count_reply(self, reply: Reply) -> None:
        if reply.status == 200:
            self.tally.answered += 1
        if reply.tokens is not None:
            total = self.tally.tokens.setdefault(reply.model, Tokens())
            total.prompt += reply.tokens.prompt
            total.cached += reply.tokens.cached
            total.candidates += reply.tokens.candidates
            total.thoughts += reply.tokens.thoughts
