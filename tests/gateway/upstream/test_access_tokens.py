from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.simulator.control import Answer, Fault, Verbatim
from tests.gateway.harness import eventually, reason_of


@pytest.fixture
def tenant(gateway):
    return gateway.new_tenant("vertex_service_account")


def tokens_used(google):
    return [call.headers["authorization"] for call in google.calls() if call.path != "/token"]


def burst(tenant, size=12):
    with ThreadPoolExecutor(size) as threads:
        return [reply.status_code for reply in threads.map(lambda _: tenant.call(), range(size))]


def test_a_burst_waits_for_one_exchange_while_others_are_served(gateway, tenant, google):
    other = gateway.new_tenant()
    google.script_token_exchange(Answer(delay_seconds=0.6))
    with ThreadPoolExecutor(1) as thread:
        statuses = thread.submit(burst, tenant)
        eventually(google.calls)
        assert other.call().status_code == 200
        assert google.calls()[0].status is None, "the exchange is still under way"
    assert set(statuses.result()) == {200}
    assert google.tally().token_exchanges == 1


def test_a_token_outlives_a_change_to_its_organization(tenant, google):
    tenant.call()
    tenant.publish_skill("Be brief.")
    tenant.call()
    assert len(set(tokens_used(google))) == 1


def test_a_token_is_replaced_before_it_expires(tenant, google):
    def served_with_a_second_token():
        assert tenant.call().headers["x-dharma-attempts"] == "1"
        return len(set(tokens_used(google))) == 2

    google.configure(token_lifetime_seconds=2)
    eventually(served_with_a_second_token)
    assert google.tally().token_exchanges == 2


def test_a_refused_token_is_renewed_once(tenant, google):
    tenant.script(Fault("unauthenticated"))
    reply = tenant.call()
    assert (reply.status_code, reply.headers["x-dharma-attempts"]) == (200, "2")
    assert len(set(tokens_used(google))) == 2
    tenant.script(*[Fault("unauthenticated")] * 3)
    reply = tenant.call()
    assert (reply.status_code, reply.headers["x-dharma-attempts"]) == (401, "2")


@pytest.mark.parametrize(
    "failure",
    [
        Verbatim([b'{"error": "invalid_grant"}'], 400),
        Verbatim([b"<html>Sign in</html>"]),
        Verbatim([b"[]"]),
        Verbatim([b'{"access_token": 5, "expires_in": 3600}']),
        Verbatim([b'{"access_token": "a\\nb", "expires_in": 3600}']),
        Verbatim([b'{"access_token": "expired", "expires_in": 0}']),
        Fault("reset"),
        Fault("redirect"),
    ],
    ids=["refused", "html", "list", "number", "two lines", "expired", "reset", "redirect"],
)
def test_with_no_token_nothing_is_sent_and_google_is_not_asked_again_at_once(
    tenant, google, failure
):
    google.script_token_exchange(failure)
    for reply in (tenant.call(), tenant.call()):
        assert (reply.status_code, reason_of(reply)) == (503, "TOKEN_REFRESH_FAILED")
        assert "x-dharma-run-id" not in reply.headers
    assert [call.path for call in google.calls()] == ["/token"]


def test_an_account_with_no_token_gives_way_to_the_next_and_is_tried_again_later(tenant, google):
    tenant.add_credential("vertex_service_account")
    google.script_token_exchange(Verbatim([b'{"error": "invalid_grant"}'], 400))
    first_project = tenant.google_key.partition("@")[2].partition(".")[0]

    def served_by_the_first():
        assert tenant.call().status_code == 200
        return first_project in google.calls()[-1].path

    assert not served_by_the_first()
    eventually(served_by_the_first)


def test_a_call_whose_deadline_passes_while_it_waits_for_a_token_never_leaves(tenant, google):
    google.script_token_exchange(Answer(delay_seconds=0.5))
    reply = tenant.call(headers={"x-server-timeout": "0.1"})
    assert (reply.status_code, reason_of(reply)) == (504, "DEADLINE_PASSED")
    assert tokens_used(google) == []
