"""Uploaded images as evidence."""

import base64
import json
import os

import pytest
from sqlalchemy import select

from gateway.installation import open_installation
from gateway.keyring import Keyring
from learning.evidence.images import GRACE_MS
from learning.evidence.members import open_evidence, read_members
from learning.evidence.stores import read_store
from learning.evidence.tables import image_pieces
from learning.evidence.upkeep import erase_overdue
from learning.policies.consents import withdraw_consent
from learning.policies.tables import consents
from ledger.clock import now_ms
from tests.gateway.harness import OPERATOR, eventually
from tests.gateway.resource_calls import naming, send, upload

IMAGE = os.urandom(30_000)


def stored(tenant, reply):
    """Why the request cannot be replayed, and its parts."""
    run_id, keys = tenant.receipt(reply)["runId"], Keyring(tenant.gateway.settings).master_keys()

    def read(tx):
        store = read_store(tx, tenant.id, tenant.endpoint_id)
        (member,) = read_members(tx, store, [run_id], now_ms())
        exchange = open_evidence(tx, keys, tenant.id, tenant.endpoint_id, run_id, now_ms())
        return member.not_replayable, json.loads(exchange.request)["contents"][0]["parts"]

    return tenant.gateway.transact(read)


def kept_bytes(tenant):
    return tenant.gateway.transact(read_store, tenant.id, tenant.endpoint_id).kept_bytes


def test_a_call_that_names_a_kept_image_is_stored_with_the_image_in_it(tenant, google):
    tenant.enrol()
    file = upload(tenant, IMAGE, "image/png", cuts=(10_000, 20_001))
    reply = tenant.call(body=naming(file["uri"]))
    assert json.loads(google.calls()[-1].body) == naming(file["uri"])
    send(tenant, "DELETE", file["name"]).raise_for_status()
    inline = {"inlineData": {"mimeType": "image/png", "data": base64.b64encode(IMAGE).decode()}}
    assert stored(tenant, reply) == (None, [inline, {"text": "What is it?"}])

    upload(tenant, b"Not the image.", name=file["name"])
    assert stored(tenant, tenant.call(body=naming(file["uri"])))[0] == "file_data"


def test_nothing_is_kept_without_consent_or_of_what_is_no_image(gateway, tenant):
    early = upload(tenant, IMAGE, "image/png")
    tenant.enrol()
    upload(tenant, IMAGE, "application/pdf")
    upload(tenant, IMAGE, "image/png", x_dharma_evidence_role="synthetic")
    assert kept_bytes(tenant) == 0
    assert stored(tenant, tenant.call(body=naming(early["uri"])))[0] == "file_data"


@pytest.mark.parametrize("scope", ["runId", "sessionId", "everything", "consent"])
def test_a_withdrawal_erases_the_image(gateway, tenant, scope):
    tenant.enrol()
    file = upload(tenant, IMAGE, "image/png", x_dharma_session_id="chat-1")
    assert kept_bytes(tenant) > len(IMAGE)
    if scope == "consent":
        query = select(consents.c.id).filter_by(organization_id=tenant.id)
        consent_id = gateway.transact(lambda tx: tx.scalar(query))
        gateway.transact(withdraw_consent, OPERATOR, tenant.id, consent_id)
    else:
        subject = {"sessionId": "chat-1", "everything": True}.get(scope)
        subject = subject or tenant.receipt(tenant.call(body=naming(file["uri"])))["runId"]
        tenant.api(
            "POST", f"/agent-fabric/endpoints/{tenant.endpoint_id}/withdrawals", {scope: subject}
        )
    eventually(lambda: kept_bytes(tenant) == 0)


async def test_an_image_expires_soon_after_its_file_is_deleted(gateway, tenant):
    tenant.enrol()
    lasting, deleted = (upload(tenant, IMAGE, "image/png")["name"] for _ in range(2))
    send(tenant, "DELETE", deleted).raise_for_status()
    async with open_installation(gateway.settings) as installation:
        while await erase_overdue(installation.database, now_ms() + GRACE_MS):
            pass
    names = gateway.transact(lambda tx: tx.scalars(select(image_pieces.c.name)).all())
    assert (lasting in names, deleted in names) == (True, False)
    assert len(IMAGE) < kept_bytes(tenant) < 2 * len(IMAGE)
