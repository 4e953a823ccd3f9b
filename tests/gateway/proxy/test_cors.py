import pytest

from tests.gateway.dialects import CHAT
from tests.gateway.harness import MODEL, reason_of
from tests.gateway.resource_calls import send

ALLOW = "access-control-allow-origin"


@pytest.fixture
def origin(tenant):
    """One that only this tenant's endpoint lists."""
    origin = f"https://{tenant.id}.example"
    tenant.api("PATCH", f"/endpoints/{tenant.endpoint_id}", {"allowedOrigins": [origin.upper()]})
    return origin


def preflight(gateway, origin, path=f"/v1beta/models/{MODEL}:generateContent"):
    asked = {"access-control-request-headers": "content-type,x-goog-api-key"}
    return gateway.http.options(path, headers={"origin": origin, **asked})


def test_by_default_no_page_may_read_a_reply(gateway, tenant):
    reply = tenant.call(headers={"origin": "https://unlisted.example"})
    assert (reply.status_code, ALLOW in reply.headers) == (200, False)
    refused = preflight(gateway, "https://unlisted.example")
    assert (reason_of(refused), ALLOW in refused.headers) == ("ORIGIN_NOT_ALLOWED", False)


def test_a_preflight_needs_no_key_and_goes_no_further(gateway, google, origin):
    for path in (CHAT.path, "/upload/v1beta/files"):
        reply = preflight(gateway, origin, path)
        assert (reply.status_code, reply.headers[ALLOW]) == (200, origin)
        assert reply.headers["access-control-allow-headers"] == "content-type,x-goog-api-key"
    assert not google.calls()
    assert ALLOW not in preflight(gateway, origin, "/api/v1/orgs").headers


def test_a_listed_page_reads_answers_streams_errors_and_our_headers(tenant, origin):
    page = {"origin": origin}
    upload = page | {"x-goog-upload-protocol": "resumable", "x-goog-upload-command": "start"}
    for reply in [
        tenant.call(headers=page),
        tenant.call("streamGenerateContent?alt=sse", headers=page),
        tenant.call(body=b"[", headers=page),
        tenant.call(headers=page | {"x-goog-api-key": "wrong"}),
        send(tenant, "POST", "/upload/v1beta/files", {}, **upload),
    ]:
        assert (reply.headers.get_list(ALLOW), reply.headers["vary"]) == ([origin], "origin")
        ours = {name for name in reply.headers if name.startswith(("x-dharma-", "x-goog-"))}
        assert ours <= set(reply.headers["access-control-expose-headers"].split(", "))


def test_one_endpoints_list_does_nothing_for_anothers_key(gateway, origin):
    assert ALLOW not in gateway.new_tenant().call(headers={"origin": origin}).headers


def test_a_repeat_gets_the_headers_of_its_own_origin(tenant, origin):
    tenant.call(headers={"origin": origin, "idempotency-key": "k"})
    assert ALLOW not in tenant.call(headers={"idempotency-key": "k"}).headers


def test_an_origin_that_is_taken_off_is_refused_at_once(gateway, tenant, origin):
    assert preflight(gateway, origin).is_success
    tenant.api("PATCH", f"/endpoints/{tenant.endpoint_id}", {"allowedOrigins": []})
    assert preflight(gateway, origin).status_code == 403
