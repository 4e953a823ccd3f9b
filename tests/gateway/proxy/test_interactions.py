"""Interactions that Google keeps: whose they are, where they are, and what they cost."""

import pytest

from gateway.simulator.control import Fault
from tests.gateway.dialects import (
    INTERACTIONS,
    events_of,
    flash_cost_microusd,
    wait_until_charged,
)
from tests.gateway.harness import eventually, reason_of
from tests.gateway.proxy.test_canaries import HASH, members
from tests.gateway.resource_calls import send


def create(tenant, *arguments, **fields):
    reply = INTERACTIONS.call(tenant, *arguments, **fields)
    assert reply.status_code == 200, reply.text
    made = events_of(reply)[0]["interaction"] if fields.get("stream") else reply.json()
    return reply, made["id"], f"{INTERACTIONS.path}/{made['id']}"


@pytest.mark.parametrize("stream", [False, True])
def test_only_its_owner_can_read_follow_cancel_or_delete_one(gateway, tenant, google, stream):
    other = gateway.new_tenant(sharing=tenant)
    _, made, path = create(tenant, stream=stream)
    for reply in [
        send(other, "GET", path),
        send(other, "GET", f"{path}?stream=true"),
        send(other, "POST", f"{path}/cancel"),
        send(other, "DELETE", path),
        INTERACTIONS.call(other, previous_interaction_id=made),
        INTERACTIONS.call(other, previousInteractionId=made),
    ]:
        assert (reply.status_code, reason_of(reply)) == (404, "RESOURCE_NOT_OWNED")
    assert len(google.calls()) == 1
    create(tenant, previous_interaction_id=made)
    read = send(tenant, "GET", path)
    assert (read.json()["id"], read.headers["x-dharma-billing-status"]) == (made, "free")
    assert send(tenant, "DELETE", path).status_code == 200
    assert reason_of(send(tenant, "GET", path)) == "RESOURCE_NOT_OWNED"


def test_a_follow_up_goes_to_the_credential_that_holds_the_first(tenant, google):
    second_key = tenant.add_credential()
    tenant.script(Fault("unavailable"))
    _, made, _ = create(tenant)
    create(tenant, previous_interaction_id=made)
    keys = [call.headers["x-goog-api-key"] for call in google.calls()]
    assert keys == [tenant.google_key, second_key, second_key]


def test_a_chain_is_one_conversation_and_cannot_be_replayed(tenant):
    tenant.enrol()
    replies = []
    for _ in range(2):
        made = ""
        for text in ("Hello", "Go on", "Go on"):
            reply, made, _ = create(tenant, text, previous_interaction_id=made)
            replies.append(reply)
    first, second, third, _, elsewhere, _ = members(tenant, *replies)
    assert second.conversation == third.conversation != elsewhere.conversation
    assert (first.not_replayable, second.not_replayable) == (None, "server_history")


@pytest.mark.parametrize("client", ["leaves", "polls", "streams", "cancels", "deletes"])
def test_a_background_interaction_is_charged_once_whatever_the_client_does(tenant, google, client):
    google.configure(background_seconds=60 if client == "cancels" else 0)
    reply, _, path = create(tenant, background=True, stream=client == "streams")
    assert reply.headers["x-dharma-billing-status"] == "pending"
    if client == "polls":
        assert [send(tenant, "GET", path).json()["status"] for _ in range(2)] == ["completed"] * 2
    elif client == "cancels":
        assert send(tenant, "POST", f"{path}/cancel").json()["status"] == "cancelled"
    elif client == "deletes":
        assert send(tenant, "DELETE", path).status_code == 200
        eventually(lambda: google.calls()[-1].method == "DELETE", seconds=30)
    wait_until_charged(tenant, 1)
    receipt = tenant.receipt(reply)
    assert (receipt["costMicrousd"], receipt["costBasis"]) == (flash_cost_microusd(google), "exact")
    assert sum(each["settledMicrousd"] for each in tenant.receipts()) == receipt["costMicrousd"]


def test_reading_one_is_free_and_counts_no_tokens_whether_or_not_it_has_ended(tenant, google):
    google.configure(background_seconds=60)
    running, ended = (create(tenant, background=each)[2] for each in (True, False))
    for path in (running, ended, f"{ended}?stream=true"):
        receipt = tenant.receipt(send(tenant, "GET", path))
        assert (receipt["billingStatus"], receipt["usage"]) == ("free", None)


def test_an_agent_needs_a_key_of_the_tenants_own_and_gets_no_skill(gateway, tenant):
    body = {"agent": "deep-research-preview", "input": "Look into it."}
    assert reason_of(send(tenant, "POST", INTERACTIONS.path, body)) == "BYOK_REQUIRED"
    assert reason_of(INTERACTIONS.call(tenant, environment="theirs")) == "BYOK_REQUIRED"
    owner = gateway.new_tenant(funding="byok")
    owner.publish_skill("Cite it.")
    reply = send(owner, "POST", INTERACTIONS.path, body)
    assert (reply.status_code, HASH in reply.headers) == (200, False)


def test_a_functions_result_is_the_applications_own_but_for_its_media(gateway, tenant):
    gateway.new_tenant(sharing=tenant)
    own = {"type": "car", "engine": "v8", "serviceAccount": "garage"}
    replies = [
        INTERACTIONS.call(tenant, [{"type": "function_result", "name": "f", "result": result}])
        for result in (own, INTERACTIONS.media(uri="gs://operator/x.png"))
    ]
    assert [reply.status_code for reply in replies] == [200, 404]
