"""Benchmarks the gateway beside nginx, Portkey and LiteLLM: `python -m loadtests.compare`."""

import itertools
import signal
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import click
import msgspec

from loadtests import targets
from loadtests.bodies import questions
from loadtests.errors import LoadTestError
from loadtests.load import send_load
from loadtests.report import Report, describe_hardware, print_report
from loadtests.results import CPU_GOAL_CONNECTIONS, Run, summarize, verdicts, void_reasons
from loadtests.simulator_process import start_simulator
from loadtests.tools import system_program

NAMES = ("nginx", "dharma", "portkey", "litellm")
MAX_CONNECTIONS = 1000


class Bench:
    """Running targets, by name, and the simulator behind them."""

    def __init__(self, folder, simulator, running):
        self.targets = running
        self._folder = folder
        self._simulator = simulator
        self._labels = itertools.count(1)
        for name, target in running.items():
            self._bodies_path(name).write_bytes(b"\n".join(map(target.body, questions())))

    def measure(self, name, connections, seconds):
        target = self.targets[name]
        stored_before = target.settle()
        calls_before = self._simulator.control.tally().received
        cpu_before_seconds = target.server.cpu_seconds()
        load = send_load(
            target.url,
            target.headers,
            self._bodies_path(name),
            label=str(next(self._labels)),
            connections=connections,
            seconds=seconds,
        )
        stored = target.settle()
        cpu_seconds = target.server.cpu_seconds() - cpu_before_seconds
        target.server.check_loopback_only()
        return Run(
            target=name,
            connections=connections,
            load=load,
            upstream_calls=self._simulator.control.tally().received - calls_before,
            cpu_seconds=cpu_seconds,
            stored=None if stored is None else stored - stored_before,
        )

    def _bodies_path(self, name):
        return self._folder / f"{name}.jsonl"


@contextmanager
def open_bench(names, *, capped=False):
    starters = {
        "nginx": targets.nginx,
        "dharma": partial(targets.dharma, capped=capped),
        "portkey": targets.portkey,
        "litellm": targets.litellm,
    }
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dharma-compare-")))
        simulator = stack.enter_context(start_simulator(folder))
        running = {"direct": targets.direct(simulator)}
        for name in names:
            _progress(f"Starting {name}")
            running[name] = stack.enter_context(starters[name](folder, simulator.url))
        yield Bench(folder, simulator, running)


def warm_up(bench, connections):
    for name, target in bench.targets.items():
        _progress(f"Warming up {name} for {target.warm_up_seconds:g} s")
        if reasons := void_reasons(bench.measure(name, connections, target.warm_up_seconds)):
            raise LoadTestError(f"VOID: {name}, warming up: {'; '.join(reasons)}")


def run_rounds(bench, rounds, levels, seconds):
    """Targets take turns, so that a slow spell of the machine falls on all of them."""
    for number, connections, name in itertools.product(range(rounds), levels, bench.targets):
        _progress(f"Round {number + 1} of {rounds}, connections {connections}: {name}")
        yield bench.measure(name, connections, seconds)


def _progress(message):
    click.echo(message, err=True)


def _list_of(item_type):
    def parse(context, option, text):
        items = (item_type.convert(item.strip(), option, context) for item in text.split(","))
        return list(dict.fromkeys(items))

    return parse


@click.command(context_settings={"show_default": True})
@click.option(
    "--only",
    default=",".join(NAMES),
    callback=_list_of(click.Choice(NAMES, case_sensitive=False)),
    help="Targets to run. The direct baseline always runs.",
)
@click.option("--seconds", default=5.0, type=click.FloatRange(0.1, 600), help="Length of a run.")
@click.option("--rounds", default=3, type=click.IntRange(1, 100), help="Runs for each figure.")
@click.option(
    "--connections",
    default=f"{CPU_GOAL_CONNECTIONS},1",
    callback=_list_of(click.IntRange(1, MAX_CONNECTIONS)),
    help="Numbers of connections to measure at.",
)
@click.option("--capped", is_flag=True, help="Give the gateway a budget cap and a rate limit.")
@click.option("--json", "as_json", is_flag=True, help="Print the report, with every run, as JSON.")
def main(only, seconds, rounds, connections, capped, as_json):
    """Benchmark the gateway beside its peers, on loopback. Exits with 1 if any run is void."""
    # Treat SIGTERM as Ctrl-C, so that the servers are stopped either way.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    system_program("wrk", package="wrk")
    with open_bench(only, capped=capped) as bench:
        warm_up(bench, max(connections))
        runs = list(run_rounds(bench, rounds, connections, seconds))
    rows = summarize(runs)
    report = Report(
        hardware=describe_hardware(),
        versions={name: target.version for name, target in bench.targets.items()},
        seconds=seconds,
        rounds=rounds,
        capped=capped,
        rows=rows,
        verdicts=verdicts(rows),
        void=[
            f"{run.target}, connections {run.connections}: {reason}"
            for run in runs
            for reason in void_reasons(run)
        ],
        runs=runs,
    )
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(report)))
    else:
        print_report(report)
    if report.void:
        raise LoadTestError("Some runs were VOID, so their targets' figures are left out.")


if __name__ == "__main__":
    main()
