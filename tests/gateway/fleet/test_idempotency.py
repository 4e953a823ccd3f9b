import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select, update

from gateway.simulator.control import Answer, Fault
from ledger.clock import DAY_MS, now_ms
from ledger.replies.store import expire_replies
from ledger.replies.tables import replies
from loadtests.drills.calls import send
from loadtests.drills.deployment import together
from tests.gateway.harness import MODEL, eventually, reason_of

KEYED = {"idempotency-key": "order-1"}
SSE = "streamGenerateContent?alt=sse"
OTHER_PROMPT = {"contents": [{"parts": [{"text": "Goodbye"}]}]}


def assert_replayed(first, repeat):
    assert (repeat.status_code, repeat.content) == (first.status_code, first.content)
    for name in ("content-type", "x-dharma-run-id", "x-dharma-attempts"):
        assert repeat.headers[name] == first.headers[name]
    assert repeat.headers["x-dharma-replayed"] == "true"
    assert "x-dharma-replayed" not in first.headers


@pytest.mark.parametrize("operation", ["generateContent", SSE, "streamGenerateContent"])
def test_a_repeat_gets_the_same_answer_with_no_second_dispatch_or_charge(tenant, google, operation):
    first = tenant.call(operation, headers=KEYED)
    repeat = tenant.call(operation, headers=KEYED)

    assert first.status_code == 200
    assert_replayed(first, repeat)
    assert google.tally().received == 1
    assert tenant.receipts() == [tenant.receipt(first)]


@pytest.mark.parametrize(
    ("operation", "faults", "status"),
    [
        ("generateContent", ["permission_denied"], 403),
        ("generateContent", ["unavailable"] * 3, 503),
        ("generateContent", ["reset"], 502),
        (SSE, ["reset"], 502),
        (SSE, ["stream_cut"], 200),
    ],
)
def test_a_repeat_gets_the_same_failure(tenant, google, operation, faults, status):
    tenant.script(*(Fault(name, headers={"retry-after": "0"}) for name in faults))

    first = tenant.call(operation, headers=KEYED)
    repeat = tenant.call(operation, headers=KEYED)

    assert (first.status_code, b'"error"' in first.content) == (status, True)
    assert_replayed(first, repeat)
    assert repeat.headers["x-dharma-billing-status"] == "requires_reconciliation"
    assert "x-dharma-cost-microusd" not in repeat.headers
    assert google.tally().received == len(faults)


@pytest.mark.parametrize(
    "change", [{"body": OTHER_PROMPT}, {"model": "gemini-2.5-flash"}, {"operation": SSE}]
)
def test_the_same_key_on_another_request_is_a_conflict(tenant, google, change):
    tenant.call(headers=KEYED)

    other = tenant.call(**change, headers=KEYED)

    assert (other.status_code, reason_of(other)) == (409, "IDEMPOTENCY_KEY_REUSED")
    assert google.tally().received == 1


def test_two_organizations_can_use_the_same_key(tenant, gateway, google):
    for each in (tenant, gateway.new_tenant()):
        assert "x-dharma-replayed" not in each.call(headers=KEYED).headers
    assert google.tally().answered == 2


def test_a_repeat_is_served_past_a_spent_cap_and_rate_limit(tenant):
    first = tenant.call(headers=KEYED)
    [key] = tenant.api("GET", "/keys")["items"]
    tenant.api("PUT", f"/keys/{key['id']}/limits", {"requestsPerMinute": 1})
    tenant.api("PATCH", "/budget", {"dailyMicrousd": 0})

    assert tenant.call().status_code == 429
    assert_replayed(first, tenant.call(headers=KEYED))


def test_a_refusal_before_dispatch_frees_the_key(tenant):
    tenant.api("PATCH", "/budget", {"dailyMicrousd": 0})
    assert tenant.call(headers=KEYED).status_code == 429
    tenant.api("PATCH", "/budget", {"dailyMicrousd": None})

    assert tenant.call(body=OTHER_PROMPT, headers=KEYED).status_code == 200


