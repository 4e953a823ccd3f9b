"""Open-loop load: each call leaves when it is due, whatever became of those before it.

wrk and Locust wait for a reply before they send again, so they cannot overload anything.
"""

import asyncio
import gc
import multiprocessing
import time
from array import array
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, wait

import httptools
import msgspec
import uvloop

from loadtests.bodies import SERIAL_MARKER
from loadtests.load import REPLY_SECONDS
from loadtests.server import HOST

_TICK_SECONDS = 0.001
# Replies are read between bursts of this many calls, even when the sender is late.
_BURST = 256
_WARM_CONNECTIONS = 64


class Request(msgspec.Struct, frozen=True):
    """The bytes on each side of its serial number."""

    before: bytes
    after: bytes
    # A whole answer contains this.
    ending: bytes
    hangs_up: bool


def prepare(path, headers, body, *, ending=b"finishReason", hangs_up=False):
    before, after = body.split(SERIAL_MARKER.encode())
    length = len(before) + 16 + len(after)
    fields = {"host": HOST, "content-type": "application/json", "content-length": length, **headers}
    head = f"POST {path} HTTP/1.1\r\n" + "".join(f"{k}: {v}\r\n" for k, v in fields.items())
    return Request(f"{head}\r\n".encode() + before, after, ending, hangs_up)


class Plan(msgspec.Struct, frozen=True):
    port: int
    # They are sent in turn.
    requests: list[Request]
    calls_per_second: float
    seconds: float
    # A call that is due while all of these are busy is counted as `unsent`.
    max_connections: int = 4000
    reply_seconds: float = REPLY_SECONDS


class Seen(msgspec.Struct):
    """What the clients saw. An outcome is `answered`, `shed`, a status, or a kind of failure."""

    # For each outcome, each call's seconds from when it was due to its last byte.
    waits: dict[str, array] = msgspec.field(default_factory=lambda: defaultdict(_doubles))
    # Replies that name a run, and whole answers that were captured and had a skill.
    dispatched: int = 0
    enrolled: int = 0
    # Until the last call left, and until the last reply came.
    sending_seconds: float = 0
    elapsed_seconds: float = 0

    def count(self, outcome):
        return len(self.waits.get(outcome, ()))

    @property
    def total(self):
        return sum(map(len, self.waits.values()))

    def wait_ms(self, outcome, share):
        waits = sorted(self.waits.get(outcome, ())) or [float("nan")]
        return waits[int(share * (len(waits) - 1))] * 1000

    def percentiles(self, outcome):
        if not self.count(outcome):
            return "none"
        return ", ".join(f"p{n} {self.wait_ms(outcome, n / 100):.1f} ms" for n in (50, 90, 99))

    def outcomes(self):
        counts = Counter({outcome: len(waits) for outcome, waits in self.waits.items()})
        return ", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common())


def offer(plan, meanwhile=lambda: None, every_seconds=1.0):
    """Send from a process of its own, so that `meanwhile` disturbs no timing."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), gc.disable) as pool:
        sending = pool.submit(send, plan)
        try:
            while not wait([sending], every_seconds).done:
                meanwhile()
        except BaseException:
            # Or the pool would wait for the whole plan to be sent.
            for sender in multiprocessing.active_children():
                sender.kill()
            raise
        return sending.result()


def send(plan):
    return uvloop.run(_Sender(plan).run())


def _doubles():
    return array("d")


class _Sender:
    def __init__(self, plan):
        self.plan, self.seen = plan, Seen()
        self.idle, self.connections, self.open_calls = [], 0, 0
        self.clients, self._connecting = set(), set()

    async def run(self):
        plan, requests = self.plan, self.plan.requests
        for _ in range(_WARM_CONNECTIONS):
            self.connections += 1
            self.idle.append(await self._connect())
        total, sent = round(plan.calls_per_second * plan.seconds), 0
        first_serial, began = time.time_ns() // 1000, time.perf_counter()
        while sent < total:
            due = min(int((time.perf_counter() - began) * plan.calls_per_second) + 1, total)
            for number in range(sent, sent := min(due, sent + _BURST)):
                due_at = began + number / plan.calls_per_second
                self._send(requests[number % len(requests)], first_serial + number, due_at)
            await asyncio.sleep(_TICK_SECONDS if sent == due else 0)
        self.seen.sending_seconds = time.perf_counter() - began
        deadline = time.monotonic() + plan.reply_seconds
        while self.open_calls and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        self.seen.elapsed_seconds = time.perf_counter() - began
        for _ in range(self.open_calls):
            self.seen.waits["unanswered"].append(plan.reply_seconds)
        for client in list(self.clients):
            client.leave()
        await asyncio.sleep(0)
        return self.seen

    def end(self, outcome, due_at):
        self.open_calls -= 1
        self.seen.waits[outcome].append(time.perf_counter() - due_at)

    def _send(self, request, serial, due_at):
        self.open_calls += 1
        if self.idle:
            self.idle.pop().send(request, serial, due_at)
        elif self.connections < self.plan.max_connections:
            self.connections += 1
            task = asyncio.create_task(self._connect_and_send(request, serial, due_at))
            self._connecting.add(task)
            task.add_done_callback(self._connecting.discard)
        else:
            self.end("unsent", due_at)

    async def _connect_and_send(self, request, serial, due_at):
        try:
            (await self._connect()).send(request, serial, due_at)
        except OSError:
            self.connections -= 1
            self.end("not connected", due_at)

    async def _connect(self):
        connect = asyncio.get_running_loop().create_connection
        return (await connect(lambda: _Client(self), HOST, self.plan.port))[1]


class _Client(asyncio.Protocol):
    """Headers are searched, not parsed: on loopback they all come in a reply's first piece."""

    def __init__(self, sender):
        self._sender, self._request = sender, None
        self._parser = httptools.HttpResponseParser(self)

    def connection_made(self, transport):
        self._transport = transport
        self._sender.clients.add(self)

    def leave(self):
        self._request = None
        self._transport.abort()

    def send(self, request, serial, due_at):
        self._request, self._due_at, self._head, self._whole = request, due_at, None, False
        if self._transport.is_closing():
            self._end("cut off")
        else:
            self._transport.write(b"%b%016d%b" % (request.before, serial, request.after))

    def data_received(self, data):
        if self._head is None:
            self._head = data
            self._sender.seen.dispatched += b"x-dharma-run-id" in data
            if self._request.hangs_up:
                self._end("hung up")
                self.leave()
                return
        self._whole = self._whole or self._request.ending in data
        self._latest = data
        self._parser.feed_data(data)

    def on_message_complete(self):
        status, head = self._parser.get_status_code(), self._head
        if status == 200:
            marked = b"evaluation-status: enrolled" in head and b"x-dharma-skill-hash" in head
            self._sender.seen.enrolled += marked and self._whole
            self._end("answered" if self._whole else "unfinished")
        elif status == 503 and b"retry-after" in head and b"OVERLOADED" in self._latest:
            self._end("shed")
        else:
            self._end(f"HTTP {status}")
        if self._parser.should_keep_alive():
            self._sender.idle.append(self)

    def connection_lost(self, _error):
        self._sender.connections -= 1
        self._sender.clients.remove(self)
        self._parser = None
        if self._request is not None:
            self._end("cut off")
        elif self in self._sender.idle:
            self._sender.idle.remove(self)

    def _end(self, outcome):
        self._request = None
        self._sender.end(outcome, self._due_at)
