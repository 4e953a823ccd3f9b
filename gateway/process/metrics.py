"""`/metrics`, in Prometheus's format, for every process under one command.

A scrape reaches just one process, so each leaves its counts in a file that the others can read.
"""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from pathlib import Path

import msgspec
from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from gateway import __version__
from gateway.process.monitor import DURATION_BOUNDS_MS, Counts
from ledger.journal.folder import backlog_bytes

# The `worker` label of the process that charges batches, and serves no calls.
BACKGROUND = "background"

_BUCKETS = [*(str(bound / 1000) for bound in DURATION_BOUNDS_MS), "+Inf"]
_decode_counts = msgspec.msgpack.Decoder(Counts, dec_hook=lambda _, plain: Counter(plain)).decode


class Board:
    """The folder in which the processes post their counts."""

    def __init__(self, folder: Path, worker: int | str) -> None:
        self._folder = folder
        self._worker = str(worker)

    def post(self, encoded_counts: bytes) -> None:
        # Counts that a full disk keeps back are only late.
        with contextlib.suppress(OSError):
            draft = self._folder / f"{self._worker}.draft"
            draft.write_bytes(encoded_counts)
            draft.replace(draft.with_suffix(".counts"))

    def render(self, encoded_counts: bytes, journal_root: Path) -> bytes:
        posted = {path.stem: path.read_bytes() for path in self._folder.glob("*.counts")}
        posted[self._worker] = encoded_counts
        counts = {name: _decode_counts(data) for name, data in posted.items()}
        return generate_latest(_Scrape(counts, backlog_bytes(journal_root)))


class _Scrape(Collector):
    def __init__(self, workers: Mapping[str, Counts], journal_backlog_bytes: int) -> None:
        self._workers = sorted(workers.items())
        self._journal_backlog_bytes = journal_backlog_bytes

    def collect(self) -> Iterator[Metric]:
        build = GaugeMetricFamily("dharma_build_info", "The running release.", labels=["version"])
        build.add_metric([__version__], 1)
        yield build
        yield GaugeMetricFamily(
            "dharma_journal_backlog_bytes",
            "Size of this host's journal segments that the drain has not yet deleted.",
            value=self._journal_backlog_bytes,
        )
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        durations = HistogramMetricFamily(
            "dharma_run_duration_seconds", "From dispatch to a run's end.", labels=["worker"]
        )
        for worker, counts in self._workers:
            buckets = list(
                zip(
                    _BUCKETS,
                    accumulate(counts.durations[n] for n in range(len(_BUCKETS))),
                    strict=True,
                )
            )
            series = _cost_series(counts)
            if worker != BACKGROUND:
                durations.add_metric([worker], buckets, counts.duration_sum_ms / 1000)
                series += _call_series(counts)
            for name, meaning, label_names, samples in series:
                kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                new = kind(f"dharma_{name}", meaning, labels=["worker", *label_names])
                family = families.setdefault(name, new)
                for labels, value in samples:
                    family.add_metric([worker, *map(str, labels)], value)
        yield from families.values()
        yield durations


# Each has a name, a meaning, the names of its labels, and samples.
_Series = list[tuple[str, str, list[str], Iterable[tuple[tuple[object, ...], float]]]]


def _cost_series(counts: Counts) -> _Series:
    tokens = [(("input",), counts.input_tokens), (("output",), counts.output_tokens)]
    money = [(("settled",), counts.settled_microusd), (("uncertain",), counts.uncertain_microusd)]
    return [
        ("tokens_total", "Tokens, thinking and tools included.", ["direction"], tokens),
        ("cost_microusd_total", "Micro-USD. Bill from the ledger, not this.", ["kind"], money),
    ]


def _call_series(counts: Counts) -> _Series:
    age = [((), counts.snapshot_age_seconds)]
    return [
        ("runs_total", "Runs.", ["operation", "status", "evidence"], counts.runs.items()),
        ("attempts_total", "Attempts upstream.", ["attempt", "outcome"], counts.attempts.items()),
        ("refusals_total", "Calls that never left.", ["code", "reason"], counts.refusals.items()),
        ("open_calls", "Calls under way.", [], [((), counts.open_calls)]),
        ("snapshot_age_seconds", "Time since the database last answered.", [], age),
    ]
