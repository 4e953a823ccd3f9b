"""The Live WebSocket, over real sockets."""

import contextlib
import json
import socket
import threading

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from gateway.simulator.control import Answer, Fault, Verbatim
from tests.gateway.harness import Gateway, eventually, reason_of
from tests.gateway.resource_calls import send

LIVE_MODEL = "gemini-3.8-live"
PATH = "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent"
TURN = {"clientContent": {"turns": [{"parts": [{"text": "Hello"}]}], "turnComplete": True}}


class Session:
    def __init__(self, tenant, *, key=None, path=PATH, origin=None, **setup):
        url = f"{tenant.gateway.url.replace('http', 'ws')}{path}?key={key or tenant.key}"
        self._connecting = connect(url, origin=origin, proxy=None)
        self._setup = {"setup": {"model": f"models/{LIVE_MODEL}", **setup}}

    def __enter__(self):
        self.socket = self._connecting.__enter__()
        self.send(self._setup)
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, message):
        with contextlib.suppress(ConnectionClosed):
            self.socket.send(json.dumps(message))

    def receive(self):
        return json.loads(self.socket.recv(timeout=20))

    def turn(self):
        self.send(TURN)
        messages = [self.receive()]
        while "usageMetadata" not in messages[-1]:
            messages.append(self.receive())
        return messages

    def closing(self):
        try:
            while True:
                self.receive()
        except ConnectionClosed as closed:
            return closed.rcvd.code, closed.rcvd.reason


def closing_of(tenant, *messages, **options):
    with Session(tenant, **options) as session:
        for message in messages:
            session.send(message)
        return session.closing()


def runs(tenant, count):
    """Oldest first."""
    eventually(lambda: len(tenant.receipts()) >= count)
    ids = [each["runId"] for each in tenant.receipts()]
    return sorted(map(tenant.receipt, ids), key=lambda run: (run["startedAtMs"], not run["usage"]))


def limit_key(tenant, **limits):
    (key,) = tenant.api("GET", "/keys")["items"]
    tenant.api("PUT", f"/keys/{key['id']}/limits", limits)
    return key["id"]


@pytest.fixture(scope="module")
def strict_gateway(shared_google, tmp_path_factory):
    """It has little memory and little patience, and a test may restart it."""
    limits = {"DHARMA_BODY_MEMORY_MB": "8", "DHARMA_SLOW_READER_SECONDS": "1"}
    with Gateway(tmp_path_factory.mktemp("strict"), shared_google, limits) as gateway:
        gateway.start()
        yield gateway


