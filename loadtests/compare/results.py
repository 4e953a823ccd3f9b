"""When a run is void, and what valid runs add up to. No I/O."""

from statistics import median

import msgspec

from loadtests.compare.workloads import GOALS
from loadtests.load import Load


class Stored(msgspec.Struct, frozen=True):
    runs: int
    evidence: int

    def __sub__(self, earlier):
        return Stored(self.runs - earlier.runs, self.evidence - earlier.evidence)


class Run(msgspec.Struct, frozen=True):
    target: str
    workload: str
    load: Load
    upstream_calls: int
    cpu_seconds: float
    stored: Stored | None  # None for a target that keeps no records.


class Row(msgspec.Struct, frozen=True):
    """One target on one workload: the medians of its rounds."""

    target: str
    workload: str
    requests_per_second: float
    p50_us: float
    p99_us: float
    cpu_us: float
    added_p50_us: float | None = None
    cpu_ratio_to_portkey: float | None = None
    cpu_ratio_to_nginx: float | None = None


class Verdict(msgspec.Struct, frozen=True):
    goal: str
    limit: float
    measured: float | None
    met: bool | None


def void_reasons(run):
    sent = run.load.sent
    if sent == 0:
        return ["no request was sent"]
    counts = {"replies with status 200": run.load.ok, "calls at the simulator": run.upstream_calls}
    if run.stored is not None:
        counts["replies enrolled with a skill"] = run.load.enrolled
        counts["runs stored"] = run.stored.runs
        counts["pieces of evidence stored"] = run.stored.evidence
    return [f"{n} {what} for {sent} requests" for what, n in counts.items() if n != sent]


def summarize(runs):
    """A row for each target and workload, unless one of its rounds was void."""
    groups = {}
    for run in runs:
        groups.setdefault((run.target, run.workload), []).append(run)
    rows = {key: _medians(group) for key, group in groups.items() if not _any_void(group)}
    return [_compared(row, rows) for row in rows.values()]


def verdicts(rows):
    found = {(row.target, row.workload): row for row in rows}
    return [
        _verdict(
            goal, found.get((goal.target, goal.workload)), found.get((goal.peer, goal.workload))
        )
        for goal in GOALS
    ]


def _verdict(goal, ours, peer):
    latency = goal.peer == "direct"
    what = "µs added at p50" if latency else f"CPU as a share of {goal.peer}'s"
    wording = f"{goal.workload}, {goal.target}: {what}"
    if ours is None or peer is None:
        return Verdict(wording, goal.limit, None, None)
    measured = ours.p50_us - peer.p50_us if latency else ours.cpu_us / peer.cpu_us
    return Verdict(wording, goal.limit, measured, measured <= goal.limit)


def _any_void(rounds):
    return any(void_reasons(run) for run in rounds)


def _medians(rounds):
    return Row(
        target=rounds[0].target,
        workload=rounds[0].workload,
        requests_per_second=median(run.load.sent / run.load.elapsed_seconds for run in rounds),
        p50_us=median(run.load.p50_us for run in rounds),
        p99_us=median(run.load.p99_us for run in rounds),
        cpu_us=median(run.cpu_seconds * 1e6 / run.load.sent for run in rounds),
    )


def _compared(row, rows):
    if row.target == "direct":
        return row

    def cpu_ratio_to(name):
        peer = rows.get((name, row.workload))
        return row.cpu_us / peer.cpu_us if peer and peer.cpu_us else None

    direct = rows.get(("direct", row.workload))
    return msgspec.structs.replace(
        row,
        added_p50_us=row.p50_us - direct.p50_us if direct else None,
        cpu_ratio_to_portkey=cpu_ratio_to("portkey"),
        cpu_ratio_to_nginx=cpu_ratio_to("nginx"),
    )
