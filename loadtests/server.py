"""A server in a child process: its log, its readiness, its CPU time and its end."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from ipaddress import ip_address

import httpx
import psutil

from loadtests.errors import ExposedError, LoadTestError

HOST = "127.0.0.1"
START_SECONDS = 120
STOP_SECONDS = 30
PATIENCE_SECONDS = 60
LOG_TAIL_BYTES = 2000


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def clean_environment(home, variables):
    """Keep the caller's keys, proxies and settings away from a server under test."""
    return {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(home), **variables}


def wait_for(condition, goal, timeout_seconds=PATIENCE_SECONDS, poll_seconds=0.05):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise LoadTestError(f"Waited {timeout_seconds} s for {goal}.")
        time.sleep(poll_seconds)
    return value


@contextlib.contextmanager
def quoting_log(log_path):
    """Add the end of a server's log to an error."""
    try:
        yield
    except LoadTestError as error:
        with log_path.open("rb") as log:
            log.seek(max(0, log_path.stat().st_size - LOG_TAIL_BYTES))
            tail = log.read().decode(errors="replace")
        raise LoadTestError(f"{error.message} Its log ends:\n{tail}") from None


def tree_cpu_seconds(pid):
    """User and system time of a whole process tree, with that of children that have ended."""
    root, total = psutil.Process(pid), 0.0
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


class Server:
    """Starts `command` in `folder`, and stops it with all its children on leaving a `with`."""

    def __init__(self, name, command, folder, variables=None):
        self.name = name
        self.log_path = folder / f"{name}.log"
        with self.log_path.open("wb") as log:
            self._process = subprocess.Popen(
                command,
                cwd=folder,
                env=clean_environment(folder, variables or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def wait_for(self, condition, goal, timeout_seconds=START_SECONDS):
        """Return the first true value of `condition()`; fail if the server dies or is late."""

        def look():
            if not (value := condition()):
                self._check_alive()
            return value

        with quoting_log(self.log_path):
            return wait_for(look, f"{self.name} to {goal}", timeout_seconds, poll_seconds=0.1)

    def wait_until_ready(self, url):
        with httpx.Client(trust_env=False) as client:
            self.wait_for(lambda: _answers_ok(client, url), f"answer {url}")
        self.check_loopback_only()

    def check_loopback_only(self):
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                for connection in process.net_connections("tcp"):
                    host, port = connection.laddr
                    if connection.status == psutil.CONN_LISTEN and not ip_address(host).is_loopback:
                        raise ExposedError(f"{self.name} listens beyond loopback: {host}, {port}.")

    def processes(self):
        with quoting_log(self.log_path):
            self._check_alive()
        root = psutil.Process(self._process.pid)
        return [root, *root.children(recursive=True)]

    def cpu_seconds(self):
        with quoting_log(self.log_path):
            self._check_alive()
        return tree_cpu_seconds(self._process.pid)

    def stop(self):
        """Send SIGTERM, then kill whatever is left. Returns the exit status."""
        if self._process.returncode is None:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(STOP_SECONDS)
            self.kill()
        return self._process.returncode

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def _check_alive(self):
        if self._process.poll() is not None:
            self.kill()
            raise LoadTestError(f"{self.name} exited with status {self._process.returncode}.")


def _answers_ok(client, url):
    try:
        return client.get(url).status_code == httpx.codes.OK
    except httpx.TransportError:
        return False
