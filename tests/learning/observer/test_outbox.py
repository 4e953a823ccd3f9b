import json
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from learning.observer import Assignment, Generation, ProviderResult

ANSWER = ProviderResult(200, '{"candidates": [{"finishReason": "STOP"}]}')
WRITER = """
import itertools, json, sys
from learning.observer import *
observer = Observer(**json.loads(sys.argv[1]), timeout_seconds=20)
for number in itertools.count():
    name = f"{sys.argv[2]}-{number}"
    call = Generation(Assignment(name, None, None, None), "model", b'{"contents": []}')
    kept = observer.observe(call.evidence(ProviderResult(200, "{}")))
    print(name if kept else "full", flush=True)
"""


def evidence(assignment, size=5):
    body = json.dumps({"contents": [{"parts": [{"text": "x" * size}]}]}).encode()
    return Generation(assignment, "model", body).evidence(ANSWER)


def capture(observer, request_id, size=5):
    return observer.capture_native(evidence(observer.pin_skill(request_id), size))


def observe(observer, request_id):
    return observer.observe(evidence(Assignment(request_id, None, None, None)))


def delivered(stub):
    return [each["logicalRequestId"] for each in stub.evidence()]


@pytest.fixture
def start_writer(stub, tmp_path):
    def start(name, **changes):
        options = json.dumps(stub.options | {"outbox": str(tmp_path / "outbox")} | changes)
        command = [sys.executable, "-c", WRITER, options, name]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )

    return start


def test_what_was_kept_survives_a_kill(stub, observer, start_writer):
    with start_writer("r") as writer:
        kept = {writer.stdout.readline().strip() for _ in range(20)}
        writer.kill()
        kept.update(writer.stdout.read().split())
    assert writer.returncode == -signal.SIGKILL
    report = observer.flush()
    assert (report.waiting, report.refused, report.error) == (0, [], None)
    assert kept <= set(delivered(stub))


def test_processes_share_one_bound_and_a_flush_frees_it(new_observer, start_writer):
    bound = {"max_outbox_bytes": 40 * 4096}
    with start_writer("a", **bound) as one, start_writer("b", **bound) as other:
        kept = [line for each in (one, other) for line in iter(each.stdout.readline, "full\n")]
        one.kill()
        other.kill()
    assert len(kept) == 40
    observer = new_observer(**bound)
    assert not observe(observer, "late")
    assert observer.flush().delivered == 40
    assert observe(observer, "late")


def test_flushes_at_the_same_time_deliver_each_item_once(stub, new_observer):
    observers, names = [new_observer() for _ in range(3)], [f"r-{n:02}" for n in range(30)]
    assert all(observe(observers[0], name) for name in names)
    with ThreadPoolExecutor(3) as threads:
        reports = list(threads.map(lambda each: each.flush(), observers))
    assert sum(report.delivered for report in reports) == 30
    assert sorted(delivered(stub)) == names


