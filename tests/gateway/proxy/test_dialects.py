"""What the Interactions API and the OpenAI-compatible route share with the native dialect."""

import json

import pytest

from gateway.simulator.control import Answer, Fault, Verbatim
from tests.gateway.dialects import CHAT, INTERACTIONS, events_of, flash_cost_microusd
from tests.gateway.harness import MODEL, reason_of
from tests.gateway.proxy.test_canaries import HASH, members, release
from tests.gateway.proxy.test_privacy import stored_evidence
from tests.gateway.resource_calls import send

each_framing = pytest.mark.parametrize("stream", [False, True], ids=["unary", "stream"])


@pytest.fixture(params=[INTERACTIONS, CHAT], ids=["interactions", "chat"])
def dialect(request):
    return request.param


@each_framing
def test_a_call_is_retried_with_its_skill_and_charged_exactly(tenant, google, dialect, stream):
    tenant.publish_skill("Cite it.")
    tenant.script(Fault("unavailable", headers={"retry-after": "0"}))
    reply = dialect.call(tenant, "Hi", "Be kind.", stream=stream)
    first, second = google.calls()
    receipt = tenant.receipt(reply)
    assert first.body == second.body
    assert b'"Be kind.\\n\\nCite it."' in second.body
    assert (reply.headers["x-dharma-attempts"], HASH in reply.headers) == ("2", True)
    assert (receipt["operation"], receipt["model"]) == (dialect.operation, MODEL)
    assert (receipt["costBasis"], receipt["usage"]["thinkingTokens"]) == ("exact", 16)
    assert receipt["costMicrousd"] == flash_cost_microusd(google)


def test_with_no_skill_google_gets_the_clients_bytes_and_our_key(tenant, google, dialect):
    written = json.dumps(dialect.body("é", newer_field=1.50), indent=3).encode()
    assert send(tenant, "POST", dialect.path, written).status_code == 200
    (call,) = google.calls()
    assert (call.path, call.body) == (dialect.path, written)
    keys = {name: call.headers.get(name) for name in ("authorization", "x-goog-api-key")}
    bearer = dialect is CHAT
    assert keys["authorization"] == (f"Bearer {tenant.google_key}" if bearer else None)
    assert keys["x-goog-api-key"] == (None if bearer else tenant.google_key)


@pytest.mark.parametrize("asked", [False, True])
def test_a_chat_stream_has_its_usage_event_only_if_the_client_asked(tenant, asked):
    options = {"stream_options": {"include_usage": True}} if asked else {}
    reply = CHAT.call(tenant, stream=True, **options)
    *events, done = events_of(reply)
    assert (done, any(not event["choices"] for event in events)) == ("[DONE]", asked)
    assert tenant.receipt(reply)["costBasis"] == "exact"


def test_a_broken_stream_ends_with_an_error_event_and_is_uncertain(tenant, dialect):
    faults = ["stream_cut", "stream_unfinished", "stream_error_bare", "stream_error_event"]
    early_done = Verbatim([b"data: [DO", b'NE]\n\ndata: {"half'])
    tenant.script(*map(Fault, faults), early_done)
    for reply in [dialect.call(tenant, stream=True) for _ in range(5)]:
        assert "[DONE]" not in events_of(reply)
        assert events_of(reply)[-1]["error"]["message"]
        assert tenant.receipt(reply)["billingStatus"] == "requires_reconciliation"


def test_our_errors_have_the_dialects_shape_and_googles_stay_as_they_are(tenant, dialect):
    error = dialect.call(tenant, headers={"authorization": "Bearer no"}).json()["error"]
    assert error["code"] == "api_key_invalid"
    assert error.get("type") == ("authentication_error" if dialect is CHAT else None)
    tenant.script(Fault("list_wrapped", error="suspended"))
    reply = dialect.call(tenant)
    assert (reply.status_code, reply.json()[0]["error"]["code"]) == (403, 403)
    assert "api_key:[redacted]" in reply.text


def test_a_body_that_could_be_read_two_ways_is_refused(tenant, google, dialect):
    for body in [
        b'{"model": "gemini-2.5-flash-lite", "model": "gemini-4-carbon"}',
        b'{"model": "gemini-3.8-flash", "x": {"max_tokens": 1, "maxTokens": 9}}',
        b'{"model": "projects/theirs/locations/global/endpoints/1"}',
        b'{"model": "gemini-3.8-flash", "seed": %b}' % (b"9" * 5000),
        b"{}",
        b"[",
    ]:
        reply = send(tenant, "POST", dialect.path, body)
        assert (reply.status_code, reason_of(reply)) == (400, "INVALID_JSON")
    assert not google.calls()


