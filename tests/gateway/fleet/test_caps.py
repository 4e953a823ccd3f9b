import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from gateway.simulator.control import Answer, Fault
from tests.gateway.harness import PROMPT, eventually, reason_of

# `limited(1000)` reserves a little over 10,000, and costs about 1,600.
ROOM_FOR_ONE = 15_000
UNPRICED = "gemini-experimental"


def limited(tokens):
    return PROMPT | {"generationConfig": {"maxOutputTokens": tokens}}


def cost_of(reply):
    return int(reply.headers["x-dharma-cost-microusd"])


def priced_tokens(reply):
    usage = reply.json()["usageMetadata"]
    return usage["promptTokenCount"] + 10 * (usage["totalTokenCount"] - usage["promptTokenCount"])


def metadata_of(reply):
    return reply.json()["error"]["details"][0]["metadata"]


@pytest.fixture
def tenant(tenant):
    tenant.set_price()
    return tenant


@pytest.mark.parametrize("period", ["daily", "monthly"])
@pytest.mark.parametrize("scope", ["organization", "endpoint", "key"])
def test_a_spent_cap_refuses_before_dispatch_and_says_where_it_stands(
    tenant, google, scope, period
):
    [key] = tenant.api("GET", "/keys")["items"]
    scope_id = {"organization": tenant.id, "endpoint": tenant.endpoint_id, "key": key["id"]}[scope]
    below = "" if scope == "organization" else f"/{scope}s/{scope_id}"
    tenant.api("PATCH", f"{below}/budget", {f"{period}Microusd": 11_000})

    paid = tenant.call(body=limited(1000))
    refused = tenant.call(body=limited(1000))

    assert (paid.status_code, refused.status_code, google.tally().received) == (200, 429, 1)
    assert refused.json()["error"]["status"] == "RESOURCE_EXHAUSTED"
    assert reason_of(refused) == "BUDGET_EXCEEDED"
    assert "x-dharma-run-id" not in refused.headers
    assert metadata_of(refused) == {
        "scope": scope,
        "scopeId": scope_id,
        "period": period,
        "limitMicrousd": "11000",
        "settledMicrousd": str(cost_of(paid)),
        "heldMicrousd": "0",
        "uncertainMicrousd": "0",
        "reservationMicrousd": str(tenant.receipt(paid)["attempts"][0]["reservedMicrousd"]),
    }
    now = datetime.now(UTC)
    reset = now.replace(hour=0, minute=0, second=0) + timedelta(days=1)
    while period == "monthly" and reset.day != 1:
        reset += timedelta(days=1)
    message = refused.json()["error"]["message"]
    assert f"The {scope}'s {period} cap of $0.011" in message
    assert f"until {reset.date()} 00:00 UTC" in message
    assert int(refused.headers["retry-after"]) == pytest.approx(
        (reset - now).total_seconds(), abs=30
    )


def test_a_key_that_has_spent_its_cap_leaves_the_other_keys_alone(tenant):
    [key] = tenant.api("GET", "/keys")["items"]
    other = tenant.api("POST", "/keys", {"name": "other", "endpointId": tenant.endpoint_id})
    tenant.api("PATCH", f"/keys/{key['id']}/budget", {"dailyMicrousd": 0})

    assert tenant.call().status_code == 429
    assert tenant.call(headers={"x-goog-api-key": other["secret"]}).status_code == 200


@pytest.mark.parametrize("skill", [None, "Answer in French. " * 50])
def test_the_suggested_output_limit_fits_with_little_to_spare(tenant, skill):
    tenant.set_cap(ROOM_FOR_ONE)
    tenant.api("PATCH", body={"markupBasisPoints": 1250})
    if skill:
        tenant.publish_skill(skill)

    message = tenant.call().json()["error"]["message"]
    suggested = int(re.search(r"set maxOutputTokens to (\d+) or less", message)[1])

    assert tenant.call(body=limited(suggested + 20)).status_code == 429
    assert tenant.call(body=limited(suggested)).status_code == 200


def test_a_call_waits_for_another_calls_hold(tenant, google):
    tenant.set_cap(ROOM_FOR_ONE)
    google.configure(delay_seconds=0.1)

    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(lambda _: tenant.call(body=limited(1000)), range(3)))

    assert [reply.status_code for reply in replies] == [200] * 3
    assert google.tally().peak_in_flight == 1


def test_a_call_that_cannot_wait_for_a_hold_is_told_to_retry(tenant, google):
    tenant.set_cap(ROOM_FOR_ONE)
    tenant.script(Answer(chunk_delay_seconds=0.4))
    holder = tenant.call("streamGenerateContent?alt=sse", limited(1000), stream=True)

    refused = tenant.call(body=limited(1000), headers={"x-server-timeout": "0.6"})
    holder.read()

    assert (reason_of(refused), refused.headers["retry-after"]) == ("BUDGET_HELD", "1")
    assert metadata_of(refused)["heldMicrousd"] == metadata_of(refused)["reservationMicrousd"]
    assert tenant.call(body=limited(1000)).status_code == 200


def test_a_lowered_a_raised_and_a_removed_cap_reach_a_running_gateway(tenant, gateway):
    def after(amount, status):
        gateway.command("budget", "set", "--org", tenant.id, "--daily-usd", amount)
        return eventually(lambda: tenant.call().status_code == status, seconds=3)

    tenant.set_cap(10**9)
    assert tenant.call().status_code == 200
    assert after("0.01", 429)
    assert after("5", 200)
    tenant.set_cap(0)
    assert eventually(lambda: tenant.call().status_code == 429, seconds=3)
    tenant.set_cap(None)
    assert tenant.call().status_code == 200


