"""Numbered calls, each on a connection of its own, and what their clients saw."""

import contextlib
import http.client
import itertools
import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import msgspec

from loadtests.server import HOST

TIMEOUT_SECONDS = 60
MAX_OPEN_CALLS = 400
# Adding a call's number to this makes its reservation unique, which is how the run of a call
# that got no reply is found in the ledger.
TRACED_OUTPUT_TOKENS = 256


class Call(msgspec.Struct):
    number: int
    tenant_id: str
    max_output_tokens: int | None
    streamed: bool
    # On the monotonic clock.
    sent_at: float = 0
    seconds: float = 0
    # None if no reply began.
    status: int | None = None
    headers: dict[str, str] = {}
    # None unless all of it came.
    body: bytes | None = None

    def __repr__(self):
        return f"call {self.number}: {self.outcome}"

    @property
    def run_id(self):
        return self.headers.get("x-dharma-run-id")

    @property
    def document(self):
        """The reply's JSON, or a stream's last event."""
        return json.loads(self.body.rpartition(b"data: ")[2])

    @property
    def answered(self):
        return self.status == 200 and self.body is not None

    @property
    def error_info(self):
        return next((each for each in self.document["error"]["details"] if "reason" in each), {})

    @property
    def outcome(self):
        if self.body is None:
            return "cut off"
        if self.status == 200 or "details" not in self.document["error"]:
            return str(self.status)
        return f"{self.status} {self.error_info.get('reason', '')}".strip()


def send(replica, tenant, number=0, max_output_tokens=256, *, stream=False, headers=(), gate=None):
    """Every body has the same length. With `gate`, a barrier, it connects and then waits."""
    call = Call(number, tenant.id, max_output_tokens, stream)
    method = "streamGenerateContent?alt=sse" if stream else "generateContent"
    headers = {"x-goog-api-key": tenant.key, **dict(headers)}
    connection = http.client.HTTPConnection(HOST, replica.port, timeout=TIMEOUT_SECONDS)
    with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
        try:
            connection.connect()
        finally:
            if gate is not None:
                gate.wait(TIMEOUT_SECONDS)
            call.sent_at = time.monotonic()
        connection.request("POST", f"/v1beta/models/{tenant.model}:{method}", _body(call), headers)
        response = connection.getresponse()
        call.status, call.headers = response.status, dict(response.getheaders())
        call.body = response.read()
    call.seconds = time.monotonic() - call.sent_at
    return call


def outcomes(calls):
    counts = Counter(call.outcome for call in calls).most_common()
    return ", ".join(f"{count:,} x {outcome}" for outcome, count in counts)


class SteadyLoad:
    """Calls at a steady rate while it is entered, to each replica and tenant in turn.

    Half of them are streams. `calls` is complete once the block has ended.
    """

    def __init__(self, replicas, tenants, calls_per_second, *, traced=False):
        self.calls = []
        self._turns = itertools.cycle(itertools.product((False, True), replicas, tenants))
        self._pause_seconds = 1 / calls_per_second
        self._traced = traced
        self._stopping = threading.Event()
        self._threads = ThreadPoolExecutor(MAX_OPEN_CALLS)

    def __enter__(self):
        self._pacing = self._threads.submit(self._pace)
        return self

    def __exit__(self, *_):
        self._stopping.set()
        with self._threads:
            for sending in self._pacing.result():
                sending.result()

    def _pace(self):
        sent, started_at = [], time.monotonic()
        while not self._stopping.wait(
            started_at + len(sent) * self._pause_seconds - time.monotonic()
        ):
            sent.append(self._threads.submit(self._send, len(sent), *next(self._turns)))
        return sent

    def _send(self, number, stream, replica, tenant):
        limit = TRACED_OUTPUT_TOKENS + number * self._traced
        self.calls.append(send(replica, tenant, number, limit, stream=stream))


def _body(call):
    limit = call.max_output_tokens
    config = "" if limit is None else f'"generationConfig":{{"maxOutputTokens":{limit:6}}},'
    contents = f'[{{"role":"user","parts":[{{"text":"Where is order {call.number:06}?"}}]}}]'
    return f'{{{config}"contents":{contents},"labels":{{"call":"{call.number:06}"}}}}'.encode()
