import socket
import subprocess
import sys
import time

import httpx
import pytest

from gateway.simulator.control import Answer, Fault, SimulatorControl, Tally, Tokens, Verbatim
from gateway.simulator.exchange import Request
from gateway.simulator.messages import Settings
from gateway.simulator.scenario import MAX_RECORDED_BYTES, MAX_RECORDED_CALLS, Scenario
from tests.gateway.harness import eventually

PATH = "/v1beta/models/gemini-3.8-flash:generateContent"


def test_steps_are_taken_in_order_one_for_each_call(call, google):
    google.script(Fault("internal"), Answer(), Fault("unavailable"))
    assert [call().status_code for _ in range(4)] == [500, 200, 503, 200]


def test_a_step_aimed_at_a_key_waits_for_that_key(call, google):
    google.script(Fault("capacity"), key="b")
    assert [call(key=key).status_code for key in "abb"] == [200, 429, 200]


def test_a_verbatim_reply_keeps_its_chunks(http, google):
    chunks = [b"\xff", b"data", b": {}\r\n"]
    google.script(Verbatim(chunks, status=418, headers={"Content-Type": "text/plain"}))
    with http.stream("POST", PATH + "?key=k") as response:
        assert list(response.iter_raw()) == chunks
    assert (response.status_code, response.headers["content-type"]) == (418, "text/plain")


def test_a_chunk_is_flushed_while_the_next_one_waits(http, google):
    google.script(Verbatim([b"now", b"later"], chunk_delay_seconds=60))
    with http.stream("POST", PATH + "?key=k") as response:
        assert next(response.iter_raw()) == b"now"
        assert google.tally().in_flight == 1


def test_a_call_is_recorded_as_it_arrived(http, google):
    before = time.time()
    http.post(PATH + "?key=k", content=b"\x00 no", headers=[("X-A", "1"), ("X-A", "2")])
    [recorded] = google.calls()
    assert (recorded.method, recorded.path, recorded.query) == ("POST", PATH, "key=k")
    assert (recorded.body, recorded.headers["x-a"], recorded.status) == (b"\x00 no", "1, 2", 400)
    assert before <= recorded.arrived_at <= time.time()


@pytest.mark.parametrize(
    ("size", "kept"), [(0, MAX_RECORDED_CALLS), (MAX_RECORDED_BYTES // 64, 64)]
)
def test_only_the_latest_calls_are_kept(size, kept):
    scenario, body = Scenario(Settings()), bytes(size)
    for i in range(kept + 5):
        scenario.record(Request("POST", str(i), "", {}, body, False, ("127.0.0.1", 0)))
    assert [call.path for call in scenario.calls] == [str(i) for i in range(5, kept + 5)]


def test_the_tally_runs_with_recording_off(call, google):
    google.configure(recording=False, count_labels=True)
    google.script(Fault("internal"))
    for label in "aab":
        call(labels={"call": label})
    call("countTokens")
    assert google.calls() == []
    assert google.tally() == Tally(
        received=4,
        answered=3,
        peak_in_flight=1,
        tokens={"gemini-3.8-flash": Tokens(prompt=6, candidates=280, thoughts=32)},
        labels={"a": 2, "b": 1},
    )


def test_a_call_is_finished_and_tallied_after_its_client_hangs_up(call, google):
    google.configure(delay_seconds=0.4)
    with pytest.raises(httpx.ReadTimeout):
        call("streamGenerateContent?alt=sse", timeout=0.02)
    eventually(lambda: google.tally().answered)
    assert google.tally().tokens["gemini-3.8-flash"].candidates == 140


def test_a_reply_that_cannot_be_sent_leaves_nothing_in_flight(call, google):
    google.script(Verbatim([b"too long"], headers={"content-length": "1"}))
    with pytest.raises(httpx.RemoteProtocolError):
        call()
    assert google.tally().in_flight == 0


def test_the_same_seed_gives_the_same_faults(call, google):
    def statuses(seed):
        google.configure(seed=seed, fault_rates={"internal": 0.3, "capacity": 0.3})
        return [call().status_code for _ in range(30)]

    assert statuses(1) == statuses(1) != statuses(2)
    assert set(statuses(1)) == {200, 429, 500}


def test_a_reset_forgets_everything(call, google):
    call()
    google.script(Fault("internal"))
    google.configure(answer_bytes=1)
    google.reset()
    assert (google.calls(), google.tally(), google.configure()) == ([], Tally(), Settings())
    assert call().status_code == 200


def test_a_mistake_in_a_setting_or_a_step_is_named(google):
    with pytest.raises(ValueError, match="unknown field `latency`"):
        google.configure(latency=1)
    with pytest.raises(ValueError, match="more than 1"):
        google.configure(fault_rates={"internal": 0.6, "reset": 0.6})
    with pytest.raises(ValueError, match="meltdown"):
        google.script(Fault("meltdown"))


def test_sigterm_stops_it_quietly_with_calls_in_flight():
    command = [sys.executable, "-m", "gateway.simulator", "--port", "0"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            url = httpx.URL(process.stdout.readline().strip())
            with (
                SimulatorControl(str(url)) as google,
                socket.create_connection((url.host, url.port)) as client,
            ):
                google.configure(delay_seconds=600)
                client.sendall(b"GET /v1/models?key=k HTTP/1.1\r\nHost: a\r\n\r\n")
                eventually(lambda: google.tally().in_flight)
                process.terminate()
                assert (process.wait(10), process.stderr.read()) == (0, "")
        finally:
            process.kill()
    assert url.host == "127.0.0.1"