def test_spending_from_before_a_cap_was_set_counts_against_it(tenant):
    paid = tenant.call()
    tenant.receipt(paid)
    tenant.set_cap(11_000)

    assert metadata_of(tenant.call(body=limited(1000)))["settledMicrousd"] == str(cost_of(paid))


def test_an_unpriced_model_is_refused_under_a_cap_until_it_has_a_price(tenant, google):
    tenant.set_cap(10**9)

    refused = tenant.call(model=UNPRICED)
    assert (refused.status_code, reason_of(refused)) == (400, "MODEL_NOT_PRICED")
    assert f"price set {UNPRICED}" in refused.json()["error"]["message"]
    assert google.tally().received == 0

    tenant.set_price(UNPRICED)
    paid = tenant.call(model=UNPRICED)
    assert cost_of(paid) == priced_tokens(paid)


def test_with_no_cap_an_unpriced_model_is_served_and_can_be_priced_afterwards(tenant):
    reply = tenant.call(model=UNPRICED)

    assert reply.status_code == 200
    assert reply.headers["x-dharma-billing-status"] == "requires_reconciliation"
    assert "x-dharma-cost-microusd" not in reply.headers
    assert tenant.receipt(reply)["costMicrousd"] is None

    tenant.set_price(UNPRICED)
    decision = {"matching": {}, "resolution": "priced", "reason": "the price is known"}
    tenant.api("POST", "/reconciliations/bulk", decision)
    assert tenant.receipt(reply)["costMicrousd"] == priced_tokens(reply)


@pytest.mark.parametrize(
    ("fault", "cap", "status", "outcomes"),
    [
        ("deadline_exceeded", ROOM_FOR_ONE, 504, ["uncertain"]),
        ("deadline_exceeded", 2 * ROOM_FOR_ONE, 200, ["uncertain", "answered"]),
        ("unavailable", ROOM_FOR_ONE, 200, ["refused", "answered"]),
    ],
)
def test_a_retry_needs_a_reservation_of_its_own_if_the_first_may_have_been_billed(
    tenant, google, fault, cap, status, outcomes
):
    tenant.set_cap(cap)
    tenant.script(Fault(fault, headers={"retry-after": "0"}))

    reply = tenant.call(body=limited(1000))

    receipt = tenant.receipt(reply)
    assert (reply.status_code, google.tally().received) == (status, len(outcomes))
    assert [attempt["outcome"] for attempt in receipt["attempts"]] == outcomes
    [budget] = tenant.api("GET", "/budgets")["items"]
    reserved = receipt["attempts"][0]["reservedMicrousd"]
    assert budget["uncertainMicrousd"] == reserved * outcomes.count("uncertain")


def test_an_override_and_a_markup_price_one_organization_alone(tenant, gateway):
    other = gateway.new_tenant()
    listed = cost_of(other.call())
    tenant.api("PATCH", body={"markupBasisPoints": 5000})

    reply = tenant.call()

    assert cost_of(reply) == -(-priced_tokens(reply) * 3 // 2) != listed
    assert tenant.receipt(reply)["costMicrousd"] == cost_of(reply)
    assert cost_of(other.call()) == listed
    own_key = tenant.call(headers={"x-dharma-provider-key": "the-callers-own-google-key"})
    assert cost_of(own_key) == listed


@pytest.mark.parametrize("way", ["command", "api"])
def test_a_timeout_holds_its_reservation_until_it_is_reconciled(gateway, way):
    # Vertex takes a deadline this short.
    tenant = gateway.new_tenant("vertex_express_key")
    tenant.set_price()
    tenant.set_cap(ROOM_FOR_ONE)
    tenant.script(Fault("hang"))

    late = tenant.call(body=limited(1000), headers={"x-server-timeout": "0.5"})
    run_id = late.headers["x-dharma-run-id"]
    assert late.status_code == 504
    assert late.headers["x-dharma-billing-status"] == "requires_reconciliation"
    assert tenant.receipt(late)["costMicrousd"] is None
    assert "ledger uncertain" in tenant.call(body=limited(1000)).json()["error"]["message"]

    if way == "command":
        assert run_id in gateway.command("ledger", "uncertain", "--org", tenant.id)
        gateway.command("ledger", "reconcile", run_id, "--cost-usd", "0.002", "--reason", "billed")
    else:
        [listed] = tenant.api("GET", "/uncertain-runs")["items"]
        assert [attempt["reason"] for attempt in listed["receipt"]["attempts"]] == ["TIMEOUT"]
        decision = {"resolution": "cost", "costMicrousd": 2000, "reason": "billed"}
        tenant.api("POST", "/reconciliations", decision | {"subjectIds": [run_id]})

    receipt = tenant.receipt(late)
    assert (receipt["costMicrousd"], receipt["uncertainMicrousd"]) == (2000, 0)
    assert receipt["entries"][-1]["reason"] == "billed"
    assert receipt["entries"][-1]["actor"].startswith("cli") == (way == "command")
    assert eventually(lambda: tenant.call(body=limited(1000)).status_code == 200, seconds=2)
