"""Private PostgreSQL and Redis servers, on loopback, that tests and drills may stop and start."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from loadtests.errors import LoadTestError
from loadtests.server import (
    HOST,
    clean_environment,
    free_port,
    quoting_log,
    tree_cpu_seconds,
    wait_for,
)
from loadtests.tools import system_program


class _Store:
    """Running once it is made. It keeps its port and data until `close`, or the end of a `with`."""

    stop_signal = signal.SIGTERM

    def __init__(self, user=None):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix=f"dharma-{type(self).__name__.lower()}-"))
        self._process = None
        self._options = {
            "cwd": self.folder,
            "env": clean_environment(self.folder, {"LC_ALL": "C"}),
            "stdin": subprocess.DEVNULL,
        }
        try:
            if user is not None:
                os.chown(self.folder, user.pw_uid, user.pw_gid)
                self._options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            self._prepare()
            self.start()
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def start(self):
        """Returns once the server answers."""
        if self._process is not None:
            return
        log_path = self.folder / "server.log"
        with log_path.open("ab") as log:
            self._process = subprocess.Popen(
                self._command(), stdout=log, stderr=log, **self._options
            )
        name = type(self).__name__

        def is_ready():
            if self._process.poll() is not None:
                raise LoadTestError(f"{name} exited with status {self._process.returncode}.")
            return self._is_ready()

        try:
            with quoting_log(log_path):
                wait_for(is_ready, f"{name} to start", poll_seconds=0.02)
        except LoadTestError:
            self.stop()
            raise

    def cpu_seconds(self):
        return tree_cpu_seconds(self._process.pid)

    def stop(self):
        """Drop every connection and exit."""
        if self._process is not None:
            self._process.send_signal(self.stop_signal)
            self._process.wait()
            self._process = None

    def close(self):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _prepare(self):
        """Make what the first start needs."""


class Postgres(_Store):
    """With `fsync=False` it is quicker, and would not survive a power cut."""

    # On SIGTERM it would wait for its clients to leave.
    stop_signal = signal.SIGINT

    def __init__(self, *, fsync=True):
        self._fsync = fsync
        self._programs = system_program("initdb", package="postgresql").resolve().parent
        self._numbers = itertools.count(1)
        # PostgreSQL refuses to run as root.
        super().__init__(pwd.getpwnam("nobody") if os.geteuid() == 0 else None)

    @property
    def url(self):
        return f"postgresql://dharma@{HOST}:{self.port}/postgres"

    def create_database(self):
        """The URL of a new, empty database."""
        name = f"dharma_{next(self._numbers)}"
        self._run("createdb", *self._address(), name)
        return self.url.removesuffix("postgres") + name

    def execute(self, url, sql):
        self._run("psql", "--no-psqlrc", url, "--command", sql)

    def drop_database(self, url):
        self._run("dropdb", *self._address(), "--force", _database_name(url))

    def _prepare(self):
        self._run("initdb", "data", "--username=dharma", "--auth=trust", "-EUTF8", "--no-sync")

    def _command(self):
        durable = "on" if self._fsync else "off"
        return [
            self._programs / "postgres",
            *("-D", "data", "-h", HOST, "-p", str(self.port)),
            "--unix_socket_directories=",
            "--max_connections=200",
            f"--fsync={durable}",
            f"--full_page_writes={durable}",
        ]

    def _is_ready(self):
        command = [self._programs / "pg_isready", "--quiet", "--dbname=postgres", *self._address()]
        return subprocess.run(command, check=False, **self._options).returncode == 0

    def _address(self):
        return f"--host={HOST}", f"--port={self.port}", "--username=dharma"

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False, **self._options)
        if done.returncode != 0:
            raise LoadTestError(f"{program} failed: {done.stderr}")


class Redis(_Store):
    """It saves nothing, so a restart loses every key: the worst that the gateway must bear."""

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    def _command(self):
        program = system_program("redis-server", package="redis-server")
        return [program, "--bind", HOST, "--port", str(self.port), "--save", ""]

    def _is_ready(self):
        try:
            with socket.create_connection((HOST, self.port), timeout=1) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(16).startswith(b"+PONG")
        except OSError:
            return False


def _database_name(url):
    return url.rpartition("/")[2]
