import socket
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from gateway.simulator.control import Answer, Fault, Verbatim
from loadtests.server import free_port
from tests.gateway.harness import eventually, reason_of

AT_ONCE = {"retry-after": "0"}
SSE = "streamGenerateContent?alt=sse"


def gap_seconds(google):
    first, second = google.calls()
    return second.arrived_at - first.arrived_at


def outcomes(receipt):
    return [(attempt["outcome"], attempt["httpStatus"]) for attempt in receipt["attempts"]]


def hang_up_on(tenant, *arguments, once):
    """Send a call, and close the connection as soon as `once()` is true."""
    request = tenant.request(*arguments)
    head = b"".join(b"%b: %b\r\n" % header for header in request.headers.raw)
    with socket.create_connection(("127.0.0.1", tenant.gateway.port)) as connection:
        connection.sendall(b"POST %b HTTP/1.1\r\n%b\r\n" % (request.url.raw_path, head))
        connection.sendall(request.content)
        eventually(once)
    return eventually(tenant.receipts)[0]


@pytest.mark.parametrize("operation", ["generateContent", SSE])
@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504])
def test_a_retryable_status_is_retried_with_identical_bytes(tenant, google, status, operation):
    tenant.publish_skill("Be brief.")
    tenant.script(Verbatim([b"{}"], status, headers=AT_ONCE))
    reply = tenant.call(operation)
    assert (reply.status_code, reply.headers["x-dharma-attempts"]) == (200, "2")
    first, second = ((call.path, call.query, call.headers, call.body) for call in google.calls())
    assert first == second
    # An attempt that Google may have billed leaves the whole run's cost unknown.
    doubtful = status in (408, 502, 504)
    assert (reply.headers["x-dharma-billing-status"] == "requires_reconciliation") == doubtful


@pytest.mark.parametrize("status", [307, 400, 401, 402, 403, 404, 409, 499, 501, 529])
def test_any_other_status_is_relayed_without_a_retry(tenant, google, status):
    tenant.script(Verbatim([b"<p>No.</p>"], status, headers=AT_ONCE))
    reply = tenant.call()
    assert (reply.status_code, reply.content) == (status, b"<p>No.</p>")
    assert len(google.calls()) == 1


def test_the_third_failure_reaches_the_client_and_every_attempt_is_on_the_receipt(tenant, google):
    tenant.script(Fault("internal"), Fault("capacity"), Fault("unavailable"), Answer())
    reply = tenant.call()
    assert (reply.status_code, reply.json()["error"]["status"]) == (503, "UNAVAILABLE")
    assert reply.headers["x-dharma-attempts"] == "3"
    assert int(reply.headers["retry-after"]) >= 1
    first, second, third = (call.arrived_at for call in google.calls())
    assert second - first >= 0.25
    assert third - second >= 0.5
    receipt = tenant.receipt(reply)
    assert outcomes(receipt) == [("refused", 500), ("refused", 429), ("refused", 503)]
    assert (receipt["costMicrousd"], receipt["uncertainMicrousd"]) == (None, 0)


def test_a_wait_that_is_only_in_the_body_is_honoured(tenant, google):
    tenant.script(Fault("list_wrapped", error="quota_per_minute", retry_delay="0.7s"))
    assert tenant.call().status_code == 200
    assert gap_seconds(google) >= 0.7


def test_retry_after_in_seconds_comes_before_the_wait_in_the_body(tenant, google):
    tenant.script(Fault("quota_per_minute", retry_delay="500s", headers={"retry-after": "1"}))
    assert tenant.call().status_code == 200
    assert gap_seconds(google) >= 1


def test_retry_after_as_a_date_is_honoured(tenant, google):
    moment = int(time.time() + 1.7)
    tenant.script(Fault("unavailable", headers={"retry-after": formatdate(moment, usegmt=True)}))
    assert tenant.call().status_code == 200
    assert google.calls()[1].arrived_at >= moment - 0.01


@pytest.mark.parametrize(
    ("delay", "headers", "told"),
    [("34.4s", {"x-server-timeout": "20"}, "35"), ("61.5s", {}, "62")],
    ids=["the deadline", "a minute"],
)
def test_a_wait_that_would_not_fit_is_left_to_the_client(tenant, google, delay, headers, told):
    tenant.script(Fault("quota_per_minute", retry_delay=delay))
    reply = tenant.call(headers=headers)
    assert (reply.status_code, reply.headers["retry-after"]) == (429, told)
    assert delay in reply.text
    assert len(google.calls()) == 1


