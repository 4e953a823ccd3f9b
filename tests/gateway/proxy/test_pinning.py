import json

import pytest
from sqlalchemy import update

from gateway.keyring import Keyring
from gateway.simulator.control import Fault, Verbatim
from learning.skills.publishing import roll_back_skill
from learning.skills.tables import skills
from ledger.accounts.organizations import begin_change
from ledger.clock import now_ms
from tests.gateway.harness import MODEL, OPERATOR, PROMPT, eventually
from wire.span import MARKER

SKILL = 'Say "naïve" \\ less.\n'.strip()
OURS = {"text": SKILL}
THEIRS = {"text": "You are a clerk."}
HASH = "x-dharma-skill-hash"
REFUSAL = {"error": {"code": 400, "message": f"Developer instruction is not enabled for {MODEL}"}}
REFUSED = Verbatim([json.dumps(REFUSAL).encode()], 400)


@pytest.fixture
def skilled(tenant):
    tenant.publish_skill(SKILL)
    return tenant


def sent(google):
    return json.loads(google.calls()[-1].body)


def served_skill(tenant):
    tenant.call().raise_for_status()
    return (
        sent(tenant.gateway.google)
        .get("systemInstruction", {"parts": [{}]})["parts"][0]
        .get("text")
    )


@pytest.mark.parametrize("name", ["systemInstruction", "system_instruction"])
@pytest.mark.parametrize("parts", [[THEIRS], THEIRS], ids=["list", "object"])
def test_the_skill_goes_last_into_the_spelling_that_is_there(skilled, google, name, parts):
    contents = {"parts": {"text": "Hello"}}
    reply = skilled.call(body={name: {"parts": parts}, "contents": contents})
    assert reply.status_code == 200
    assert sent(google) == {name: {"parts": [THEIRS, OURS]}, "contents": contents}


def test_the_marker_takes_the_skill_or_is_removed(tenant, google):
    body = PROMPT | {"systemInstruction": {"parts": [{"text": f"A{MARKER}B"}]}}
    assert HASH not in tenant.call(body=body).headers
    assert sent(google)["systemInstruction"] == {"parts": [{"text": "AB"}]}
    tenant.publish_skill(SKILL)
    assert HASH in tenant.call(body=body).headers
    assert sent(google)["systemInstruction"] == {"parts": [{"text": f"A{SKILL}B"}]}


def test_a_v1_call_that_gains_an_instruction_goes_to_v1beta(skilled, google):
    reply = skilled.call(prefix="/v1")
    assert reply.status_code == 200
    assert google.calls()[0].path.startswith("/v1beta/")
    receipt = skilled.receipt(reply)
    assert (receipt["requestedApiVersion"], receipt["attempts"][0]["apiVersion"]) == (
        "v1",
        "v1beta",
    )


@pytest.mark.parametrize(
    ("model", "operation", "body"),
    [
        (MODEL, "generateContent", PROMPT | {"cachedContent": "cachedContents/a"}),
        (MODEL, "generateContent", PROMPT | {"cached_content": "cachedContents/a"}),
        ("gemma-3-27b-it", "generateContent", PROMPT),
        ("gemini-2.5-flash-preview-tts", "generateContent", PROMPT),
        ("gemini-embedding-2", "embedContent", {"content": {"parts": [THEIRS]}}),
        ("gemini-embedding-2", "countTokens", PROMPT),
    ],
)
def test_a_call_that_cannot_take_a_skill_goes_as_it_came(skilled, google, model, operation, body):
    skilled.enrol()
    reply = skilled.call(operation, body, model=model)
    assert (reply.status_code, reply.headers["x-dharma-attempts"]) == (200, "1")
    assert HASH not in reply.headers
    assert sent(google) == body


@pytest.mark.parametrize("kind", ["developer_key", "vertex_express_key"])
@pytest.mark.parametrize(
    "body",
    [
        PROMPT,
        PROMPT | {"model": f"models/{MODEL}"},
        {"generateContentRequest": PROMPT | {"model": f"models/{MODEL}"}},
    ],
    ids=["bare", "bare with a model", "wrapped"],
)
def test_counting_tokens_counts_the_skill(gateway, google, kind, body):
    tenant = gateway.new_tenant(kind)
    tenant.publish_skill(SKILL)
    counted = tenant.call("countTokens", body)
    assert counted.status_code == 200, counted.text
    assert google.calls()[-1].body.count(b'"model"') <= 1
    assert (
        counted.json()["totalTokens"] == tenant.call().json()["usageMetadata"]["promptTokenCount"]
    )


