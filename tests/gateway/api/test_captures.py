import asyncio
import base64
import json

import pytest
from sqlalchemy import select

from learning.evidence import captures, chunks
from learning.evidence.members import MissingEvidenceError
from learning.evidence.tables import sheets, uploads
from learning.evidence.upkeep import erase_overdue, erase_withdrawn
from learning.evidence.withdrawals import Target, withdraw
from ledger.clock import DAY_MS, now_ms
from tests.gateway.api.customer import ANSWER, capture_of, packets_of
from tests.learning.archive import embedded
from wire.request import read_body
from wire.skill import hash_text
from wire.span import compose

MIB = 1024 * 1024


async def test_chunks_in_any_order_become_evidence_only_with_the_seal(root, studio, customer):
    capture = capture_of(await customer.pin())
    first, *rest, seal = packets_of(capture, chunk_bytes=200)
    partial = await customer.send(reversed(rest))
    assert (partial["sealed"], partial["memberId"]) == (False, None)
    assert await customer.refused(409, seal) == "capture_incomplete"
    assert (await customer.store()).members == 0

    receipt = await customer.send([first, seal])

    assert receipt == {
        "logicalRequestId": "r-1",
        "sealed": True,
        "memberId": (await customer.member(receipt)).id,
        "captureHash": seal["captureHash"],
        "verifiedSkillHash": hash_text("Be kind."),
        "provenance": "customer_attested",
        "providerExecutionVerified": False,
    }
    exchange = await customer.exchange(receipt)
    assert b"Be kind." not in exchange.request
    replayed = compose(read_body(exchange.request), "Be kind.")
    assert json.loads(replayed.data) == json.loads(capture["nativeRequest"])
    assert (replayed.span, exchange.reply) == (exchange.span, ANSWER.encode())
    assert await customer.rows(uploads) == 0
    (skill,) = await root.items("/orgs/{orgId}/endpoints/{endpointId}/skills".format(**studio.ids))
    assert (skill["state"], skill["firstRunId"]) == ("active", receipt["memberId"])


async def test_sending_it_all_again_changes_nothing_even_when_paused(studio, customer):
    pin = await customer.pin()
    packets = packets_of(capture_of(pin), chunk_bytes=300)
    await customer.send(packets[:-1])
    seals = [customer.client.ok("POST", customer.native, packets[-1]) for _ in range(3)]
    first, *twins = await asyncio.gather(*seals)
    await studio.change(state="paused")
    assert [*twins, await customer.send(packets)] == [first] * 3
    assert ((await customer.store()).members, await customer.rows(uploads)) == (1, 0)
    for other in packets_of(capture_of(pin, "Other")):
        assert await customer.refused(409, other) == "capture_conflict"


async def test_a_capture_of_eight_mebibytes_is_kept_exact_and_a_byte_more_is_refused(customer):
    pin = await customer.pin()

    def with_image(size):
        capture = capture_of(pin)
        request = json.loads(capture["nativeRequest"])
        image = {"mimeType": "image/png", "data": "A" * size}
        request["contents"][0]["parts"].append({"inlineData": image})
        return capture | {"nativeRequest": json.dumps(request)}

    room = 8 * MIB - len(json.dumps(with_image(0)))
    await customer.refused(413, packets_of(with_image(room + 1))[0])
    packets = packets_of(with_image(room))
    assert (len(packets), packets[0]["captureBytes"]) == (33, 8 * MIB)
    exchange = await customer.exchange(await customer.send(packets))
    assert b'"data": "%b"' % (b"A" * room) in exchange.request


@embedded
async def test_packets_are_bounded_and_well_formed(customer):
    capture = capture_of(await customer.pin(), "x" * 300_000)
    chunk, _, seal = packets_of(capture)
    await customer.refused(413, packets_of(capture, chunk_bytes=256 * 1024 + 1)[0])
    await customer.refused(413, chunk | {"chunkCount": 33})
    await customer.refused(413, chunk | {"captureBytes": 8 * MIB + 1})
    for bad in (
        chunk | {"index": 2},
        chunk | {"captureBytes": 5},
        chunk | {"dataBase64": "not base64"},
        chunk | {"kind": "other"},
        seal | {"dataBase64": "e30="},
    ):
        await customer.refused(400, bad)
    await customer.refused(400, chunk, key=None)
    data = json.dumps(chunk).encode().ljust(400_000)
    await customer.client.refused(413, "POST", customer.native, content=data + b" ")
    await customer.client.ok("POST", customer.native, content=data)
    for other in (chunk | {"dataBase64": "e30="}, seal | {"captureBytes": 5}):
        assert await customer.refused(409, other) == "capture_conflict"