def test_the_outbox_is_private_and_holds_no_token(stub, observer, tmp_path):
    capture(observer, "refused")
    stub.refuse(400, "invalid_request")
    observer.flush()
    capture(observer, "waiting")
    observer.pin_skill("started")
    for path in (tmp_path / "outbox", *tmp_path.glob("outbox/**/*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
        assert path.is_dir() or b"secret-token" not in path.read_bytes()


def test_a_request_is_captured_or_observed_and_not_both(stub, observer):
    assert capture(observer, "r")
    assert not observe(observer, "r")
    assert observer.flush().delivered == 1


@pytest.mark.parametrize(
    "step",
    [
        (503, {"error": {"code": "unavailable", "message": ""}}),
        (409, {"error": {"code": "policy_paused", "message": ""}}),
        (401, {"error": {"code": "unauthorized", "message": ""}}),
        (413, "a proxy's own page"),
        (200, "a captive portal"),
        lambda handler, usual: None,
        lambda handler, usual: (202, usual | {"sealed": False}),
        lambda handler, usual: (202, usual | {"memberId": None}),
        lambda handler, usual: (202, usual | {"captureHash": "sha256:other"}),
    ],
)
def test_until_a_sealed_receipt_the_same_packets_go_under_the_same_keys(stub, new_observer, step):
    observer = new_observer()
    capture(observer, "r", size=300_000)
    stub.calls.clear()
    stub.script += [None, None, step]
    report = observer.flush()
    assert (report.delivered, report.waiting, report.refused) == (0, 1, [])
    assert report.error

    assert observer.flush().delivered == 1
    sent = [(body, headers["idempotency-key"]) for _, body, headers in stub.calls]
    assert [body["kind"] for body, _ in sent] == ["chunk", "chunk", "seal"] * 2
    assert sent[:3] == sent[3:]


def test_a_rate_limit_is_retried_twice_under_one_key(stub, observer):
    observe(observer, "r")
    stub.refuse(429, "rate_limited", times=5)
    assert observer.flush().waiting == 1
    assert len(stub.calls) == 3
    assert observer.flush().delivered == 1
    assert len({headers["idempotency-key"] for _, _, headers in stub.calls}) == 1


@pytest.mark.parametrize("status", [400, 409, 413])
def test_a_refused_item_is_set_aside_whole_and_the_rest_go_on(stub, observer, status, caplog):
    capture(observer, "bad", size=300_000)
    observe(observer, "good")
    stub.calls.clear()
    stub.refuse(status, "never")
    report = observer.flush()
    (refusal,) = report.refused
    assert (report.delivered, report.waiting, len(stub.calls)) == (1, 0, 2)
    assert b"x" * 300_000 in refusal.path.read_bytes()
    assert refusal.path.with_suffix(".why").read_text() == f"{status} never: No. (c-1)\n"
    assert str(refusal.path) in caplog.text


@pytest.mark.parametrize(
    "step", [(500, "a fault"), lambda handler, usual: None], ids=["an error", "a hang-up"]
)
def test_an_item_that_the_gateway_fails_on_does_not_block_the_rest(stub, observer, tmp_path, step):
    observe(observer, "first")
    (first,) = tmp_path.glob("outbox/policy/waiting/*")
    observe(observer, "second")
    for path in tmp_path.glob("outbox/policy/waiting/*"):
        os.utime(path, (1, 1 if path == first else 2))
    stub.script.append(step)
    observer.flush()
    observer.flush()
    assert delivered(stub) == ["first", "second", "first"]


def test_a_torn_file_is_set_aside_and_a_later_format_is_left_alone(stub, observer, tmp_path):
    observe(observer, "r")
    (path,) = tmp_path.glob("outbox/policy/waiting/*")
    path.with_name("later").write_bytes(b'{"schema": "dharma.outbox-item/v2"}\n')
    path.write_bytes(path.read_bytes()[:-1])
    report = observer.flush()
    assert ([each.why for each in report.refused], report.waiting) == (["its file is damaged"], 1)
    assert stub.calls == []


def test_an_item_in_the_first_format_is_delivered(stub, observer, tmp_path):
    (tmp_path / "outbox/policy/waiting/item").write_text(
        '{"schema":"dharma.outbox-item/v1","kind":"observation","requestId":"r","scope":null,'
        '"hash":"sha256:ce32c29135b0244d29c2bb73b2936d49faefcac6d6ae3a0e4efcbec5f96b4de9"}\n'
        '{"logicalRequestId":"r"}'
    )
    assert observer.flush().delivered == 1


def test_a_request_that_never_ended_is_named_once(observer, tmp_path):
    observer.pin_skill("lost")
    assert observer.flush().interrupted == []
    os.utime(next(tmp_path.glob("outbox/policy/started/*")), (1, 1))
    assert [observer.flush().interrupted for _ in range(2)] == [["lost"], []]


async def test_async_code_keeps_and_flushes_too(stub, new_observer):
    async def token():
        return "secret-token"

    observer = new_observer(token=token)
    assert await observer.acapture_native(evidence(await observer.apin_skill("pinned")))
    assert await observer.aobserve(evidence(Assignment("unpinned", None, None, None)))
    assert (await observer.aflush()).delivered == 2
    assert sorted(delivered(stub)) == ["pinned", "unpinned"]
