"""Starts the targets, and measures them in turn."""

import itertools
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from http.client import HTTPException
from pathlib import Path

import click
import httpx

from loadtests.compare import targets
from loadtests.compare.results import Run, void_reasons
from loadtests.compare.workloads import STREAM_SETTINGS, WORKLOADS
from loadtests.errors import LoadTestError
from loadtests.load import send_load, time_first_events
from loadtests.simulator_process import start_simulator

STARTERS = {
    "nginx": targets.nginx,
    "bare": targets.bare,
    "dharma": targets.dharma,
    "portkey": targets.portkey,
    "litellm": targets.litellm,
    "fleet": targets.fleet,
    "tenants": targets.tenants,
}
WARM_UP = "warming up"
# What a target that dies or stops answering can cause.
TARGET_FAILURES = (LoadTestError, OSError, HTTPException, httpx.HTTPError)


class Bench:
    """Running targets, by name, and the simulator behind them."""

    def __init__(self, folder, simulator, running):
        self.targets = running
        self._folder = folder
        self._simulator = simulator
        self._labels = itertools.count(1)

    def measure(self, name, workload_name, seconds):
        target = self.targets[name]
        send = self._sender(target, workload_name)
        stored_before = target.settle()
        calls_before = self._simulator.control.tally().received
        cpu_before_seconds = target.cpu_seconds()
        load = send(label=next(self._labels), seconds=seconds)
        stored = target.settle()
        cpu_seconds = target.cpu_seconds() - cpu_before_seconds
        target.server.check_loopback_only()
        return Run(
            target=name,
            workload=workload_name,
            load=load,
            upstream_calls=self._simulator.control.tally().received - calls_before,
            cpu_seconds=cpu_seconds,
            stored=None if stored is None else stored - stored_before,
        )

    def _sender(self, target, workload_name):
        workload = WORKLOADS[workload_name]
        path = self._folder / f"{workload_name}.{target.body.__name__}"
        if not path.exists():
            bodies = (target.body(chat, workload.streamed) for chat in workload.chats())
            path.write_bytes(b"\n".join(bodies))
        request = target.url(workload.streamed), target.headers, path
        if workload.first_event:
            return partial(time_first_events, *request)
        connections = workload.connections
        return partial(send_load, *request, connections=connections, keys_path=target.keys_path)


@contextmanager
def open_bench(names):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dharma-compare-")))
        simulator = stack.enter_context(start_simulator(folder))
        simulator.control.configure(**STREAM_SETTINGS)
        running = {"direct": targets.direct(simulator)}
        for name in names:
            _progress(f"Starting {name}")
            (folder / name).mkdir()
            running[name] = stack.enter_context(STARTERS[name](folder / name, simulator.url))
        yield Bench(folder, simulator, running)


def run_workload(bench, workload, rounds, seconds):
    """Give the runs of the rounds, and a line for each reason that a run is void.

    Targets take turns, so that a slow spell of the machine falls on all of them. One that fails,
    or whose warm-up is void, leaves this workload and has no runs in it.
    """
    names = [name for name in bench.targets if name in ("direct", *WORKLOADS[workload].targets)]
    runs, void, dropped = [], [], set()
    # A load of one connection warms nothing that the loads before it have not.
    stages = [WARM_UP] if WORKLOADS[workload].connections > 1 else []
    stages += [f"round {number + 1} of {rounds}" for number in range(rounds)]
    for stage, name in itertools.product(stages, names):
        if name in dropped:
            continue
        _progress(f"{workload}, {stage}: {name}")
        length = bench.targets[name].warm_up_seconds if stage == WARM_UP else seconds
        try:
            run = bench.measure(name, workload, length)
        except TARGET_FAILURES as error:
            run, reasons = None, [f"{type(error).__name__}: {error}"]
        else:
            reasons = void_reasons(run)
        void += [f"{name}, {workload}, {stage}: {reason}" for reason in reasons]
        if run and stage != WARM_UP:
            runs.append(run)
        elif reasons:
            dropped.add(name)
    return [run for run in runs if run.target not in dropped], void


def _progress(message):
    click.echo(message, err=True)
