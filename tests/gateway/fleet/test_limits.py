from gateway.simulator.control import Answer
from loadtests.drills.calls import send
from loadtests.drills.deployment import together
from tests.gateway.harness import eventually, reason_of


def set_limits(tenant, **limits):
    [key] = tenant.api("GET", "/keys")["items"]
    tenant.api("PUT", f"/keys/{key['id']}/limits", limits)


def limit_named(reply):
    assert (reply.status_code, reason_of(reply)) == (429, "RATE_LIMIT_EXCEEDED")
    assert "x-dharma-run-id" not in reply.headers
    return reply.json()["error"]["details"][0]["metadata"]["limitName"]


def test_a_request_limit_refuses_the_rest_and_says_how_long_to_wait(tenant, google):
    set_limits(tenant, requestsPerMinute=3)

    *allowed, refused = [tenant.call() for _ in range(4)]

    assert [reply.status_code for reply in allowed] == [200] * 3
    assert limit_named(refused) == "requests_per_minute"
    assert 10 < int(refused.headers["retry-after"]) <= 20
    assert google.tally().received == 3


def test_a_token_limit_counts_the_answers_tokens_too(tenant):
    set_limits(tenant, tokensPerMinute=100)

    assert tenant.call().json()["usageMetadata"]["totalTokenCount"] > 100
    assert limit_named(tenant.call()) == "tokens_per_minute"


def test_a_stream_keeps_its_slot_until_it_ends(tenant):
    set_limits(tenant, concurrency=1)
    tenant.script(Answer(chunk_delay_seconds=0.2))

    stream = tenant.call("streamGenerateContent?alt=sse", stream=True)
    assert limit_named(tenant.call()) == "concurrency"
    stream.read()
    assert tenant.call().status_code == 200


def test_a_call_refused_for_its_budget_gives_its_slot_back(tenant):
    set_limits(tenant, concurrency=1)
    tenant.api("PATCH", "/budget", {"dailyMicrousd": 0})

    assert [reason_of(tenant.call()) for _ in range(2)] == ["BUDGET_EXCEEDED"] * 2


def test_a_key_calls_only_the_models_on_its_list(tenant, google):
    set_limits(tenant, models=["gemini-2.5-*", "gemini-3.6-flash"])

    for model in ("gemini-2.5-flash", "gemini-3.6-flash"):
        assert tenant.call(model=model).status_code == 200
    for operation in ("generateContent", "streamGenerateContent", "countTokens"):
        refused = tenant.call(operation, model="gemini-3.8-flash")
        assert (refused.status_code, reason_of(refused)) == (403, "MODEL_NOT_ALLOWED")
    assert google.tally().received == 2


def test_two_replicas_share_a_request_limit(fleet):
    tenant = fleet.new_tenant()
    fleet.set_limits(tenant, requestsPerMinute=5)
    fleet.spread_changes()

    calls = together(lambda replica: send(replica, tenant), fleet.replicas * 10)

    assert sorted(call.status for call in calls) == [200] * 5 + [429] * 15


def test_two_replicas_share_a_token_limit(fleet):
    tenant, (first, second) = fleet.new_tenant(), fleet.replicas
    fleet.set_limits(tenant, tokensPerMinute=100)
    fleet.spread_changes()
    fleet.google.script(Answer("word " * 150))

    assert send(first, tenant).answered

    # The debt reaches Redis just after the answer, and a call that slips in before adds little.
    fleet.google.configure(answer_bytes=1, thought_tokens=0)
    calls = [send(second, tenant) for _ in range(3)]
    assert calls[-1].error_info["metadata"]["limitName"] == "tokens_per_minute"


def test_two_replicas_share_a_concurrency_limit(fleet):
    tenant = fleet.new_tenant()
    fleet.set_limits(tenant, concurrency=3)
    fleet.spread_changes()
    fleet.google.configure(delay_seconds=0.5)

    calls = together(lambda replica: send(replica, tenant), fleet.replicas * 6)

    assert {call.outcome for call in calls} == {"200", "429 RATE_LIMIT_EXCEEDED"}
    assert fleet.google.tally().peak_in_flight == 3
    fleet.google.configure(delay_seconds=0)
    assert all(eventually(lambda each=each: send(each, tenant).answered) for each in fleet.replicas)
