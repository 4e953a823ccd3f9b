import asyncio
import json
import logging

import msgspec
import pytest

from gateway.api.call import MAX_BODY_BYTES
from gateway.api.decoding import MAX_DEPTH, MAX_VALUES, decode_body
from ledger.accounts import endpoints
from ledger.errors import TooLargeError, UnavailableError

SECRET = "AIzaSyTest0123456789abcdefghijklmnopqrs"


@pytest.fixture
def settings(settings):
    return msgspec.structs.replace(settings, stall_seconds=1)


async def start_upload(api, client, length, sent=b""):
    """Sends the head of a request and no more than `sent` of its body, and reads the reply."""
    reader, writer = await asyncio.open_connection(*api.address)
    writer.write(
        f"POST {client.prefix}/bindings HTTP/1.1\r\nhost: test\r\ncontent-length: {length}\r\n"
        f"authorization: Bearer {client.token}\r\n\r\n".encode()
        + sent
    )
    reply = await asyncio.wait_for(reader.readuntil(b"}}"), 20)
    writer.close()
    await writer.wait_closed()
    head, body = reply.split(b"\r\n\r\n")
    return int(head.split()[1]), json.loads(body)["error"]


async def test_unknown_routes_and_methods_get_the_error_shape(api, root):
    assert (await root.refused(404, "GET", "/nothing"))["code"] == "not_found"
    assert (await root.refused(405, "PUT", "/orgs"))["code"] == "method_not_allowed"
    allowed = (await root.send("PUT", "/orgs")).headers["allow"]
    assert set(allowed.split(", ")) == {"GET", "OPTIONS", "POST"}
    assert (await api.http.get("/schema")).status_code == 404


async def test_only_a_bearer_header_authenticates(api, first):
    token = first.operator_token
    for value in ("Bearer", token, f"Basic {token}", f"Bearer {token}x", b"Bearer \xff\xfe"):
        reply = await api.http.get("/api/v1/orgs", headers={"authorization": value})
        assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")
        assert token not in reply.text
    reply = await api.http.get("/api/v1/orgs", headers={"authorization": f"bearer  {token}"})
    assert (reply.status_code, reply.headers["cache-control"]) == (200, "no-store")


async def test_a_bad_body_gets_an_error_that_names_the_cause(admin):
    for body, cause in [
        (b"", "`name`"),
        (b'{"name": ', "not valid JSON"),
        (b'{"name": "\xff"}', "UTF-8"),
        ('{"name": "a"}'.encode("utf-16"), "UTF-8"),
        (b"null", "`object`"),
        (b'{"name": 5}', "`$.name`"),
        (b'{"name": "a", "fundnig": "byok"}', "`fundnig`"),
        (b'{"name": "a", "funding": "free"}', "`$.funding`"),
        (b'{"name": "a", "pool": ["\\u0000"]}', "NUL character at `$.pool[0]`"),
        (b'{"\\u0000": 1}', "NUL"),
        (b'{"name": "\\ud800"}', "not valid JSON"),
        (b'{"name": "\\udc00 "}', "not valid JSON"),
        (b'{"name": 1e999}', "not valid JSON"),
        (b'{"name": ' + b"9" * 5000 + b"}", "not valid JSON"),
        (b"[" * MAX_DEPTH + b"0" + b"]" * MAX_DEPTH, "`object`"),
        (b"[" * (MAX_DEPTH + 1) + b"0" + b"]" * (MAX_DEPTH + 1), "nested"),
        (b"[" * 200_000, "nested"),
    ]:
        error = await admin.refused(400, "POST", "/bindings", content=body)
        assert cause in error["message"], body[:80]


async def test_a_number_in_a_string_is_not_taken_for_a_number(admin):
    error = await admin.refused(400, "PATCH", "/budget", {"dailyMicrousd": "5"})
    assert "`$.dailyMicrousd`" in error["message"]


async def test_a_body_saved_with_a_byte_order_mark_is_read(admin):
    saved = '{\r\n"name": "é"\r\n}\r\n'.encode("utf-8-sig")
    assert (await admin.ok("POST", "/bindings", content=saved))["name"] == "é"


async def test_a_bad_query_gets_an_error_that_names_the_parameter(admin):
    for query, cause in [
        ("limit=0", "`$.limit`"),
        ("limit=many", "`$.limit`"),
        ("limit=1&limit=2", "`limit` more than once"),
        ("limt=1", "`limt`"),
        ("olderThanHours=null", "`olderThanHours`"),
        ("cursor=%00", "NUL character at `$.cursor`"),
    ]:
        assert cause in (await admin.refused(400, "GET", f"/uncertain-runs?{query}"))["message"]