@embedded
async def test_a_cookie_cannot_upload(api, customer):
    chunk, _ = packets_of(capture_of(await customer.pin()))
    headers = {"cookie": f"__session={customer.client.token}", "idempotency-key": "k" * 16}
    path = customer.client.prefix + customer.native
    assert (await api.http.post(path, json=chunk, headers=headers)).status_code == 401


@embedded
async def test_the_seal_checks_hash_pin_times_and_composition_and_keeps_nothing_refused(customer):
    pin = await customer.pin()
    at_ms, sent = pin["assignedAtMs"], capture_of(pin)["nativeRequest"]
    in_characters = {"partIndex": 0, "startByte": 3, "endByte": 11}
    for status, code, change in [
        (409, "composition_mismatch", {"nativeRequest": sent.replace("kind", "rude")}),
        (409, "composition_mismatch", {"instructionSpan": in_characters}),
        (409, "composition_mismatch", {"instructionSpan": None}),
        (409, "composition_mismatch", {"originalInstructions": None}),
        (409, "pin_too_late", {"startedAtMs": at_ms - 60_001}),
        (409, "pin_mismatch", {"sessionId": "another"}),
        (400, "invalid_request", {"completedAtMs": at_ms - 1}),
        (400, "invalid_request", {"skillAdopted": True}),
        (400, "invalid_request", {"schema": "other"}),
        (400, "invalid_request", {"nativeRequest": "[]"}),
        (400, "status_contradicted", {"status": "failed"}),
        (400, "credential_in_evidence", {"nativeRequest": '{"apiKey": "k", ' + sent[1:]}),
    ]:
        assert await customer.refused_seal(status, capture_of(pin, **change)) == code
    wrong = {"captureHash": hash_text("other")}
    assert await customer.refused_seal(409, capture_of(pin), **wrong) == "hash_mismatch"
    inner = capture_of(pin, policyRevision=2)
    assert await customer.refused_seal(409, inner, policyRevision=1) == "pin_mismatch"
    for change in ({"logicalRequestId": "other"}, {"policyRevision": 2}):
        assert (
            await customer.refused(409, packets_of(capture_of(pin), **change)[0]) == "pin_mismatch"
        )
    assert (await customer.store()).kept_bytes == 0
    assert (await customer.send(packets_of(capture_of(pin, startedAtMs=at_ms - 60_000))))["sealed"]


@embedded
async def test_a_failure_without_the_skill_is_kept_as_it_was(customer):
    capture = capture_of(
        await customer.pin(),
        status="failed",
        nativeRequest='{"contents": [{"parts": [{"text": "Hi"}]}]}',
        originalInstructions=None,
        instructionSpan=None,
        providerResult={"httpStatus": 502, "body": "<html>"},
    )
    receipt = await customer.send(packets_of(capture))
    member, exchange = await customer.member(receipt), await customer.exchange(receipt)
    assert (member.status, member.skill_hash, receipt["verifiedSkillHash"]) == (
        "failed",
        None,
        None,
    )
    assert (exchange.http_status, exchange.reply) == (502, b"<html>")
    assert member.completed_at_ms == capture["completedAtMs"]
    assert json.loads(exchange.details)["startedAtMs"] == capture["startedAtMs"]


@embedded
async def test_a_capture_can_hold_a_nul_and_an_integer_of_any_length(customer):
    capture = capture_of(await customer.pin(), "a\0b")
    sent = '{"labels": ' + "1" * 5_000 + ", " + capture["nativeRequest"][1:]
    receipt = await customer.send(packets_of(capture | {"nativeRequest": sent}))
    assert (await customer.exchange(receipt)).request[:5_050] == sent.encode()[:5_050]


