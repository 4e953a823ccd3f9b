import sys
from types import SimpleNamespace

import psutil
import pytest

from loadtests.errors import ExposedError, LoadTestError
from loadtests.server import Server

BUSY_CHILD = """
import os, time
if os.fork() == 0:
    while time.process_time() < 0.2: pass
    print("spent", flush=True)
time.sleep(60)
"""


def python_server(folder, script):
    return Server("sample", [sys.executable, "-c", script], folder)


def test_cpu_time_includes_child_processes(tmp_path):
    with python_server(tmp_path, BUSY_CHILD) as server:
        server.wait_for(server.log_path.read_text, "use its CPU time")
        assert server.cpu_seconds() > 0.15


def test_a_server_that_dies_is_reported_with_its_log(tmp_path):
    with (
        python_server(tmp_path, "raise SystemExit('no such setting')") as server,
        pytest.raises(LoadTestError, match=r"(?s)exited with status 1.*no such setting"),
    ):
        server.wait_for(lambda: False, "start")


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_a_server_that_listens_beyond_loopback_is_refused(tmp_path, monkeypatch, host):
    listener = SimpleNamespace(laddr=(host, 8787), status=psutil.CONN_LISTEN)
    monkeypatch.setattr(psutil.Process, "net_connections", lambda *_: [listener])
    with (
        python_server(tmp_path, "import time; time.sleep(60)") as server,
        pytest.raises(ExposedError, match="listens beyond loopback"),
    ):
        server.check_loopback_only()