async def test_an_id_that_no_database_could_store_is_not_found(root, admin):
    for odd in ("%00", "a%00b", "%2500", "%ED%A0%80", "%FF"):
        await root.refused(404, "GET", f"/orgs/{odd}")
        await admin.refused(404, "GET", f"/endpoints/{odd}")
        await admin.refused(404, "GET", f"/runs/{odd}")


async def test_no_error_repeats_a_misplaced_credential(root):
    path = "/pools/default/credentials"
    for body in (
        SECRET,
        {SECRET: "x"},
        {"secret": [SECRET]},
        {"secret": "valid-key", "kind": SECRET},
        {"secret": {SECRET: "\0"}},
        {"secret": f"GEMINI_API_KEY={SECRET}"},
        {"secret": '{"private_key": ' + SECRET},
    ):
        assert SECRET not in (await root.refused(400, "POST", path, body))["message"]
    assert SECRET not in (await root.refused(404, "GET", f"/{SECRET}?key={SECRET}"))["message"]


async def test_no_error_repeats_a_credential_given_as_an_id(root):
    for secret in (SECRET, root.token):
        body = {"subjectIds": [secret], "resolution": "release", "reason": "A slip."}
        error = await root.refused(404, "POST", "/reconciliations", body)
        assert secret.lower() not in error["message"].lower()


async def test_the_body_limit_holds_to_the_byte_with_or_without_a_length(api, admin):
    async def in_chunks(body):
        yield body[:1000]
        yield body[1000:]

    for name, send in (("whole", bytes), ("chunked", in_chunks)):
        body = json.dumps({"name": name}).encode().ljust(MAX_BODY_BYTES)
        error = await admin.refused(413, "POST", "/bindings", content=send(body + b" "))
        assert str(MAX_BODY_BYTES) in error["message"]
        await admin.ok("POST", "/bindings", content=send(body))
    assert (await start_upload(api, admin, 10**12))[0] == 413


async def test_a_stalled_upload_times_out(api, admin):
    status, error = await start_upload(api, admin, 100, b'{"name"')
    assert (status, error["code"]) == (408, "request_timeout")


async def test_a_wrong_token_is_refused_before_the_body_is_read(api, admin):
    admin.token = "dharma_org_wrong"
    assert (await start_upload(api, admin, 100))[0] == 401
    assert (await start_upload(api, admin, 10**12))[0] == 401


async def test_a_change_is_announced_after_its_commit_and_before_its_reply(api, admin):
    seen = []

    async def look():
        seen.extend(each["name"] for each in await admin.items("/bindings"))

    api.on_change = look
    await admin.ok("POST", "/bindings", {"name": "own"})
    assert seen == ["default", "own"]
    await admin.refused(409, "POST", "/bindings", {"name": "own"})
    assert api.changes == 1


async def test_a_new_token_is_not_lost_when_the_announcement_fails(api, admin, caplog):
    async def fail():
        raise UnavailableError("The database is unavailable.")

    api.on_change = fail
    issued = await admin.ok("POST", "/tokens", {"name": "second", "role": "admin"})
    assert issued["secret"].startswith("dharma_org_")
    assert "not served yet" in caplog.text


async def test_a_fault_is_logged_under_its_correlation_id_without_the_body(
    admin, caplog, monkeypatch
):
    def fail(tx, actor, organization_id, name, binding_id):
        raise KeyError(name)

    monkeypatch.setattr(endpoints, "create_endpoint", fail)
    error = await admin.refused(500, "POST", "/endpoints", {"name": SECRET, "bindingId": "b"})
    (record,) = [each for each in caplog.records if each.levelno >= logging.ERROR]
    assert (record.correlation_id, record.error) == (error["correlationId"], "KeyError")
    assert "in fail" in record.stack
    for secret in (SECRET, admin.token):
        assert secret not in f"{vars(record)} {error}"


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_database_outage_says_when_to_retry_and_then_passes(api, root, postgres):
    postgres.stop()
    try:
        error = await root.refused(503, "GET", "/orgs")
        assert int((await root.send("GET", "/orgs")).headers["retry-after"]) > 0
    finally:
        postgres.start()
    assert str(postgres.port) not in error["message"]
    assert len(await root.items("/orgs")) == 1


def test_a_body_with_too_many_values_is_refused_but_commas_in_its_text_do_not_count():
    values = b"0," * MAX_VALUES + b"0"
    assert decode_body(b'["%b"]' % values, list) == [values.decode()]
    with pytest.raises(TooLargeError, match="JSON values"):
        decode_body(b"[%b]" % values, list)
