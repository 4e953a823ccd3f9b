"""Sends closed-loop load with wrk, and counts every request and reply."""

import math
import signal
import subprocess
from itertools import takewhile
from pathlib import Path

import msgspec

from loadtests.errors import LoadTestError
from loadtests.tools import system_program

SCRIPT = Path(__file__).with_name("load.lua")
REPLY_SECONDS = 30


class Load(msgspec.Struct, frozen=True):
    sent: int
    ok: int
    enrolled: int  # Replies marked `enrolled` that also name a skill.
    elapsed_seconds: float
    p50_us: int
    p99_us: int


def send_load(url, headers, bodies_path, *, label, connections, seconds):
    """Post the file's lines in turn for `seconds`, then wait for the replies still due."""
    limit_seconds = math.ceil(seconds) + REPLY_SECONDS
    command = [system_program("wrk", package="wrk"), "--threads=1", f"--script={SCRIPT}"]
    command += [f"--connections={connections}"]
    command += [f"--duration={limit_seconds}", f"--timeout={limit_seconds}"]
    for name, value in {"content-type": "application/json", **headers}.items():
        command += ["--header", f"{name}: {value}"]
    command += [url, "--", bodies_path, label, str(seconds)]

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as wrk:
        try:
            lines = list(takewhile(lambda line: line != b"finished\n", wrk.stdout))
        finally:
            # wrk would otherwise sleep out its whole duration before it reports.
            wrk.send_signal(signal.SIGINT)
        lines += wrk.stdout
    if wrk.returncode != 0 or not lines[-1].startswith(b"{"):
        raise LoadTestError(f"wrk failed:\n{b''.join(lines).decode(errors='replace')}")
    return msgspec.json.decode(lines[-1], type=Load)
