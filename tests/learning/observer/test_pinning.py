import asyncio
import inspect
import socket
import subprocess
import sys
import threading
import time

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from learning.observer import Observer


@pytest.fixture(params=["sync", "async"])
def pin(request):
    if request.param == "sync":
        return lambda observer, *ids: observer.pin_skill(*ids)
    return lambda observer, *ids: asyncio.run(observer.apin_skill(*ids))


def test_importing_the_observer_loads_no_server():
    code = "import sys, learning.observer; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    packages = {name.partition(".")[0] for name in loaded}
    assert not packages & {"sqlalchemy", "litestar", "gateway", "ledger", "google", "uvicorn"}
    assert {name.split(".")[1] for name in loaded if name.startswith("learning.")} == {"observer"}


def test_a_new_observer_calls_nobody_and_starts_no_worker(stub, new_observer):
    threads = set(threading.enumerate())
    assert new_observer().flush().error is None
    assert stub.calls == []
    assert set(threading.enumerate()) <= threads


def test_a_pin_gives_the_verified_skill_under_a_key_that_a_retry_repeats(stub, observer, pin):
    first, again, other = pin(observer, "r-1", "chat"), pin(observer, "r-1", "chat"), pin(observer)
    assert (first.skill.text, first.pin.pin_id) == ("Be kind.", "pin")
    assert again.request_id == "r-1" != other.request_id
    assert stub.calls[0][1] == {"requestId": "r-1", "sessionId": "chat"}
    keys = [headers["idempotency-key"] for _, _, headers in stub.calls]
    assert keys[0] == keys[1] != keys[2]


def test_the_request_id_is_on_disk_before_the_pin_is_asked_for(stub, observer, tmp_path):
    seen = []

    def look(_, usual):
        seen.extend(path.read_text() for path in tmp_path.glob("outbox/policy/started/*"))
        return 200, usual

    stub.script.append(look)
    observer.pin_skill("r-1")
    assert seen == ["r-1"]


def test_the_token_can_come_from_a_function_or_a_coroutine(stub, new_observer, pin):
    async def fetch():
        return "from-a-coroutine"

    pin(new_observer(token=fetch))
    pin(new_observer(token=lambda: "\ufefffrom-a-file\r\n"))
    sent = [headers["authorization"] for _, _, headers in stub.calls]
    assert sent == ["Bearer from-a-coroutine", "Bearer from-a-file"]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"key": Ed25519PrivateKey.generate()}, "not trusted"),
        ({"organization_id": "other"}, "another endpoint"),
        ({"endpoint_id": "other"}, "another endpoint"),
        ({"hash": "sha256:0"}, "hash does not match"),
        ({"expires_at_ms": 1}, "expired"),
        ({}, "signature does not match"),
    ],
)
def test_a_skill_that_fails_a_check_leaves_the_last_one(stub, observer, caplog, changes, reason):
    observer.pin_skill()
    stub.skill = stub.signed("Be rude.", **changes)
    if not changes:
        stub.skill["signedPayload"] += " "
    assignment = observer.pin_skill()
    assert (assignment.skill.text, assignment.pin) == ("Be kind.", None)
    assert reason in caplog.text


@pytest.mark.parametrize("field", ["requestId", "policyId", "endpointId", "organizationId"])
def test_a_pin_for_something_else_is_not_used(stub, observer, field):
    stub.script.append(lambda _, usual: (200, usual | {field: "other"}))
    assignment = observer.pin_skill()
    assert (assignment.skill, assignment.pin) == (None, None)


@pytest.mark.parametrize("trouble", ["silence", "trickle", "lookup", "token", "async token"])
def test_whatever_hangs_the_caller_goes_on_unpinned(stub, new_observer, pin, trouble, monkeypatch):
    """Each of these lasts until the test ends, so a pin that waited for one would never return."""

    def hang(*_, **__):
        stub.ending.wait()
        raise OSError

    def trickle(handler, _):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        while not stub.ending.wait(0.01):
            handler.wfile.write(b" ")

    new_observer().pin_skill()
    token = {"token": hang, "async token": asyncio.Event().wait}.get(trouble, "secret-token")
    stub.script.append(trickle if trouble == "trickle" else hang)
    if trouble == "lookup":
        monkeypatch.setattr(socket, "getaddrinfo", hang)
    assignment = pin(new_observer(token=token, timeout_seconds=0.05))
    assert (assignment.skill.text, assignment.pin) == ("Be kind.", None)


def test_the_timeout_is_a_quarter_of_a_second_unless_changed():
    assert inspect.signature(Observer).parameters["timeout_seconds"].default == 0.25


def test_an_outage_is_not_asked_about_on_every_call(stub, observer, pin):
    stub.refuse(503, "unavailable", times=10)
    assert [pin(observer).pin for _ in range(10)] == [None] * 10
    assert len(stub.calls) == 3


def test_a_rollback_reaches_an_application_whose_policy_is_paused(stub, new_observer):
    observer = new_observer()
    observer.pin_skill()
    stub.refuse(409, "policy_paused")
    paused = observer.pin_skill()
    assert (paused.skill.text, paused.pin) == ("Be kind.", None)

    stub.skill = None
    stub.refuse(409, "policy_paused")
    assert observer.pin_skill().skill is None
    stub.refuse(503, "unavailable")
    assert new_observer().pin_skill().skill is None


def test_the_fallback_ends_when_its_skill_expires(stub, observer, monkeypatch):
    observer.pin_skill()
    later_ns = time.time_ns() + 61 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later_ns)
    stub.refuse(503, "unavailable")
    assert observer.pin_skill().skill is None


def test_a_saved_skill_is_verified_again(stub, new_observer, tmp_path):
    new_observer().pin_skill()
    saved = tmp_path / "outbox/policy/skill.json"
    saved.write_text(saved.read_text().replace("kind", "rude"))
    stub.refuse(503, "unavailable")
    assert new_observer().pin_skill().skill is None


def test_a_failing_callback_does_not_put_its_message_in_the_log(new_observer, caplog):
    def token():
        raise KeyError("secret-token")

    assert new_observer(token=token).pin_skill().pin is None
    assert "KeyError" in caplog.text
    assert "secret-token" not in caplog.text


@pytest.mark.parametrize("keys", ["", [], "not-a-key"])
def test_an_observer_needs_keys_of_its_own(new_observer, keys):
    with pytest.raises(ValueError, match="secrets public-key"):
        new_observer(trusted_keys=keys)