@embedded
async def test_a_request_that_was_observed_cannot_be_captured_too(customer):
    pin = await customer.pin()
    await customer.observe(logicalRequestId="r-1")
    assert await customer.refused_seal(409, capture_of(pin)) == "logical_request_conflict"


@embedded
async def test_a_capture_arrives_within_seven_days_of_its_pin(customer, monkeypatch):
    pin = await customer.pin()
    chunk, seal = packets_of(capture_of(pin))
    monkeypatch.setattr(captures, "now_ms", lambda: pin["assignedAtMs"] + 7 * DAY_MS)
    await customer.send([chunk])
    monkeypatch.setattr(captures, "now_ms", lambda: pin["assignedAtMs"] + 7 * DAY_MS + 1)
    assert await customer.refused(409, seal) == "pin_expired"


async def test_chunks_are_encrypted_expire_after_a_day_and_can_be_sent_again(customer, database):
    before_ms = now_ms()
    chunk, seal = packets_of(capture_of(await customer.pin(), "private words"))
    await customer.send([chunk])
    (sheet,) = await database.read(lambda tx: tx.scalars(select(sheets.c.data)).all())
    assert b"private words" in base64.b64decode(chunk["dataBase64"])
    assert b"private words" not in sheet

    await erase_overdue(database, before_ms + DAY_MS - 1)
    assert await customer.rows(sheets) == 1
    await erase_overdue(database, now_ms() + DAY_MS)
    assert await customer.rows(sheets) == 0
    assert await customer.refused(409, seal) == "capture_incomplete"
    assert (await customer.send([chunk, seal]))["sealed"]


async def test_a_policy_has_an_allowance_of_unsealed_bytes_however_many_race(customer):
    pins = [await customer.pin(f"r-{number}") for number in range(33)]
    firsts = [packets_of(capture_of(pin), captureBytes=8 * MIB)[0] for pin in pins]
    replies = await asyncio.gather(
        *(customer.client.send("POST", customer.native, each) for each in firsts)
    )
    (refused,) = [reply for reply in replies if reply.status_code != 202]
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "5")


@embedded
async def test_a_seal_frees_its_place_among_the_unsealed_uploads(customer, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_OPEN_UPLOADS", 1)
    one, other = [packets_of(capture_of(await customer.pin(name))) for name in "ab"]
    await customer.send(one[:1])
    assert await customer.refused(429, other[0]) == "allowance_exceeded"
    assert (await customer.send([one[1], *other]))["sealed"]


@pytest.mark.parametrize(
    ("target", "left"),
    [
        (Target(logical_request_id="r-1"), 1),
        (Target(session_id="chat"), 1),
        (Target(everything=True), 0),
        (None, 0),
    ],
)
async def test_a_withdrawal_erases_unsealed_chunks_for_good(
    studio, customer, installation, operator, target, left
):
    pin = await customer.pin(sessionId="chat")
    chunk, seal = packets_of(capture_of(pin, sessionId="chat"))
    await customer.send([chunk, packets_of(capture_of(await customer.pin("bystander")))[0]])
    if target is None:
        await studio.withdraw_consent()
    else:
        keys, place = installation.keyring.master_keys(), (pin["organizationId"], pin["endpointId"])
        await installation.database.write(withdraw, operator, keys, *place, target)
    while await erase_withdrawn(installation.database):
        pass

    assert [await customer.rows(table) for table in (uploads, sheets)] == [left, left]
    for packet in (chunk, seal):
        assert (await customer.refused(409, packet)).endswith("_withdrawn")


@embedded
async def test_consent_is_checked_again_when_a_capture_is_used(studio, customer):
    receipt = await customer.send(packets_of(capture_of(await customer.pin())))
    await studio.withdraw_consent()
    with pytest.raises(MissingEvidenceError, match="withdrawn"):
        await customer.exchange(receipt)


@embedded
async def test_the_openapi_document_defines_the_capture_and_its_packets(api):
    schemas = (await api.http.get("/openapi.json")).json()["components"]["schemas"]
    assert "nativeRequest" in schemas["NativeCapture"]["required"]
    assert schemas["ChunkPacket"]["properties"].keys() - schemas["SealPacket"][
        "properties"
    ].keys() == {"index", "dataBase64"}