@pytest.mark.parametrize("fault", ["quota_per_day", "no_allowance"])
def test_a_quota_that_no_short_wait_restores_is_not_retried(tenant, google, fault):
    tenant.script(Fault(fault, retry_delay="0.01s"))
    reply = tenant.call()
    assert (reply.status_code, reply.headers["x-dharma-attempts"]) == (429, "1")
    assert "retry-after" in reply.headers
    assert len(google.calls()) == 1


def test_a_retry_keeps_the_skill_that_was_pinned(tenant, google):
    pinned = tenant.publish_skill("The first skill.")
    tenant.script(Fault("unavailable", headers={"retry-after": "0.6"}))
    with ThreadPoolExecutor(1) as thread:
        reply = thread.submit(tenant.call)
        eventually(google.calls)
        tenant.publish_skill("The second skill.")
    assert reply.result().headers["x-dharma-skill-hash"] == pinned["hash"]
    assert [b"The first skill." in call.body for call in google.calls()] == [True, True]


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        ("reset", 502, "CONNECTION_LOST"),
        ("stream_cut", 502, "CONNECTION_LOST"),
        ("hang", 504, "TIMEOUT"),
    ],
)
def test_a_transport_failure_is_uncertain_and_not_retried(tenant, google, fault, status, reason):
    # A connection that has been used before is where a library would retry by itself.
    assert tenant.call().status_code == 200
    tenant.script(Fault(fault))
    reply = tenant.call(headers={"x-server-timeout": "0.3" if fault == "hang" else "10"})
    assert (reply.status_code, reason_of(reply)) == (status, reason)
    assert reply.headers["x-dharma-billing-status"] == "requires_reconciliation"
    receipt = tenant.receipt(reply)
    (attempt,) = receipt["attempts"]
    assert (attempt["outcome"], receipt["costMicrousd"]) == ("uncertain", None)
    assert receipt["uncertainMicrousd"] == attempt["reservedMicrousd"] > 0
    assert len(google.calls()) == 2


def test_a_call_that_never_left_holds_no_money_and_claims_no_skill(start_gateway):
    gateway = start_gateway(DHARMA_GEMINI_URL=f"http://127.0.0.1:{free_port()}")
    tenant = gateway.new_tenant()
    tenant.publish_skill("Be brief.")
    reply = tenant.call()
    assert (reply.status_code, reason_of(reply)) == (502, "NOT_SENT")
    assert "x-dharma-skill-hash" not in reply.headers
    receipt = tenant.receipt(reply)
    assert (outcomes(receipt), receipt["uncertainMicrousd"]) == ([("not_sent", None)], 0)
    assert receipt["skill"] is None


def test_nothing_is_retried_for_a_client_that_has_gone(tenant, google):
    tenant.script(Fault("unavailable", headers={"retry-after": "30"}))
    receipt = hang_up_on(tenant, once=google.calls)
    assert (receipt["status"], outcomes(receipt)) == ("cancelled", [("refused", 503)])
    assert len(google.calls()) == 1


@pytest.mark.parametrize("operation", ["generateContent", SSE, "streamGenerateContent"])
def test_a_call_whose_client_hangs_up_is_charged_exactly(gateway, tenant, google, operation):
    patient = gateway.new_tenant()
    whole = patient.call(operation)
    unary = operation == "generateContent"
    tenant.script(Answer(delay_seconds=0.3) if unary else Answer(chunk_delay_seconds=0.1))
    receipt = hang_up_on(tenant, operation, once=lambda: len(google.calls()) == 2)
    assert (receipt["status"], receipt["costBasis"]) == ("cancelled", "exact")
    assert receipt["costMicrousd"] == patient.receipt(whole)["costMicrousd"]


def test_first_attempts_and_retries_are_counted_apart(gateway, tenant):
    def counts():
        series = [("first", "refused"), ("first", "answered"), ("retry", "answered")]
        return [gateway.metric("dharma_attempts_total", attempt=a, outcome=o) for a, o in series]

    before = counts()
    tenant.script(Fault("unavailable", headers=AT_ONCE))
    assert tenant.call().status_code == 200
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1, 0, 1]
