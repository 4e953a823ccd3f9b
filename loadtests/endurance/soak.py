"""Mixed traffic and upstream faults for a long time: nothing may leak, and the books must agree."""

import contextlib
import json
import random
import statistics
from collections import defaultdict

import psutil

from gateway.settings import MEGABYTE
from loadtests import bodies
from loadtests.bodies import GENERATE_PATH, MODEL, SERIAL_MARKER, STREAM_PATH
from loadtests.endurance.tenancy import check_books, full_tenant, questions_from
from loadtests.endurance.traffic import Plan, offer, prepare
from loadtests.simulator_process import PROVIDER_KEY

BYOK_MODEL = "gemini-3.6-flash"
FAULTS = (
    *("unavailable", "internal", "capacity", "bad_gateway", "deadline_exceeded", "reset"),
    *("stream_cut", "stream_unfinished", "stream_error_event"),
)
FAULT_RATE = 0.004
SAMPLES = 120
# Growth from the run's second quarter to its last, past which a process is said to leak.
MAX_GROWTH_MB = 8
MAX_GROWTH_FILES = 16
# What a fault of the simulator's can leave a client with.
EXPECTED = {"answered", "hung up", "unfinished"} | {
    f"HTTP {status}" for status in (429, 500, 502, 503, 504)
}


def soak(deployment, findings, *, minutes, rate):
    """Send mixed traffic with upstream faults, and look for leaks."""
    replica, seconds = deployment.replicas[0], minutes * 60
    tenants = full_tenant(deployment), full_tenant(deployment, BYOK_MODEL, "byok")
    deployment.google.configure(
        delay_seconds=0.2,
        chunk_delay_seconds=0.05,
        event_count=10,
        fault_rates=dict.fromkeys(FAULTS, FAULT_RATE),
    )
    processes, samples = replica.processes_by_name(), defaultdict(list)

    def sample():
        for name, process in processes.items():
            with contextlib.suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                samples[name].append(((memory.rss - memory.shared) / MEGABYTE, process.num_fds()))

    seen = offer(Plan(replica.port, _mixture(*tenants), rate, seconds), sample, seconds / SAMPLES)
    findings.note(f"{seen.total:,} calls in {minutes:g} minutes: {seen.outcomes()}")
    findings.note(f"{seen.enrolled:,} whole answers had a skill and were captured")
    findings.check_none("each failure was the upstream's", sorted(seen.waits.keys() - EXPECTED))
    findings.check("nine calls in ten were answered", _was_served(seen))
    findings.check(
        "no process was replaced", set(processes.values()) == set(replica.server.processes())
    )
    for name, series in samples.items():
        _check_flat(name, series, findings)
    check_books(deployment, tenants, seen.dispatched, findings)


def _was_served(seen):
    return seen.count("answered") >= 0.9 * (seen.total - seen.count("hung up"))


def _check_flat(name, series, findings):
    size = max(len(series) // 4, 1)
    quarters = [series[start * size :][:size] or series for start in range(4)]
    megabytes, files = ([statistics.median(s[i] for s in q) for q in quarters] for i in (0, 1))
    findings.note(
        f"{name}, by quarter: {', '.join(f'{each:.1f}' for each in megabytes)} MB; "
        f"{', '.join(f'{each:.0f}' for each in files)} files"
    )
    findings.check(f"{name} has flat memory", megabytes[3] - megabytes[1] <= MAX_GROWTH_MB)
    findings.check(f"{name} has flat descriptors", files[3] - files[1] <= MAX_GROWTH_FILES)


def _mixture(managed, byok):
    """A hundred requests, so each count is a percentage."""
    key, chat = {"x-goog-api-key": managed.key}, next(bodies.questions())
    own_key = {"x-dharma-provider-key": PROVIDER_KEY}

    def openai(streamed, ending):
        body = bodies.openai_body(chat, streamed)
        return prepare("/v1beta/openai/chat/completions", key, body, ending=ending)

    def interaction(streamed):
        body = {"model": MODEL, "input": f"Where is order {SERIAL_MARKER}?", "stream": streamed}
        return prepare("/v1beta/interactions", key, json.dumps(body).encode(), ending=b"completed")

    def large(chats):
        return prepare(GENERATE_PATH, key, bodies.gemini_body(next(chats), False))

    mixture = [
        *questions_from(managed.key, count=32),
        *questions_from(managed.key, STREAM_PATH, 30),
        *questions_from(managed.key, STREAM_PATH, 5, hangs_up=True),
        *questions_from(byok.key, GENERATE_PATH.replace(MODEL, BYOK_MODEL), 5, own_key),
        *questions_from(byok.key, STREAM_PATH.replace(MODEL, BYOK_MODEL), 5, own_key),
        *[openai(False, b"finish_reason"), openai(True, b"[DONE]")] * 6,
        *[interaction(False), interaction(True)] * 4,
        *[large(bodies.conversations())] * 2,
        large(bodies.pictures()),
    ]
    random.Random(bodies.SEED).shuffle(mixture)
    return mixture
