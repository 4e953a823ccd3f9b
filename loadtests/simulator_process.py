"""The simulator in a process of its own, so that its CPU time is nobody else's."""

import re
import sys
from contextlib import contextmanager

import msgspec

from gateway.simulator.control import SimulatorControl
from loadtests.server import Server

PROVIDER_KEY = "simulated-provider-key-for-load-tests-only"


class SimulatorProcess(msgspec.Struct, frozen=True):
    server: Server
    url: str
    control: SimulatorControl


@contextmanager
def start_simulator(folder):
    command = [sys.executable, "-m", "gateway.simulator", "--port", "0"]
    with Server("simulator", command, folder) as server:
        url = server.wait_for(lambda: _printed_url(server), "print its URL")
        with SimulatorControl(url) as control:
            control.configure(recording=False)
            server.check_loopback_only()
            yield SimulatorProcess(server, url, control)


def _printed_url(server):
    match = re.search(r"^(http://\S+)\n", server.log_path.read_text(), re.MULTILINE)
    return match and match[1]
