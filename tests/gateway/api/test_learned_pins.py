"""Learned skills and canaries, for an application that calls Google itself."""

import base64
import json

import msgspec
import pytest

from learning.observer import Generation, Observer
from learning.observer.outbox import ITEM_SCHEMA
from learning.skills.canaries import promote_canary, start_canary
from ledger.clock import now_ms
from tests.gateway.api.customer import ANSWER, capture_of, packets_of
from tests.gateway.harness import MODEL, PROMPT
from tests.learning.archive import embedded
from wire.outcome import ProviderResult
from wire.scope import Scope
from wire.skill import hash_text

MANUAL, LEARNED = "Be kind.", "Be kind.\nCite the source."
SCOPE = Scope(request_shape="any", model=MODEL, image_mime_types=(), min_images=0, max_images=0)
BODY = json.dumps(PROMPT).encode()


@pytest.fixture
async def canary(studio, installation):
    place, signer = (studio.ids["orgId"], studio.ids["endpointId"]), installation.keyring.signer()
    write = installation.database.write
    return await write(start_canary, signer, *place, LEARNED, SCOPE, "", now_ms())


@pytest.fixture
def observer(api, studio, customer, installation, tmp_path):
    public_key = installation.keyring.signer().key.public_key()
    with Observer(
        base_url=str(api.http.base_url),
        organization_id=studio.ids["orgId"],
        policy_id=studio.id,
        endpoint_id=studio.ids["endpointId"],
        token=customer.client.token,
        trusted_keys=base64.b64encode(public_key.public_bytes_raw()).decode(),
        outbox=tmp_path / "outbox",
        timeout_seconds=20,
    ) as made:
        yield made


async def pinned_to(observer, *, canary):
    while (assignment := await observer.apin_skill()).pin.canary != canary:
        pass
    return assignment


def skill_in(generation):
    return json.loads(generation.body)["systemInstruction"]["parts"][0]["text"]


async def test_a_capture_counts_in_the_arm_that_it_proves(customer, observer, canary):
    async def captured(assignment, model=MODEL):
        capture = Generation(assignment, model, BODY).evidence(
            ProviderResult(http_status=200, body=ANSWER)
        )
        member = await customer.member(
            await customer.send(packets_of(msgspec.to_builtins(capture)))
        )
        return member.skill_hash, member.canary_revision

    on_trial, control = [
        await captured(await pinned_to(observer, canary=arm)) for arm in (True, False)
    ]
    assert on_trial == (hash_text(LEARNED), canary.revision)
    assert control == (hash_text(MANUAL), canary.revision)
    outside = await captured(await pinned_to(observer, canary=True), "gemini-2.5-flash")
    assert outside == (hash_text(MANUAL), None)


@embedded
async def test_a_client_that_knows_only_manual_skills_is_captured_and_in_no_arm(
    customer, observer, canary
):
    pin = msgspec.to_builtins((await pinned_to(observer, canary=True)).pin)
    member = await customer.member(await customer.send(packets_of(capture_of(pin))))
    assert (member.skill_hash, member.canary_revision) == (hash_text(MANUAL), None)


@embedded
async def test_a_released_skill_is_the_fallback_and_a_canary_never_is(
    studio, installation, observer, canary
):
    async def fallback():
        # The gateway refuses to pin an id that belongs to its own runs.
        unpinned = await observer.apin_skill("managed:1")
        assert unpinned.pin is None
        return skill_in(Generation(unpinned, MODEL, BODY))

    await pinned_to(observer, canary=False)
    await pinned_to(observer, canary=True)
    assert await fallback() == MANUAL
    place = studio.ids["orgId"], studio.ids["endpointId"]
    await installation.database.write(promote_canary, *place, canary.revision)
    await observer.apin_skill()
    assert await fallback() == LEARNED


@embedded
async def test_the_observer_keeps_a_reference_apart_and_keeps_its_receipt(
    studio,
    customer,
    observer,
    canary,
    tmp_path,
):
    def captured(assignment, body=BODY):
        return Generation(assignment, MODEL, body).evidence(ProviderResult(200, ANSWER))

    pins = [await observer.apin_skill(f"r-{n}", "chat", calibration=True) for n in range(2)]
    on_trial = await pinned_to(observer, canary=True)
    again = await observer.apin_skill(session_id=on_trial.request_id, calibration=True)
    assert [each.pin.canary for each in (*pins, again)] == [False] * 3

    unpinned = msgspec.structs.replace(pins[0], pin=None)
    assert not await observer.acapture_calibration_native(captured(unpinned))
    assert await observer.acapture_calibration_native(captured(on_trial))
    (waiting,) = tmp_path.glob("outbox/*/waiting/*")
    assert json.loads(waiting.read_bytes().splitlines()[0])["schema"] != ITEM_SCHEMA
    assert await observer.acapture_native(captured(pins[1], BODY.replace(b"Hello", b"Other")))

    # Without the scope, the reference waits and the rest goes.
    report = await observer.aflush()
    assert (report.delivered, report.waiting, observer.reference_receipts()) == (1, 1, [])
    assert "missing_scope" in report.error
    observer._gateway._token = (await studio.developer("learning:calibration-ingest")).token
    assert (await observer.aflush()).delivered == 1
    (receipt,) = observer.reference_receipts()
    member = await customer.member({"memberId": receipt.reference.trajectory_id})
    assert (member.logical_request_id, member.lane) == (on_trial.request_id, "calibration")
    assert (member.skill_hash, member.canary_revision) == (canary.hash, None)
