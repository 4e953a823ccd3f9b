import json

import pytest

from gateway.simulator.control import Fault, Verbatim
from tests.gateway.harness import MODEL, eventually, reason_of
from tests.gateway.resource_calls import (
    SHORT,
    charged,
    ledger_agrees,
    lines_of,
    make_batch,
    make_cache,
    send,
    upload,
)

# `make_cache` holds 7,200 tokens, each of which costs a micro-dollar to make and one an hour.
CACHE = 7_200
IMAGEN = "models/imagen-4.0-generate-001:predict"


@pytest.fixture(autouse=True)
def _round_prices(tenant):
    tenant.set_price()


def cost_of(reply):
    return int(reply.headers["x-dharma-cost-microusd"])


def standing(tenant):
    (budget,) = tenant.api("GET", "/budgets")["items"]
    return budget["settledMicrousd"], budget["uncertainMicrousd"]


def half_price(responses):
    counts = [each["response"]["usageMetadata"] for each in responses if "response" in each]
    whole = sum(10 * each["totalTokenCount"] - 9 * each["promptTokenCount"] for each in counts)
    return -(-whole // 2)


def test_a_cache_pays_ahead_for_its_life_and_gets_back_what_it_did_not_use(gateway, tenant, google):
    tenant.set_cap(10**6)
    tenant.publish_skill("Answer in French.")
    made = make_cache(tenant)
    name = made.json()["name"]
    assert b"French" not in google.calls()[0].body
    assert cost_of(made) == 2 * CACHE

    longer, shorter, again = (
        send(tenant, "PATCH", name, {"ttl": ttl}) for ttl in ("10800s", "60s", "7200s")
    )
    assert 2 * CACHE <= cost_of(longer) < 2 * CACHE + 120
    assert (cost_of(shorter), cost_of(again)) == (0, 0)

    send(tenant, "DELETE", name).raise_for_status()
    eventually(lambda: all(tenant.receipt(each)["entries"] for each in (made, longer)))
    used = tenant.receipt(made)["costMicrousd"]
    assert CACHE <= used < CACHE + 120
    assert tenant.receipt(longer)["costMicrousd"] == 0
    assert standing(tenant) == (used, 0)
    assert ledger_agrees(gateway)


def test_a_cache_that_a_cap_could_not_keep_is_not_made_or_extended(tenant, google):
    tenant.set_cap(100_000)
    name = make_cache(tenant).json()["name"]
    refused = [
        make_cache(tenant, "86400s"),
        make_cache(tenant, None, expire_time="2999-01-01T00:00:00Z"),
        send(tenant, "PATCH", name, {"ttl": "86400s"}),
    ]
    assert {reason_of(reply) for reply in refused} == {"BUDGET_EXCEEDED"}
    assert "300s" in make_cache(tenant, {"seconds": 86400}).text
    assert [call.method for call in google.calls()] == ["POST", "GET"]


def test_a_batch_holds_its_cap_until_it_is_charged_though_nobody_polls(gateway, tenant, google):
    google.configure(batch_seconds=3600)
    tenant.set_cap(20_000)
    made = make_batch(
        tenant, [SHORT, SHORT, {"contents": [], "generationConfig": {"maxOutputTokens": 1}}]
    )
    assert made.headers["x-dharma-billing-status"] == "pending"
    reserved = tenant.receipt(made)["uncertainMicrousd"]
    assert 10_240 < reserved < 11_000
    assert standing(tenant) == (0, reserved)
    assert tenant.api("GET", "/uncertain-runs")["items"] == []
    assert reason_of(make_batch(tenant, [SHORT, SHORT])) == "BUDGET_EXCEEDED"

    google.configure(batch_seconds=0)
    receipt = charged(tenant, made)
    output = send(tenant, "GET", made.json()["name"]).json()["response"]
    cost = half_price(output["inlinedResponses"]["inlinedResponses"])
    assert (receipt["costMicrousd"], receipt["costBasis"]) == (cost, "exact")
    assert (receipt["billingStatus"], receipt["usage"]["tier"]) == ("settled", "batch")
    assert standing(tenant) == (cost, 0)
    assert ledger_agrees(gateway)


def test_a_batch_is_counted_in_the_metrics_once_its_cost_is_known(gateway, tenant):
    def counted(kind, **labels):
        return gateway.metric("dharma_cost_microusd_total", kind=kind, **labels)

    settled, uncertain = counted("settled", worker="background"), counted("uncertain", worker="0")
    cost = charged(tenant, make_batch(tenant, [SHORT]))["costMicrousd"]
    eventually(lambda: counted("settled", worker="background") >= settled + cost > settled)
    assert counted("uncertain", worker="0") == uncertain


def test_deleting_a_batch_or_its_results_does_not_escape_the_charge(tenant, google):
    google.configure(batch_seconds=3600)
    file = upload(tenant, b"\xef\xbb\xbf" + lines_of(*[SHORT] * 3).replace(b"\n", b"\r\n\r\n"))[
        "name"
    ]
    deleted, emptied, cancelled = (make_batch(tenant, file) for _ in range(3))
    send(tenant, "DELETE", deleted.json()["name"]).raise_for_status()
    send(tenant, "POST", f"{cancelled.json()['name']}:cancel").raise_for_status()
    assert "DELETE" not in [call.method for call in google.calls()]

    google.configure(batch_seconds=0)
    results = send(tenant, "GET", emptied.json()["name"]).json()["response"]["responsesFile"]
    lines = send(tenant, "GET", f"{results}:download?alt=media").text.splitlines()
    send(tenant, "DELETE", results).raise_for_status()
    cost = half_price(map(json.loads, lines))
    costs = [charged(tenant, each)["costMicrousd"] for each in (deleted, emptied, cancelled)]
    assert costs == [cost, cost, 0]
    gone = {f"/v1beta/{deleted.json()['name']}", f"/v1beta/{results}"}
    eventually(lambda: {call.path for call in google.calls() if call.method == "DELETE"} == gone)


def test_an_embedding_batch_is_rounded_once_and_estimated_where_google_gives_no_counts(tenant):
    requests = [{"content": {"parts": [{"text": "word"}]}, "outputDimensionality": 2}] * 100
    counted, uncounted = (
        make_batch(tenant, requests, model, "asyncBatchEmbedContent")
        for model in ("gemini-embedding-2", "gemini-embedding-001")
    )
    # A hundred tokens at half of $0.20 a million.
    assert charged(tenant, counted)["costMicrousd"] == 10
    assert charged(tenant, uncounted)["costBasis"] == "estimated"


def test_a_result_that_cannot_be_read_is_left_to_a_person(gateway, tenant):
    made = make_batch(tenant, [SHORT], x_dharma_provider_key="my-own-google-key")
    (doubt,) = eventually(lambda: tenant.api("GET", "/uncertain-runs")["items"])
    assert (doubt["subjectId"], doubt["reason"]) == (
        made.headers["x-dharma-run-id"],
        "RESULT_NOT_READ",
    )
    assert ledger_agrees(gateway)


@pytest.mark.parametrize("make", [make_cache, lambda tenant: make_batch(tenant, [SHORT])])
def test_what_google_may_have_made_is_not_made_again(tenant, make):
    tenant.script(Fault("deadline_exceeded"), Fault("internal"), Verbatim([b"{}"]))
    failed = [make(tenant) for _ in range(3)]
    assert [(each.status_code, each.headers["x-dharma-attempts"]) for each in failed] == [
        (504, "1"),
        (500, "1"),
        (502, "1"),
    ]
    assert tenant.receipt(failed[2])["uncertainMicrousd"] > 0
    tenant.script(Fault("quota_per_minute", retry_delay="0s"))
    assert make(tenant).headers["x-dharma-attempts"] == "2"


def test_images_are_reserved_as_asked_and_charged_as_made(tenant, google):
    def generate(prompt, count, route=IMAGEN):
        body = {"instances": [{"prompt": prompt}], "parameters": {"sampleCount": count}}
        return send(tenant, "POST", route, body)

    tenant.set_cap(150_000)
    assert reason_of(generate("A cat.", None)) == "BUDGET_EXCEEDED"
    assert cost_of(generate("An unsafe cat.", 3)) == 80_000
    assert reason_of(generate("A cat.", "2")) == "BUDGET_EXCEEDED"
    tenant.set_price("imagen-9")
    assert reason_of(generate("A cat.", 1, "models/imagen-9:predict")) == "MODEL_NOT_PRICED"
    assert len(google.calls()) == 1


def test_work_of_unknown_cost_is_never_free_and_is_refused_under_a_cap(gateway):
    tenant = gateway.new_tenant(funding="byok")
    video = ("POST", "models/veo-3.1-generate-preview:predictLongRunning", {})
    assert tenant.receipt(send(tenant, *video))["costBasis"] == "unknown"
    tenant.set_cap(10**9)
    assert reason_of(send(tenant, *video)) == "COST_NOT_KNOWN"


def test_a_key_that_may_not_call_a_model_cannot_cache_or_batch_for_it(tenant):
    cache = make_cache(tenant).json()["name"]
    (key,) = tenant.api("GET", "/keys")["items"]
    tenant.api("PUT", f"/keys/{key['id']}/limits", {"models": ["gemma-*"]})
    longer = send(tenant, "PATCH", cache, {"ttl": "7200s"})
    replies = make_cache(tenant), longer, make_batch(tenant, [SHORT], MODEL)
    assert {reason_of(reply) for reply in replies} == {"MODEL_NOT_ALLOWED"}