def test_when_google_refuses_our_instruction_the_original_bytes_go_once(skilled, google):
    skilled.script(REFUSED)
    data = json.dumps(PROMPT, indent=1).encode()
    reply = skilled.call(body=data, prefix="/v1")
    assert (reply.status_code, reply.headers["x-dharma-attempts"]) == (200, "2")
    assert HASH not in reply.headers
    assert (google.calls()[1].body, google.calls()[1].path[:4]) == (data, "/v1/")
    receipt = skilled.receipt(reply)
    assert [attempt["skillSent"] for attempt in receipt["attempts"]] == [True, False]
    assert (receipt["skill"], receipt["billingStatus"]) == (None, "settled")
    assert served_skill(skilled) is None, "the model is remembered"
    assert HASH in skilled.call(model="gemini-3.7-flash").headers


def test_one_endpoints_refusal_takes_no_skill_from_another(gateway, skilled):
    other = gateway.new_tenant()
    other.publish_skill(SKILL)
    skilled.script(REFUSED)
    assert skilled.call().status_code == 200
    assert served_skill(other) == SKILL


def test_an_error_that_only_quotes_the_client_does_not_turn_the_skill_off(skilled):
    reply = skilled.call(body=PROMPT | {"Developer instruction is not enabled": 1})
    assert "Developer instruction is not enabled" in reply.json()["error"]["message"]
    assert served_skill(skilled) == SKILL


def test_a_refusal_of_the_clients_own_instruction_is_relayed(skilled, google):
    skilled.script(REFUSED)
    reply = skilled.call(body=PROMPT | {"systemInstruction": {"parts": [THEIRS]}})
    assert (reply.json(), len(google.calls())) == (REFUSAL, 1)


def test_a_rollback_by_another_process_reaches_the_gateway_within_a_second(gateway, skilled):
    skilled.publish_skill("A worse skill.")
    assert served_skill(skilled) == "A worse skill."
    signer = Keyring(gateway.settings).signer()
    for expected in (SKILL, None):
        gateway.transact(
            roll_back_skill, OPERATOR, signer, skilled.id, skilled.endpoint_id, now_ms(), None
        )
        eventually(lambda expected=expected: served_skill(skilled) == expected, seconds=1)


def tamper(tenant, revision, **values):
    def change(tx):
        begin_change(tx, OPERATOR, tenant.id)
        row = {"endpoint_id": tenant.endpoint_id, "revision": revision}
        tx.execute(update(skills).filter_by(**row).values(values))

    tenant.gateway.transact(change)
    tenant.catch_up()


def events(tenant):
    listed = tenant.api("GET", f"/endpoints/{tenant.endpoint_id}/skills/events")["items"]
    return [(event["revision"], event["kind"]) for event in listed]


@pytest.mark.parametrize(
    "damage",
    [
        {"signed_payload": skills.c.signed_payload.concat(" ")},
        {"signature_base64": "not base64"},
        {"key_id": "0" * 16},
    ],
    ids=["payload", "signature", "key"],
)
def test_a_skill_that_fails_verification_leaves_the_verified_one_serving(skilled, damage):
    tamper(skilled, 1, **damage)
    assert served_skill(skilled) == SKILL
    eventually(lambda: (1, "verification_failed") in events(skilled))


def test_a_revoked_skill_is_never_the_fallback(skilled):
    tamper(skilled, 1, key_id="0" * 16, revoked_at_ms=now_ms())
    assert served_skill(skilled) is None


def test_a_skill_is_adopted_only_once_google_has_answered_with_it(skilled):
    skilled.script(Fault("bad_region"))
    skilled.call("countTokens")
    skilled.receipt(skilled.call("countTokens"))
    assert events(skilled) == [(1, "published")]
    skilled.receipt(skilled.call())
    assert events(skilled) == [(1, "adopted"), (1, "published")]