def test_each_turn_is_a_run_priced_by_its_own_counts_and_has_no_skill(tenant, google):
    tenant.publish_skill("Cite it.")
    with Session(tenant, generationConfig={"responseModalities": ["AUDIO"]}) as session:
        counts = [session.turn()[-1]["usageMetadata"] for _ in range(2)]
    # In quarters of a micro-dollar: text in, thinking, and audio out.
    quarters = [
        3 * c["promptTokenCount"] + 18 * c["thoughtsTokenCount"] + 48 * c["responseTokenCount"]
        for c in counts
    ]
    charged = sorted((run["costMicrousd"], run["costBasis"]) for run in runs(tenant, 3))
    assert charged == [(0, "free"), *((-(-each // 4), "exact") for each in quarters)]
    setup, *turns = google.calls()
    assert (setup.headers["x-goog-api-key"], setup.query) == (tenant.google_key, "")
    assert b"Cite" not in setup.body
    assert [call.body for call in turns] == [json.dumps(TURN).encode()] * 2


def test_a_session_that_may_not_be_is_closed_with_the_reason(gateway, tenant, google):
    gateway.new_tenant(sharing=tenant)
    limit_key(tenant, models=[LIVE_MODEL])
    for options, reason in [
        ({"key": "wrong"}, "API_KEY_INVALID"),
        ({"model": "models/gemini-4-live"}, "MODEL_NOT_ALLOWED"),
        ({"model": None}, "INVALID_JSON"),
        ({"origin": "https://unlisted.example"}, "ORIGIN_NOT_ALLOWED"),
        ({"path": f"{PATH}Constrained"}, "EPHEMERAL_TOKEN"),
        ({"path": "/v1beta/interactions/live"}, "ROUTE_NOT_SERVED"),
        ({"sessionResumption": {"handle": "theirs"}}, "RESOURCE_NOT_OWNED"),
        ({"generationConfig": {"speechConfig": {"voice": "voice_a"}}}, "RESOURCE_NOT_OWNED"),
        ({"tools": [{"fileSearch": {"fileSearchStoreNames": ["s/1"]}}]}, "RESOURCE_NOT_OWNED"),
    ]:
        code, text = closing_of(tenant, **options)
        assert (code, text.partition(":")[0]) == (1008, reason)
    assert reason_of(send(tenant, "POST", "/v1alpha/auth_tokens", {})) == "EPHEMERAL_TOKEN"
    assert not google.calls()


def test_a_later_message_cannot_name_anothers_file_or_a_new_model(gateway, tenant, google):
    gateway.new_tenant(sharing=tenant)
    file = {"client_content": {"turns": {"parts": {"file_data": {"file_uri": "files/theirs"}}}}}
    assert closing_of(tenant, file)[1].startswith("RESOURCE_NOT_OWNED")
    assert closing_of(tenant, {"setup": {"model": "gemini-4-live"}})[1].startswith("SETUP_REPEATED")
    assert closing_of(tenant, [])[1].startswith("INVALID_JSON")
    assert all(LIVE_MODEL.encode() in call.body for call in google.calls())


def test_only_its_owner_resumes_a_session(gateway, tenant):
    other = gateway.new_tenant(sharing=tenant)
    with Session(tenant, sessionResumption={}) as session:
        resumption = {"handle": session.turn()[1]["sessionResumptionUpdate"]["newHandle"]}
    assert closing_of(other, sessionResumption=resumption)[1].startswith("RESOURCE_NOT_OWNED")
    with Session(tenant, sessionResumption=resumption) as session:
        assert session.turn()[-1]["usageMetadata"]["promptTokenCount"] > 100


def test_a_session_is_closed_when_its_next_turn_would_not_fit_the_cap(tenant):
    config = {"maxOutputTokens": 200}
    with Session(tenant, generationConfig=config) as session:
        session.receive()
    hold_microusd = runs(tenant, 1)[0]["attempts"][0]["reservedMicrousd"]
    tenant.api("PATCH", "/budget", {"dailyMicrousd": hold_microusd + 1000})
    with Session(tenant, generationConfig=config) as session:
        session.turn()
        session.turn()
        code, reason = session.closing()
    assert (code, reason.startswith("BUDGET_EXCEEDED: The organization's daily cap")) == (
        1008,
        True,
    )
    assert [run["costBasis"] for run in runs(tenant, 3)] == ["free", "exact", "exact"]


def test_a_session_holds_one_of_its_keys_slots_until_the_key_is_revoked(tenant):
    key_id = limit_key(tenant, concurrency=1)
    with Session(tenant) as session:
        session.turn()
        session.turn()
        assert closing_of(tenant)[1].startswith("RATE_LIMIT_EXCEEDED")
        tenant.api("DELETE", f"/keys/{key_id}")
        assert session.closing()[1].startswith("API_KEY_INVALID")


def test_a_client_that_leaves_during_an_answer_is_charged_for_all_of_it(tenant):
    tenant.script(Answer(), Answer(chunk_delay_seconds=0.05))
    with Session(tenant) as session:
        session.send(TURN)
        assert "serverContent" in [session.receive(), session.receive()][1]
    (run,) = runs(tenant, 1)
    assert (run["costBasis"], run["usage"]["outputTokens"]) == ("exact", 140)


def test_audio_that_is_never_answered_is_estimated(tenant, google):
    with Session(tenant) as session:
        session.send({"realtimeInput": {"audio": {"mimeType": "audio/pcm", "data": "A" * 133_300}}})
        eventually(lambda: len(google.calls()) == 2)
    (run,) = runs(tenant, 1)
    assert (run["costBasis"], run["costMicrousd"]) == ("estimated", 100 * 3)


def test_turns_that_google_gives_no_counts_for_are_estimated_as_the_session_goes_on(tenant):
    spoken = {
        "modelTurn": {"parts": [{"inlineData": {"data": "A" * 20_000}}]},
        "turnComplete": True,
    }
    tenant.script(Answer(), *[Verbatim([json.dumps({"serverContent": spoken}).encode()])] * 2)
    with Session(tenant) as session:
        session.send(TURN)
        session.send(TURN)
        (run,) = runs(tenant, 1)
    assert (run["costBasis"], run["usage"]["outputAudioTokens"]) == ("estimated", 20)


def test_googles_failures_reach_the_client_without_our_key(tenant):
    echo = Verbatim([b'{"note": "%b"}' % tenant.google_key.encode()])
    tenant.script(Fault("suspended"), Answer(), echo, Fault("stream_cut"))
    suspended = "Permission denied: Consumer 'api_key:[redacted]' has been suspended."
    assert closing_of(tenant) == (1008, suspended)
    with Session(tenant) as session:
        session.send(TURN)
        assert [session.receive(), session.receive()][1] == {"note": "[redacted]"}
        session.send(TURN)
        assert session.closing()[1].startswith("CONNECTION_LOST")
    refused, cut = runs(tenant, 2)
    assert (refused["attempts"][0]["outcome"], refused["uncertainMicrousd"]) == ("refused", 0)
    assert cut["uncertainMicrousd"] == cut["attempts"][0]["reservedMicrousd"] > 0


def test_on_vertex_the_model_is_in_the_bindings_project(gateway, google):
    tenant = gateway.new_tenant("vertex_service_account")
    path = "/ws/google.cloud.aiplatform.v1beta1.LlmBidiService/BidiGenerateContent"
    theirs = f"projects/theirs/locations/global/publishers/google/models/{LIVE_MODEL}"
    with Session(tenant, path=path, model=theirs) as session:
        session.turn()
    setup = google.calls()[-2]
    assert json.loads(setup.body)["setup"]["model"].startswith("projects/project-")
    assert setup.headers["authorization"].startswith("Bearer ya29")


def test_a_client_is_held_back_while_google_is_not_reading(tenant, google):
    google.configure(recording=False)
    tenant.script(Answer(), Answer(delay_seconds=2))
    audio = {"realtimeInput": {"audio": {"mimeType": "audio/pcm", "data": "A" * 2**20}}}
    sent, answered = [], threading.Event()

    def speak():
        while not answered.is_set() and len(sent) < 100:
            sent.append(session.send(audio))

    with Session(tenant) as session:
        session.receive()
        session.send(TURN)
        speaker = threading.Thread(target=speak)
        speaker.start()
        session.receive()
        megabytes = len(sent)
        answered.set()
        speaker.join()
    assert megabytes < 60


def test_a_client_that_stops_reading_is_dropped_and_still_charged(strict_gateway, google):
    tenant = strict_gateway.new_tenant()
    counts = b'{"usageMetadata": {"promptTokenCount": 4}}'
    tenant.script(Answer(), Verbatim([b'{"note": "%b"}' % (b"a" * 500_000)] * 60 + [counts]))
    with Session(tenant) as session:
        # Left to itself, the kernel may grow this buffer until it holds the whole answer.
        session.socket.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)
        session.send(TURN)
        charged = eventually(lambda: [run for run in tenant.receipts() if run["usage"]])
        with pytest.raises(ConnectionClosed):
            session.turn()
    assert [run["costMicrousd"] for run in charged] == [3]


def test_a_kill_loses_no_finished_turn_and_leaves_the_open_one_uncertain(strict_gateway, google):
    tenant = strict_gateway.new_tenant()
    with Session(tenant) as session:
        session.turn()
        tenant.script(Answer(chunk_delay_seconds=30))
        session.send(TURN)
        session.receive()
        strict_gateway.server.kill()
    strict_gateway.start()
    eventually(lambda: [run["status"] for run in runs(tenant, 2)] == ["completed", "interrupted"])
    finished, cut = runs(tenant, 2)
    assert (finished["costBasis"], cut["billingStatus"]) == ("exact", "requires_reconciliation")
    assert cut["uncertainMicrousd"] > 0


def test_large_messages_count_against_their_tenants_memory_for_as_long_as_they_are_held(
    strict_gateway, google
):
    tenant, large = strict_gateway.new_tenant(), {"parts": [{"text": "a" * 2_200_000}]}
    with Session(tenant) as idle:
        idle.send({"clientContent": {"turns": [large]}})
        idle.turn()
        with Session(tenant, systemInstruction=large) as holding:
            holding.receive()
            assert closing_of(tenant, systemInstruction=large)[1].startswith("OVERLOADED")
    eventually(lambda: strict_gateway.metric("dharma_open_calls") == 0)
    with Session(tenant, systemInstruction=large) as later:
        assert "setupComplete" in later.receive()