def test_allowed_models_and_caps_apply_to_what_the_body_says(tenant, google, dialect):
    (key,) = tenant.api("GET", "/keys")["items"]
    tenant.api("PUT", f"/keys/{key['id']}/limits", {"models": [MODEL]})
    tenant.api("PATCH", "/budget", {"dailyMicrousd": 10_000})
    limited = {"generation_config": {"max_output_tokens": 100}}
    assert reason_of(dialect.call(tenant, model="models/gemini-4-neon")) == "MODEL_NOT_ALLOWED"
    assert reason_of(dialect.call(tenant)) == "BUDGET_EXCEEDED"
    assert not google.calls()
    assert dialect.call(tenant, **{"max_tokens": 100} if dialect is CHAT else limited).is_success


@each_framing
def test_a_repeat_gets_the_first_reply_for_nothing(tenant, google, dialect, stream):
    once = {"idempotency-key": "k"}
    first, repeat = (dialect.call(tenant, stream=stream, headers=once) for _ in range(2))
    assert (repeat.content, repeat.headers["x-dharma-replayed"]) == (first.content, "true")
    other = dialect.call(tenant, stream=stream, headers=once, newer_field=1)
    assert (reason_of(other), len(google.calls())) == ("IDEMPOTENCY_KEY_REUSED", 1)


def test_another_tenants_file_or_cache_is_not_found(gateway, tenant, google, dialect):
    gateway.new_tenant(sharing=tenant)
    file = "https://generativelanguage.googleapis.com/v1beta/files/theirs"
    cache = {"cached_content": "cachedContents/theirs"}
    for reply in [
        dialect.call(tenant, dialect.media(uri=file)),
        dialect.call(tenant, dialect.media(uri="gs://operator/x.png")),
        dialect.call(tenant, dialect.media(uri="https://storage.googleapis.com:443/operator/x")),
        dialect.call(tenant, **{"extra_body": {"google": cache}} if dialect is CHAT else cache),
        dialect.call(tenant, cachedContent="cachedContents/theirs"),
    ]:
        assert (reply.status_code, reason_of(reply)) == (404, "RESOURCE_NOT_OWNED")
    assert not google.calls()
    for public in ("https://example.com/x.png", "https://example.com:8443/x.png"):
        assert dialect.call(tenant, dialect.media(uri=public)).is_success


def test_evidence_is_kept_as_generate_content_in_the_native_calls_group(tenant, dialect):
    tenant.enrol()
    tenant.script(*[Answer(text="Good day to you.")] * 2)
    replies = [dialect.call(tenant, "Hello", "Be kind.", stream=each) for each in (False, True)]
    unknown = dialect.call(tenant, "Other", newer_field=1)
    unary, stream, other, native = members(tenant, *replies, tenant.call(), unknown)
    assert unary.content_group == stream.content_group == native.content_group
    assert (unary.not_replayable, other.not_replayable) == (None, "no_equivalent")
    kept = stored_evidence(tenant)
    for exchange in (kept[unary.id], kept[stream.id]):
        (candidate,) = json.loads(exchange.reply)["candidates"]
        assert candidate["content"]["parts"] == [{"text": "Good day to you."}]
        assert (candidate["finishReason"], exchange.framing) == ("STOP", "unary")
        assert json.loads(exchange.request)["systemInstruction"] == {
            "parts": [{"text": "Be kind."}]
        }
        assert tenant.call(body=exchange.request).status_code == 200


def test_a_learned_skill_goes_only_into_calls_in_its_scope(tenant, dialect):
    release(tenant)
    image = dialect.media(data="AAAA")
    replies = [dialect.call(tenant, content) for content in ("Hi", image, image * 2)]
    replies.append(dialect.call(tenant, model="gemini-4-neon"))
    assert [HASH in reply.headers for reply in replies] == [True, True, False, False]


def test_on_vertex_the_project_is_the_bindings(gateway, google):
    tenant = gateway.new_tenant("vertex_service_account")
    theirs = "/v1beta1/projects/theirs/locations/us-east1"
    chat = CHAT.body(model=f"google/{MODEL}")
    assert send(tenant, "POST", f"{theirs}/endpoints/openapi/chat/completions", chat).is_success
    assert send(tenant, "POST", f"{theirs}/interactions", INTERACTIONS.body()).is_success
    assert INTERACTIONS.call(tenant).is_success
    paths = [call.path for call in google.calls() if call.path != "/token"]
    assert [path.startswith("/v1beta1/projects/project-") for path in paths] == [True] * 3
    assert "/v1/endpoints/openapi" in CHAT.call(tenant).json()["error"]["message"]


def test_a_chat_whose_counts_hide_its_audio_is_called_estimated(tenant):
    audio = [{"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}]
    assert tenant.receipt(CHAT.call(tenant, audio))["costBasis"] == "estimated"


def test_a_chat_is_also_served_at_googles_shorter_path(tenant):
    reply = send(tenant, "POST", "/v1beta/chat/completions", CHAT.body())
    assert tenant.receipt(reply)["costBasis"] == "exact"