@pytest.mark.parametrize("operation", ["generateContent", SSE])
def test_a_client_that_hung_up_gets_the_whole_answer_when_it_repeats(
    tenant, gateway, google, operation
):
    body = b'{"contents":[{"parts":[{"text":"Hello"}]}]}'
    tenant.script(Answer(delay_seconds=0.3))
    with socket.create_connection(("127.0.0.1", gateway.port)) as client:
        client.sendall(
            f"POST /v1beta/models/{MODEL}:{operation} HTTP/1.1\r\nhost: gateway\r\n"
            f"x-goog-api-key: {tenant.key}\r\nidempotency-key: order-1\r\n"
            f"content-length: {len(body)}\r\n\r\n".encode()
            + body
        )
        eventually(lambda: google.tally().received)

    repeat = tenant.call(operation, body, headers=KEYED)

    assert (repeat.status_code, b'"STOP"' in repeat.content) == (200, True)
    assert tenant.receipt(repeat)["status"] == "cancelled"
    assert google.tally().received == 1


def test_a_repeat_that_cannot_wait_is_told_that_the_first_is_under_way(tenant):
    tenant.script(Answer(chunk_delay_seconds=0.3))
    first = tenant.call(SSE, headers=KEYED, stream=True)

    repeat = tenant.call(SSE, headers=KEYED | {"x-server-timeout": "0.2"})
    first.read()

    assert (repeat.status_code, reason_of(repeat)) == (409, "IDEMPOTENT_CALL_IN_PROGRESS")


def test_the_kept_reply_and_its_key_are_in_no_file(tenant, gateway):
    tenant.script(Answer("the vault's combination"))
    headers = {"idempotency-key": "a-telling-key-name"}
    tenant.call(headers=headers)

    repeat = tenant.call(headers=headers)

    assert "the vault's combination" in repeat.text
    stored = b"".join(path.read_bytes() for path in gateway.settings.data_dir.glob("dharma.db*"))
    assert repeat.headers["x-dharma-run-id"].encode() in stored
    assert b"combination" not in stored
    assert b"a-telling-key-name" not in stored


def test_a_kept_reply_expires_after_24_hours(tenant, gateway):
    own = replies.c.endpoint_id == tenant.endpoint_id

    def read(column):
        return gateway.transact(lambda tx: tx.scalar(select(column).where(own)))

    def age_by_a_day():
        aged = update(replies).where(own).values(expires_at_ms=replies.c.expires_at_ms - DAY_MS)
        gateway.transact(lambda tx: tx.execute(aged).rowcount)

    before_ms = now_ms()
    tenant.receipt(tenant.call(headers=KEYED))
    assert before_ms + DAY_MS <= read(replies.c.expires_at_ms) <= now_ms() + DAY_MS

    age_by_a_day()
    again = tenant.call(body=OTHER_PROMPT, headers=KEYED)
    assert (again.status_code, "x-dharma-replayed" in again.headers) == (200, False)

    age_by_a_day()
    gateway.transact(expire_replies, now_ms())
    assert read(func.count()) == 0


@pytest.mark.parametrize("stream", [False, True])
def test_calls_that_arrive_at_once_on_two_replicas_share_one_dispatch(fleet, stream):
    tenant = fleet.new_tenant()
    fleet.spread_changes()
    fleet.google.configure(delay_seconds=0.1)

    calls = together(
        lambda replica: send(replica, tenant, stream=stream, headers=KEYED), fleet.replicas * 8
    )

    assert {(call.status, call.run_id, call.body) for call in calls} == {
        (200, calls[0].run_id, calls[0].body)
    }
    assert fleet.google.tally().received == len(fleet.receipts(tenant)) == 1


def test_a_call_cut_off_by_a_crash_is_not_sent_again(fleet):
    tenant, (other, crashing) = fleet.new_tenant(), fleet.replicas
    fleet.spread_changes()
    fleet.google.script(Fault("hang"))
    with ThreadPoolExecutor() as threads:
        first = threads.submit(send, crashing, tenant, headers=KEYED)
        eventually(lambda: fleet.google.tally().received)
        crashing.serving().kill()

    repeat = send(other, tenant, headers=KEYED)

    assert (first.result().outcome, repeat.outcome) == ("cut off", "500 REPLY_NOT_KEPT")
    assert repeat.headers["x-dharma-billing-status"] == "requires_reconciliation"
    assert [each["subjectId"] for each in fleet.uncertain(tenant)] == [repeat.run_id]
    assert fleet.google.tally().received == 1
    assert send(crashing, tenant).answered
