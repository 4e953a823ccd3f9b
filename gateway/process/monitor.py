"""What a serving process tells its operator about calls: a log line each, counts and traces.

The counts are plain integers, since prometheus_client's own take a lock for every increment.
"""

import asyncio
import functools
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from operator import attrgetter

import msgspec

from gateway.process.logs import Log
from gateway.proxy.downstream import Downstream
from ledger.runs.run import Run

DURATION_BOUNDS_MS = (5, 25, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 30_000, 60_000, 300_000)

# It takes a run and its request's headers.
Trace = Callable[[Run, Mapping[bytes, bytes]], None]


class Counts(msgspec.Struct):
    """No label names a tenant or a model, so their number stays small."""

    runs: Counter[tuple[str, str, str]] = msgspec.field(default_factory=Counter)
    attempts: Counter[tuple[str, str]] = msgspec.field(default_factory=Counter)
    refusals: Counter[tuple[int, str]] = msgspec.field(default_factory=Counter)
    # By the index of each duration's bound.
    durations: Counter[int] = msgspec.field(default_factory=Counter)
    duration_sum_ms: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    settled_microusd: int = 0
    uncertain_microusd: int = 0
    open_calls: int = 0
    snapshot_age_seconds: float = 0

    def add_costs(self, runs: list[Run]) -> None:
        usages = [run.usage for run in runs if run.usage]
        self.settled_microusd += sum([run.settled_microusd for run in runs])
        self.uncertain_microusd += sum([run.uncertain_microusd for run in runs])
        self.input_tokens += sum([each.input_tokens + each.tool_tokens for each in usages])
        self.output_tokens += sum([each.output_tokens + each.thinking_tokens for each in usages])


class _RunLine(msgspec.Struct, rename="camel", gc=False):
    time: datetime
    level: str
    message: str
    attempts: int
    run_id: str
    organization_id: str
    endpoint_id: str
    operation: str
    model: str
    status: str
    http_status: int | None
    duration_ms: int | None
    settled_microusd: int
    uncertain_microusd: int
    evidence_status: str


_LOGGED = attrgetter("id", *_RunLine.__struct_fields__[5:])
_RUN_LABELS = attrgetter("operation", "status", "evidence_status")
_bucket = functools.partial(bisect_left, DURATION_BOUNDS_MS)


class CallMonitor:
    def __init__(self, log: Log | None, trace: Trace | None) -> None:
        self.counts = Counts()
        self._log = log
        self._trace = trace
        self._ended: list[Run] = []

    def run_ended(self, run: Run, downstream: Downstream) -> None:
        self._ended.append(run)
        if self._trace:
            # After the reply, which should not wait for its span.
            asyncio.get_running_loop().call_soon(self._trace, run, downstream.headers)

    def catch_up(self) -> None:
        """Count and log the runs that have ended. Many at once cost a third of one by one."""
        runs, counts, self._ended = self._ended, self.counts, []
        durations = [run.duration_ms or 0 for run in runs]
        counts.runs.update(map(_RUN_LABELS, runs))
        counts.attempts.update([("first", run.attempts[0].outcome) for run in runs])
        counts.attempts.update([("retry", a.outcome) for run in runs for a in run.attempts[1:]])
        counts.durations.update(map(_bucket, durations))
        counts.duration_sum_ms += sum(durations)
        # The background process counts a pending run's cost, once that is known.
        counts.add_costs([run for run in runs if run.cost_basis != "pending"])
        if self._log is not None:
            now = datetime.now(UTC)
            self._log.add(
                *[_RunLine(now, "info", "run", len(run.attempts), *_LOGGED(run)) for run in runs]
            )

    def call_refused(self, status: int, reason: str) -> None:
        self.counts.refusals[status, reason] += 1
        if self._log is not None:
            line = {"time": datetime.now(UTC), "level": "info", "message": "refused"}
            self._log.add(line | {"httpStatus": status, "reason": reason})
