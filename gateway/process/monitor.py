"""What a serving process tells its operator about calls: a log line each, and running counts.

The counts are plain integers, since prometheus_client's own take a lock for every increment.
"""

from bisect import bisect_left
from collections import Counter
from datetime import UTC, datetime

import msgspec

from gateway.process.logs import Log
from ledger.runs.run import Run

DURATION_BOUNDS_MS = (5, 25, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 30_000, 60_000, 300_000)


class Counts(msgspec.Struct):
    """No label names a tenant or a model, so their number stays small."""

    runs: dict[tuple[str, str, str], int] = msgspec.field(default_factory=Counter)
    attempts: dict[tuple[str, str], int] = msgspec.field(default_factory=Counter)
    refusals: dict[tuple[int, str], int] = msgspec.field(default_factory=Counter)
    durations: list[int] = msgspec.field(
        default_factory=lambda: [0] * (len(DURATION_BOUNDS_MS) + 1)
    )
    duration_sum_ms: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    settled_microusd: int = 0
    uncertain_microusd: int = 0
    open_calls: int = 0
    snapshot_age_seconds: float = 0


class _RunLine(msgspec.Struct, rename="camel", gc=False):
    time: datetime
    level: str
    message: str
    run_id: str
    organization_id: str
    endpoint_id: str
    operation: str
    model: str
    status: str
    http_status: int | None
    attempts: int
    duration_ms: int | None
    settled_microusd: int
    uncertain_microusd: int
    evidence_status: str


class CallMonitor:
    def __init__(self, log: Log | None) -> None:
        self.counts = Counts()
        self._log = log
        self._ended: list[Run] = []

    def run_ended(self, run: Run) -> None:
        self._ended.append(run)

    def catch_up(self) -> None:
        """Count and log the runs that have ended. Many at once cost half as much as one by one."""
        for run in self._ended:
            self._note(run)
        self._ended.clear()

    def _note(self, run: Run) -> None:
        counts, duration_ms = self.counts, run.duration_ms or 0
        counts.runs[run.operation, run.status, run.evidence_status] += 1
        for number, attempt in enumerate(run.attempts):
            counts.attempts["retry" if number else "first", attempt.outcome] += 1
        counts.durations[bisect_left(DURATION_BOUNDS_MS, duration_ms)] += 1
        counts.duration_sum_ms += duration_ms
        counts.settled_microusd += run.settled_microusd
        counts.uncertain_microusd += run.uncertain_microusd
        if usage := run.usage:
            counts.input_tokens += usage.input_tokens + usage.tool_tokens
            counts.output_tokens += usage.output_tokens + usage.thinking_tokens
        if self._log is not None:
            line = _RunLine(
                datetime.fromtimestamp((run.started_at_ms + duration_ms) / 1000, UTC),
                "info",
                "run",
                run.id,
                run.organization_id,
                run.endpoint_id,
                run.operation,
                run.model,
                run.status,
                run.http_status,
                len(run.attempts),
                run.duration_ms,
                run.settled_microusd,
                run.uncertain_microusd,
                run.evidence_status,
            )
            self._log.add(line)

    def call_refused(self, status: int, reason: str) -> None:
        self.counts.refusals[status, reason] += 1
        if self._log is not None:
            line = {"time": datetime.now(UTC), "level": "info", "message": "refused"}
            self._log.add(line | {"httpStatus": status, "reason": reason})
