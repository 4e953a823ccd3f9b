import json

import pytest

from ledger.accounts.tokens import revoke_token
from tests.gateway.harness import MODEL, OPERATOR, PROMPT, eventually, reason_of

URL = f"/v1beta/models/{MODEL}:generateContent"
FILE = "https://generativelanguage.googleapis.com/v1beta/files/abc"


def assert_refused(reply, status, reason):
    error = reply.json()["error"]
    assert (reply.status_code, error["code"], reason_of(reply)) == (status, status, reason)
    assert error["status"].isupper()
    assert [name for name in reply.headers if name.startswith("x-dharma-")] == []


def with_part(part):
    return json.dumps({"contents": [{"parts": [part]}]}).encode()


def test_the_key_is_taken_from_a_header_the_query_or_a_bearer_token(gateway, tenant):
    for options in (
        {"headers": {"X-Goog-Api-Key": tenant.key}},
        {"params": {"key": tenant.key}},
        {"headers": {"authorization": f"bearer {tenant.key}"}},
        # As gemini-cli sends it.
        {"headers": {"x-goog-api-key": "", "authorization": f"Bearer {tenant.key}"}},
    ):
        assert gateway.http.post(URL, json=PROMPT, **options).status_code == 200


def test_only_a_live_gateway_key_calls_models(gateway, tenant, google):
    assert_refused(gateway.http.post(URL, json=PROMPT), 401, "API_KEY_MISSING")
    altered = tenant.key[:-1] + ("1" if tenant.key[-1] == "0" else "0")
    for key in (altered, tenant.google_key, tenant.admin_token, gateway.first.operator_token):
        reply = tenant.call(headers={"x-goog-api-key": key})
        assert_refused(reply, 401, "API_KEY_INVALID")
        assert key not in reply.text
    assert google.calls() == []


def test_a_revocation_by_another_process_reaches_the_gateway_within_a_second(gateway, tenant):
    (key,) = tenant.api("GET", "/keys")["items"]
    assert tenant.call().status_code == 200
    gateway.transact(revoke_token, OPERATOR, tenant.id, key["id"])
    eventually(lambda: tenant.call().status_code == 401, seconds=1)


def test_a_suspended_organization_is_refused(tenant):
    tenant.api("PATCH", body={"suspended": True})
    assert_refused(tenant.call(), 403, "ORGANIZATION_SUSPENDED")


def test_a_body_that_is_not_a_json_object_is_refused_without_being_quoted(tenant, google):
    tenant.publish_skill("Be brief.")
    for data in (
        b"",
        b"[]",
        b'"private"',
        b'{"contents": private}',
        b'{"contents": [1,]}',
        b'{"contents": []} private',
        b'{"contents": "private\xff"}',
        b'{"contents": "private\n", "cachedContent": "a"}',
        '{"contents": "private"}'.encode("utf-16"),
        b'{"contents": %b}' % (b"[" * 300 + b"]" * 300),
        b"[" * 1_000_000,
    ):
        reply = tenant.call(body=data)
        assert_refused(reply, 400, "INVALID_JSON")
        assert "private" not in reply.text
    assert google.calls() == []


def test_a_body_saved_with_a_bom_and_crlf_is_served(tenant):
    text = json.dumps(PROMPT, indent=2).replace("\n", "\r\n") + "\r\n"
    assert tenant.call(body=text.encode("utf-8-sig")).status_code == 200


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("x-server-timeout", "soon"),
        ("x-server-timeout", "0"),
        ("x-dharma-session-id", "s" * 257),
        ("x-dharma-evidence-role", "other"),
        ("x-dharma-provider-key", "two words"),
        ("x-dharma-provider-key", "dharma_key_" + "0" * 48),
    ],
)
def test_a_bad_header_is_refused_by_name(tenant, name, value):
    reply = tenant.call(headers={name: value})
    assert_refused(reply, 400, "INVALID_HEADER")
    assert name in reply.text.lower()


def test_a_byok_endpoint_with_no_credential_never_falls_back_to_the_operators(gateway, google):
    tenant = gateway.new_tenant(None, funding="byok")
    assert_refused(tenant.call(), 400, "NO_CREDENTIAL")
    assert google.calls() == []


def test_a_key_for_one_call_is_used_for_that_call_alone(tenant, google):
    reply = tenant.call(headers={"x-dharma-provider-key": "my-own-google-key"})
    assert reply.headers["x-dharma-billing-status"] == "provider_billed"
    tenant.call()
    used = [call.headers["x-goog-api-key"] for call in google.calls()]
    assert used == ["my-own-google-key", tenant.google_key]


REFERRING_BODIES = [
    with_part({"fileData": {"fileUri": FILE}}),
    with_part({"file_data": {"file_uri": "files/abc"}}),
    with_part({"fileData": {"fileUri": "gs://bucket/a.pdf"}}),
    with_part({"fileData": {"fileUri": "https://storage.googleapis.com/bucket/a.pdf"}}),
    with_part({"functionResponse": {"name": "f", "parts": [{"fileData": {"fileUri": FILE}}]}}),
    b'{"contents": {"parts": {"fileData": {"file\\u0055ri": "files\\/abc"}}}}',
    b'{"contents": {"parts": {"fileData": {"fileUri": "files/abc", "fileUri": ""}}}}',
    b'{"contents": {"parts": {"fileData": {"fileUri": "files/abc"}}}, "contents": []}',
    b'{"cachedContent": "cachedContents/a"}',
    b'{"cached\\u005fcontent": "cachedContents/a"}',
    b'{"generateContentRequest": {"cachedContent": "cachedContents/a"}}',
    b'{"tools": {"file_search": {"file_search_store_names": "fileSearchStores/a"}}}',
]


def test_once_a_credential_is_shared_a_reference_in_any_spelling_is_refused(
    gateway, tenant, google
):
    assert tenant.call(body=REFERRING_BODIES[0]).status_code == 200
    gateway.new_tenant(sharing=tenant)
    for data in REFERRING_BODIES:
        for operation in ("generateContent", "countTokens", "embedContent"):
            assert_refused(tenant.call(operation, data), 404, "RESOURCE_NOT_OWNED")
    assert len(google.calls()) == 1


def test_one_key_in_two_pools_is_shared(gateway, tenant):
    gateway.new_tenant(None).add_credential(secret=tenant.google_key)
    assert_refused(tenant.call(body=REFERRING_BODIES[0]), 404, "RESOURCE_NOT_OWNED")


def test_a_shared_credential_serves_what_is_owned_or_public(gateway, tenant):
    def status(caller, uri, **options):
        body = with_part({"fileData": {"mimeType": "video/mp4", "fileUri": uri}})
        return caller.call(body=body, **options).status_code

    other = gateway.new_tenant(sharing=tenant)
    for name in (f"files/{tenant.pool}", f"gs://{tenant.pool}/ours/"):
        tenant.api("POST", "/resources", {"name": name})
    for uri in (FILE.replace("abc", tenant.pool), f"gs://{tenant.pool}/ours/a/b.mp4"):
        assert (status(tenant, uri), status(other, uri)) == (200, 404)
    assert status(tenant, f"gs://{tenant.pool}/ours/../theirs/b.mp4") == 404
    assert status(other, "https://www.youtube.com/watch?v=a") == 200
    assert status(other, FILE, headers={"x-dharma-provider-key": "my-own-google-key"}) == 200
    mention = with_part({"text": json.dumps({"fileUri": FILE})})
    assert other.call(body=mention).status_code == 200
