import contextlib
import json

import pytest

from gateway import __version__
from gateway.simulator.control import Answer, Fault, Verbatim
from learning.policies.enrolment import set_learning_state
from tests.gateway.harness import MODEL, OPERATOR

SSE = "streamGenerateContent?alt=sse"
ARRAY = "streamGenerateContent"
FIRST_EVENT = b'data: {"candidates":[{"content":{"parts":[{"text":"One"}]}}]}\r\n\r\n'
LAST_EVENT = (
    b'data: {"candidates":[{"finishReason":"STOP"}],'
    b'"usageMetadata":{"promptTokenCount":100,"candidatesTokenCount":20}}\r\n\r\n'
)


def answer_with(**usage):
    body = {"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}
    return [json.dumps(body).encode()]


def our_headers(reply):
    prefix = "x-dharma-"
    ours = {n.removeprefix(prefix): v for n, v in reply.headers.items() if n.startswith(prefix)}
    assert ours.pop("run-id")
    return ours


def objects_in(reply, operation):
    if operation == ARRAY:
        return reply.json()
    events = reply.content.split(b"\r\n\r\n")
    return [json.loads(event.removeprefix(b"data: ")) for event in events if event]


def test_a_unary_answer_has_its_exact_cost_in_its_headers_and_receipt(tenant):
    skill = tenant.publish_skill("Be brief.")
    usage = {"promptTokenCount": 1000, "cachedContentTokenCount": 400, "thoughtsTokenCount": 30}
    tenant.script(Verbatim(answer_with(**usage, candidatesTokenCount=70)))
    reply = tenant.call()
    # 600 x 1.50 + 400 x 0.15 + (70 + 30) x 7.50
    assert our_headers(reply) == {
        "evaluation-status": "not_enrolled",
        "billing-status": "settled",
        "cost-microusd": "1710",
        "attempts": "1",
        "skill-hash": skill["hash"],
    }
    receipt = tenant.receipt(reply)
    expected = {
        "runId": reply.headers["x-dharma-run-id"],
        "endpointId": tenant.endpoint_id,
        "model": MODEL,
        "status": "completed",
        "httpStatus": 200,
        "finishReason": "STOP",
        "costMicrousd": 1710,
        "costBasis": "exact",
        "skill": {"revision": 1, "hash": skill["hash"]},
        "evidenceStatus": "not_enrolled",
        "gatewayVersion": __version__,
    }
    assert {name: receipt[name] for name in expected} == expected
    assert receipt["usage"]["thinkingTokens"] == 30


@pytest.mark.parametrize(
    ("model", "usage", "headers", "cost"),
    [
        # 200,001 x 4.00 + 10 x 18.00
        ("gemini-3.1-pro-preview", {"promptTokenCount": 200_001}, {}, 800_184),
        # 600 x 0.50 + 400 x 1.00 + 10 x 3.00
        (
            "gemini-3-flash-preview",
            {"promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 400}]},
            {},
            730,
        ),
        # Half of 1,000 x 1.50 + 10 x 7.50
        (MODEL, {}, {"x-gemini-service-tier": "flex"}, 788),
    ],
)
def test_each_kind_of_token_is_priced_at_its_own_rate(tenant, model, usage, headers, cost):
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 10} | usage
    tenant.script(Verbatim(answer_with(**usage), headers=headers))
    assert tenant.call(model=model).headers["x-dharma-cost-microusd"] == str(cost)


def test_a_streams_cost_is_pending_until_its_receipt(tenant):
    tenant.script(Verbatim([FIRST_EVENT, LAST_EVENT]))
    reply = tenant.call(SSE)
    expected = {"evaluation-status": "not_enrolled", "billing-status": "pending", "attempts": "1"}
    assert our_headers(reply) == expected
    assert tenant.receipt(reply)["costMicrousd"] == 300


def test_a_byok_run_is_billed_by_google_and_shows_our_estimate(gateway):
    tenant = gateway.new_tenant(funding="byok")
    tenant.script(Verbatim(answer_with(promptTokenCount=100)), Answer(), Fault("bad_region"))
    replies = [our_headers(tenant.call(each)) for each in ("generateContent", SSE, SSE)]
    assert [each["billing-status"] for each in replies] == ["provider_billed"] * 3
    assert [each.get("cost-microusd") for each in replies] == ["150", None, None]


def test_a_model_with_no_price_is_not_free(tenant):
    reply = tenant.call(model="gemini-experimental")
    assert reply.status_code == 200
    assert our_headers(reply)["billing-status"] == "requires_reconciliation"
    assert tenant.receipt(reply)["costMicrousd"] is None


def test_the_evaluation_status_says_whether_the_call_was_kept(gateway, tenant):
    def status(*arguments, **options):
        return tenant.call(*arguments, **options).headers["x-dharma-evaluation-status"]

    assert status() == "not_enrolled"
    tenant.enrol()
    assert [status(), status(SSE)] == ["enrolled", "enrolled"]
    assert status("countTokens") == "excluded"
    assert status(headers={"x-dharma-evidence-role": "synthetic"}) == "excluded"
    tenant.script(Fault("bad_region"), Verbatim(answer_with(promptTokenCount=1)))
    assert status() == "enrolled"
    too_large = {"contents": [{"parts": [{"text": "a" * 21 * 2**20}]}]}
    assert status(body=too_large) == "evidence_unavailable"
    gateway.transact(set_learning_state, OPERATOR, tenant.id, tenant.endpoint_id, "paused")
    tenant.catch_up()
    assert status() == "paused"


@pytest.mark.parametrize("gzip", [False, True])
@pytest.mark.parametrize("operation", [SSE, ARRAY])
def test_each_chunk_is_passed_on_before_the_next_is_sent(tenant, google, operation, gzip):
    google.configure(chunk_delay_seconds=0.25, event_count=3, gzip=gzip)
    with contextlib.closing(tenant.call(operation, stream=True)) as reply:
        chunks = reply.iter_raw()
        assert b"candidates" in next(chunks)
        assert google.tally().in_flight == 1
        assert b"finishReason" in b"".join(chunks)
    assert reply.headers["x-accel-buffering"] == "no"
    assert "content-encoding" not in reply.headers


def test_a_compressed_reply_is_metered(tenant, google):
    plain = tenant.call()
    google.configure(gzip=True)
    compressed = tenant.call()
    assert "gzip" in google.calls()[-1].headers["accept-encoding"]
    assert (compressed.content, our_headers(compressed)) == (plain.content, our_headers(plain))


@pytest.mark.parametrize("operation", [SSE, ARRAY])
@pytest.mark.parametrize(
    "fault", ["stream_error_bare", "stream_error_event", "stream_unfinished", "stream_cut"]
)
def test_a_broken_stream_ends_in_one_error_and_is_not_retried(tenant, google, fault, operation):
    tenant.script(Fault(fault, after_events=2))
    reply = tenant.call(operation)
    kinds = [next(iter(each)) for each in objects_in(reply, operation)]
    # Nothing can be added to an array that Google has closed.
    closed = (fault, operation) == ("stream_unfinished", ARRAY)
    assert kinds == ["candidates", "candidates", *([] if closed else ["error"])]
    receipt = tenant.receipt(reply)
    assert (receipt["status"], receipt["billingStatus"]) == ("failed", "requires_reconciliation")
    assert receipt["uncertainMicrousd"] > 0
    assert len(google.calls()) == 1


def test_a_stream_that_outlasts_the_clients_deadline_ends_in_a_timeout(tenant):
    tenant.script(Verbatim([FIRST_EVENT, LAST_EVENT], chunk_delay_seconds=3))
    reply = tenant.call(SSE, headers={"x-server-timeout": "0.3"})
    assert objects_in(reply, SSE)[-1]["error"]["code"] == 504


def test_a_stream_that_is_cut_after_its_last_event_is_whole(tenant):
    tenant.script(Verbatim([FIRST_EVENT, LAST_EVENT], cut=True, chunk_delay_seconds=0.05))
    reply = tenant.call(SSE)
    assert reply.content == FIRST_EVENT + LAST_EVENT
    assert tenant.receipt(reply)["costMicrousd"] == 300


@pytest.mark.parametrize("body", [b"", b'{"candidates": [{"con', b"<html>Sign in</html>"])
def test_a_200_that_is_no_answer_is_relayed_and_never_called_free(tenant, body):
    tenant.script(Verbatim([body]))
    reply = tenant.call()
    assert (reply.status_code, reply.content) == (200, body)
    assert our_headers(reply)["billing-status"] == "requires_reconciliation"


def test_a_stream_with_no_counts_is_estimated_alike_whether_or_not_it_is_kept(tenant):
    uncounted = Verbatim([FIRST_EVENT, b'data: {"candidates":[{"finishReason":"STOP"}]}\r\n\r\n'])
    tenant.script(uncounted, uncounted)
    unkept = tenant.call(SSE)
    tenant.enrol()
    first, second = tenant.receipt(unkept), tenant.receipt(tenant.call(SSE))
    assert (first["costBasis"], first["costMicrousd"]) == ("estimated", second["costMicrousd"])


def test_a_header_that_is_not_ascii_does_not_cost_the_client_its_answer(tenant):
    tenant.script(Answer(headers={"content-disposition": "attachment; filename=é"}))
    reply = tenant.call()
    assert (reply.status_code, our_headers(reply)["billing-status"]) == (200, "settled")


def test_signatures_and_fields_that_we_do_not_know_pass_untouched_both_ways(tenant, google):
    data = (
        b'{"contents":[{"parts":[{"functionCall":{"name":"f","args":{"n":1.10e+400}},'
        b'"thoughtSignature":"a\\/b+c\\u003d"}]}],\r\n "fieldOf2030":[ 12345678901234567890123 ]}'
    )
    tenant.script(Verbatim([data]))
    assert tenant.call(body=data).content == data
    assert google.calls()[0].body == data


def test_another_organization_cannot_read_a_receipt(gateway, tenant):
    run_id = tenant.receipt(tenant.call())["runId"]
    other = gateway.new_tenant()
    for reader, owner, status in [(tenant, tenant, 200), (other, tenant, 404), (other, other, 404)]:
        headers = {"authorization": f"Bearer {reader.admin_token}"}
        reply = gateway.http.get(f"/api/v1/orgs/{owner.id}/runs/{run_id}", headers=headers)
        assert reply.status_code == status
