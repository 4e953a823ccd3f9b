"""Several credentials behind one binding, and the rests that Google's quotas give them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.simulator.control import Fault
from loadtests.drills.calls import send
from tests.gateway.harness import eventually, reason_of

LONG_REST = Fault("quota_per_minute", retry_delay="300s")


def keys_used(google):
    return [call.headers["x-goog-api-key"] for call in google.calls()]


@pytest.mark.parametrize("funding", ["managed", "byok"])
def test_a_quota_moves_the_call_and_rests_that_credential_for_that_model(gateway, google, funding):
    tenant = gateway.new_tenant(funding=funding)
    first, second = tenant.google_key, tenant.add_credential()
    tenant.script(LONG_REST)

    moved, later, other_model = tenant.call(), tenant.call(), tenant.call(model="gemini-2.5-flash")

    assert [reply.status_code for reply in (moved, later, other_model)] == [200] * 3
    assert keys_used(google) == [first, second, second, first]
    assert (moved.headers["x-dharma-attempts"], later.headers["x-dharma-attempts"]) == ("2", "1")
    assert len({attempt["credentialId"] for attempt in tenant.receipt(moved)["attempts"]}) == 2


def test_moving_to_another_credential_counts_as_one_of_the_two_retries(tenant, google):
    keys = [tenant.google_key, *(tenant.add_credential() for _ in range(3))]
    google.script(*[LONG_REST] * 3)

    reply = tenant.call()

    assert (reply.status_code, reply.headers["x-dharma-attempts"]) == (429, "3")
    assert keys_used(google) == keys[:3]
    assert tenant.call().status_code == 200


def test_a_daily_quota_is_not_retried_after_its_stated_second(tenant, google):
    tenant.script(Fault("quota_per_day", retry_delay="0.01s"))

    spent, later = tenant.call(), tenant.call()

    assert (spent.status_code, spent.headers["x-dharma-attempts"]) == (429, "1")
    assert reason_of(later) == "UPSTREAM_RESTING"
    tenant.add_credential()
    assert tenant.call().status_code == 200
    assert keys_used(google).count(tenant.google_key) == 1


def test_while_all_credentials_rest_no_call_reaches_google(tenant, google):
    tenant.add_credential()
    tenant.api("PATCH", "/budget", {"dailyMicrousd": 10**9})
    google.script(LONG_REST, LONG_REST)
    assert tenant.call().status_code == 429

    with ThreadPoolExecutor(10) as threads:
        replies = list(threads.map(lambda _: tenant.call(), range(30)))

    assert {reason_of(reply) for reply in replies} == {"UPSTREAM_RESTING"}
    assert all(250 < int(reply.headers["retry-after"]) <= 300 for reply in replies)
    assert not any("x-dharma-run-id" in reply.headers for reply in replies)
    assert google.tally().received == 2


def test_new_calls_wait_out_a_short_rest(tenant, google):
    tenant.script(*[Fault("quota_per_minute", retry_delay=d) for d in ("0s", "0s", "0.5s")])
    assert tenant.call().status_code == 429

    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(lambda _: tenant.call(), range(4)))

    assert [reply.headers["x-dharma-attempts"] for reply in replies] == ["1"] * 4
    last_refused, *later = google.calls()[2:]
    assert min(call.arrived_at for call in later) >= last_refused.arrived_at + 0.5


def test_a_per_call_key_neither_starts_a_rest_nor_waits_for_one(tenant, google):
    own = {"x-dharma-provider-key": tenant.google_key}
    tenant.script(LONG_REST)
    assert tenant.call(headers=own).status_code == 429
    assert [tenant.call(headers=each).status_code for each in (None, own)] == [200, 200]

    tenant.script(LONG_REST)
    assert [tenant.call(headers=each).status_code for each in (None, own)] == [429, 200]


def test_a_rest_that_one_replica_begins_reaches_the_other(fleet):
    keys = ["first-google-key-of-the-pair", "second-google-key-of-the-pair"]
    for key in keys:
        fleet.api("POST", "/pools/pair/credentials", {"secret": key})
    tenant, (one, other) = fleet.new_tenant(pool="pair"), fleet.replicas
    fleet.spread_changes()
    fleet.google.script(LONG_REST, key=keys[0])

    def key_used_by(replica):
        assert send(replica, tenant).answered
        return keys_used(fleet.google)[-1]

    assert key_used_by(one) == keys[1]
    assert eventually(lambda: key_used_by(other) == keys[1], seconds=3)
