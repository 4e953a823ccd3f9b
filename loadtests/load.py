"""Sends closed-loop load and counts every request and reply."""

import http.client
import itertools
import math
import signal
import statistics
import subprocess
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from loadtests.bodies import SERIAL_MARKER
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


def send_load(url, headers, bodies_path, *, label, connections, seconds, keys_path=None):
    """Post the file's lines in turn for `seconds`, then wait for the replies still due."""
    limit_seconds = math.ceil(seconds) + REPLY_SECONDS
    command = [system_program("wrk", package="wrk"), "--threads=1", f"--script={SCRIPT}"]
    command += [f"--connections={connections}"]
    command += [f"--duration={limit_seconds}", f"--timeout={limit_seconds}"]
    for name, value in {"content-type": "application/json", **headers}.items():
        command += ["--header", f"{name}: {value}"]
    command += [url, "--", bodies_path, str(label), str(seconds), *filter(None, [keys_path])]

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as wrk:
        try:
            lines = list(itertools.takewhile(lambda line: line != b"finished\n", wrk.stdout))
        finally:
            # wrk would otherwise sleep out its whole duration before it reports.
            wrk.send_signal(signal.SIGINT)
        lines += wrk.stdout
    if wrk.returncode != 0 or not lines[-1].startswith(b"{"):
        raise LoadTestError(f"wrk failed:\n{b''.join(lines).decode(errors='replace')}")
    return msgspec.json.decode(lines[-1], type=Load)


def time_first_events(url, headers, bodies_path, *, label, seconds):
    """One stream at a time, each timed to its first event, which wrk cannot see."""
    address, bodies = urlsplit(url), itertools.cycle(bodies_path.read_bytes().splitlines())
    path = url.partition(address.netloc)[2]
    headers = {"content-type": "application/json", **headers}
    waits_us, ok, enrolled, began = [], 0, 0, time.perf_counter()
    with closing(http.client.HTTPConnection(address.netloc, timeout=REPLY_SECONDS)) as connection:
        while len(waits_us) < 2 or time.perf_counter() - began < seconds:
            body = next(bodies).replace(
                SERIAL_MARKER.encode(), b"%04d%012d" % (label, len(waits_us))
            )
            sent_at = time.perf_counter()
            connection.request("POST", path, body, headers)
            reply = connection.getresponse()
            first = reply.read1()
            waits_us.append((time.perf_counter() - sent_at) * 1e6)
            reply.read()
            ok += reply.status == 200 and first.startswith(b"data:")
            captured = reply.getheader("x-dharma-evaluation-status") == "enrolled"
            enrolled += captured and "x-dharma-skill-hash" in reply.headers
    cuts = statistics.quantiles(waits_us, n=100, method="inclusive")
    elapsed_seconds = time.perf_counter() - began
    return Load(len(waits_us), ok, enrolled, elapsed_seconds, round(cuts[49]), round(cuts[98]))
