"""The comparison's report, and how it is shown."""

import platform
from pathlib import Path

import msgspec
import psutil

from loadtests.compare.results import Row, Run, Verdict
from loadtests.compare.workloads import WORKLOADS
from loadtests.script import printed_table

HEADINGS = (
    *("Target", "Requests/s", "p50 ms", "p99 ms", "Added p50 ms"),
    *("CPU µs/request", "CPU / Portkey", "CPU / nginx"),
)


class Report(msgspec.Struct, frozen=True):
    hardware: str
    versions: dict[str, str]
    seconds: float
    rounds: int
    rows: list[Row]
    verdicts: list[Verdict]
    void: list[str]
    runs: list[Run]


def describe_hardware():
    memory_gib = psutil.virtual_memory().total / 2**30
    return (
        f"{_processor_name()}, {psutil.cpu_count()} logical cores, {memory_gib:.0f} GiB, "
        f"{platform.system()} {platform.release()}, Python {platform.python_version()}"
    )


def print_report(report):
    print(report.hardware)
    print(", ".join(f"{name} {version}" for name, version in report.versions.items()))
    print(f"Medians of {report.rounds} x {report.seconds:g} s, against the simulator.")
    for name in dict.fromkeys(row.workload for row in report.rows):
        print(f"\n{WORKLOADS[name].title}, connections: {WORKLOADS[name].connections}")
        _print_rows(row for row in report.rows if row.workload == name)
    for verdict in report.verdicts:
        print(_sentence(verdict))
    for reason in report.void:
        print(f"VOID: {reason}")


def _print_rows(rows):
    with printed_table(*HEADINGS) as add_row:
        for row in rows:
            add_row(
                row.target,
                f"{row.requests_per_second:,.0f}",
                *(_milliseconds(us) for us in (row.p50_us, row.p99_us, row.added_p50_us)),
                f"{row.cpu_us:,.0f}",
                _ratio(row.cpu_ratio_to_portkey),
                _ratio(row.cpu_ratio_to_nginx),
            )


def _milliseconds(microseconds):
    return "" if microseconds is None else f"{microseconds / 1000:,.3f}"


def _ratio(value):
    return "" if value is None else f"{value:,.3f}"


def _sentence(verdict):
    if verdict.measured is None:
        return f"NOT MEASURED: {verdict.goal}"
    outcome = "MET" if verdict.met else "MISSED"
    return f"{outcome}: {verdict.goal}: {verdict.measured:.4g} (at most {verdict.limit:.4g})"


def _processor_name():
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
