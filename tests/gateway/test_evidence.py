"""Evidence from a real gateway's own traffic, through its journal and background process."""

from sqlalchemy import select

from learning.evidence.tables import sheets
from tests.gateway.harness import eventually, reason_of


def test_a_withdrawn_session_leaves_the_data_folder_and_its_reply_is_not_replayed(start_gateway):
    gateway = start_gateway()
    tenant = gateway.new_tenant()
    tenant.enrol()
    endpoint = f"/agent-fabric/endpoints/{tenant.endpoint_id}"
    headers = {"x-dharma-session-id": "customer-7", "idempotency-key": "once"}
    run_id = tenant.call(headers=headers).headers["x-dharma-run-id"]
    url = f"/api/v1/orgs/{tenant.id}{endpoint}/runs/{run_id}/feedback"
    as_application = {"authorization": f"Bearer {tenant.key}"}
    assert gateway.http.put(url, json={"comment": "Wrong."}, headers=as_application).is_success
    tenant.receipt(tenant.call(headers={"x-dharma-evidence-role": "synthetic"}))
    assert gateway.status()["evidence"] == 1
    strip = gateway.transact(lambda tx: tx.scalar(select(sheets.c.data))).rstrip(b"\0")
    # The last 16 bytes are a tag, which stays as the hash.
    pieces = [strip[100:116], strip[-32:-16], b"customer-7"]

    begun = tenant.api("POST", f"{endpoint}/withdrawals", {"sessionId": "customer-7"})
    path = f"{endpoint}/withdrawals/{begun['withdrawalId']}"
    eventually(lambda: tenant.api("GET", path)["status"] == "erased")
    gateway.wait_until_drained()
    written = b"".join(each.read_bytes() for each in gateway.folder.rglob("*") if each.is_file())
    assert [piece for piece in pieces if piece in written] == []
    assert "REPLY_NOT_KEPT" in tenant.call(headers=headers).text


def test_a_reply_is_withdrawn_with_its_session_on_an_endpoint_that_is_not_enrolled(start_gateway):
    tenant = start_gateway().new_tenant()
    calls = [{"x-dharma-session-id": name, "idempotency-key": name} for name in ("gone", "stays")]
    for headers in calls:
        tenant.receipt(tenant.call(headers=headers))
    path = f"/agent-fabric/endpoints/{tenant.endpoint_id}/withdrawals"
    tenant.api("POST", path, {"sessionId": "gone"})
    gone, stays = (tenant.call(headers=headers) for headers in calls)
    assert reason_of(gone) == "REPLY_NOT_KEPT"
    assert (stays.status_code, stays.headers["x-dharma-replayed"]) == (200, "true")
