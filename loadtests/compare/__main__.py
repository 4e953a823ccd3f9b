"""Benchmarks the gateway beside nginx, Portkey and LiteLLM: `python -m loadtests.compare`."""

import click
import msgspec

from loadtests.compare.bench import STARTERS, open_bench, run_workload
from loadtests.compare.chart import draw
from loadtests.compare.report import Report, describe_hardware, print_report
from loadtests.compare.results import summarize, verdicts
from loadtests.compare.workloads import WORKLOADS
from loadtests.errors import LoadTestError
from loadtests.script import run_script
from loadtests.tools import system_program


def _list_of(item_type):
    def parse(context, option, text):
        items = (item_type.convert(item.strip(), option, context) for item in text.split(","))
        return list(dict.fromkeys(items))

    return parse


@click.command()
@click.option(
    "--only",
    default=",".join(STARTERS),
    callback=_list_of(click.Choice(list(STARTERS), case_sensitive=False)),
    help="Targets to run. The direct baseline always runs.",
)
@click.option("--seconds", default=5.0, type=click.FloatRange(0.1, 600), help="Length of a run.")
@click.option("--rounds", default=3, type=click.IntRange(1, 100), help="Runs for each figure.")
@click.option(
    "--workloads",
    default=",".join(WORKLOADS),
    callback=_list_of(click.Choice(list(WORKLOADS), case_sensitive=False)),
    help="Workloads to measure.",
)
@click.option("--chart", type=click.File("w", encoding="utf-8"), help="Write an SVG chart here.")
@click.option("--json", "as_json", is_flag=True, help="Print the report, with every run, as JSON.")
def main(only, seconds, rounds, workloads, chart, as_json):
    """Benchmark the gateway beside its peers, on loopback. Exits with 1 if any run is void."""
    system_program("wrk", package="wrk")
    runs, void = [], []
    with open_bench(only) as bench:
        for workload in workloads:
            its_runs, its_void = run_workload(bench, workload, rounds, seconds)
            runs += its_runs
            void += its_void
    rows = summarize(runs)
    report = Report(
        hardware=describe_hardware(),
        versions={name: target.version for name, target in bench.targets.items()},
        seconds=seconds,
        rounds=rounds,
        rows=rows,
        verdicts=verdicts(rows),
        void=void,
        runs=runs,
    )
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(report)))
    else:
        print_report(report)
    if chart:
        chart.write(draw(rows))
    if report.void:
        raise LoadTestError("Some runs were VOID, so their targets' figures are left out.")


if __name__ == "__main__":
    run_script(main)
