"""Reading a policy: progress, costs and blockers."""

import json

import pytest

from learning.evidence.exchange import Exchange
from learning.evidence.intake import Submission, admit_prepared, prepare_submission
from learning.evidence.keys import load_endpoint_keys
from learning.policies.access import open_policy
from ledger.clock import DAY_MS, now_ms
from ledger.errors import ConflictError
from tests.learning.archive import Archive, embedded
from tests.ledger.books import Books, answered, timed_out

STUDY = {"studyId": "pilot"}


@pytest.fixture
def send(studio, installation, operator):
    """Stores a request with each of these numbers, as a policy's evidence."""

    def admit(tx, numbers, policy_id):
        policy = open_policy(tx, operator, studio.ids["orgId"], policy_id, "learning:ingest")
        master_keys = installation.keyring.master_keys()
        keys = load_endpoint_keys(tx, master_keys, policy.organization_id, policy.endpoint_id)
        for number in numbers:
            request = json.dumps({"contents": [{"parts": [{"text": f"Ask {number}"}]}]}).encode()
            item = Submission(
                logical_id=f"request-{number}",
                source="observed",
                exchange=Exchange(request, None, None, 200, "unary", b"{}"),
                status="completed",
                model="gemini-3.8-flash",
                completed_at_ms=now_ms(),
            )
            admit_prepared(tx, policy, prepare_submission(keys, policy, item))

    return lambda numbers, to=studio.id: installation.database.write(admit, numbers, to)


async def read(studio, policy_id=None):
    return await studio.admin.ok("GET", f"/learning-policies/{policy_id or studio.id}")


async def blockers(studio, policy_id=None):
    return {each["code"]: each for each in (await read(studio, policy_id))["blockers"]}


async def test_a_pause_keeps_the_partial_batch_and_a_new_version_starts_another(studio, send):
    await send(range(20))
    waiting = (await read(studio))["progress"]["partialBatch"]
    assert 0 < waiting <= 20
    await studio.change(state="paused")
    with pytest.raises(ConflictError, match="paused"):
        await send([20])
    await studio.change(state="enabled", name="Renamed", dailyCapMicrousd=5)
    assert (await read(studio))["progress"]["partialBatch"] == waiting
    assert f"{waiting} of its 100" in (await blockers(studio))["awaiting_traffic"]["message"]

    await studio.change(generationBindingId=None)
    found = await read(studio)
    assert found["progress"]["partialBatch"] == 0
    assert [each["name"] for each in found["acceptance"] if each["complete"]] == ["enrolment"]


@embedded
async def test_a_frozen_window_is_said_to_be_unreviewed_and_outlasts_an_edit(studio, send):
    await send(range(180))
    await studio.change(generationBindingId=None)
    assert (await read(studio))["progress"]["windows"] == 1
    found = await blockers(studio)
    assert "windows_unreviewed" in found
    assert "awaiting_traffic" not in found


async def test_a_study_cannot_disturb_a_production_batch(studio, send):
    beside = (await studio.create(studyScope=STUDY))["policyId"]
    with pytest.raises(ConflictError, match="endpoint of its own"):
        await send([1], beside)
    assert "study_endpoint_enrolled" in await blockers(studio, beside)

    apart = await studio.create(studyScope=STUDY, endpointId=studio.ids["spareEndpointId"])
    await send([1], apart["policyId"])
    assert (await read(studio, apart["policyId"]))["progress"]["requests"] == 1
    assert (await read(studio))["progress"]["requests"] == 0


@embedded
async def test_a_request_that_went_straight_to_google_is_kept_and_not_billed(studio, send):
    before = await read(studio)
    await send(range(10))
    after = await read(studio)
    assert after["progress"]["keptRequests"] == before["progress"]["keptRequests"] + 10
    assert after["costs"] == before["costs"]


async def test_costs_come_by_category_and_only_learnings_own_use_up_its_caps(studio, database):
    study_id = (await studio.create(studyScope=STUDY))["policyId"]
    books, last_month = Books(database, studio.tenant, None), now_ms() - 32 * DAY_MS
    await books.store(
        answered(books.run(), 5_000_000),
        answered(books.run(category="evaluation", key_id=studio.id), 300),
        timed_out(books.run(200, category="validation_replay", key_id=studio.id)),
        answered(books.run(category="evaluation", key_id=study_id), 7),
        answered(books.run(category="evaluation", key_id=studio.id, at_ms=last_month), 11),
        answered(books.run(category="evaluation", key_id="a campaign"), 13),
    )
    await studio.change(dailyCapMicrousd=501)
    costs = (await read(studio))["costs"]
    assert [tuple(each.values()) for each in costs["daily"]["categories"]] == [
        ("generation", 5_000_000, 1800),
        ("evaluation", 300, 0),
        ("validation_replay", 0, 200),
        ("storage", 0, 0),
    ]
    assert [costs[period]["remainingMicrousd"] for period in costs] == [1, 9_999_500]
    assert (await read(studio, study_id))["costs"]["daily"]["remainingMicrousd"] == 999_993
    assert "daily_cap_reached" not in await blockers(studio)

    await studio.change(dailyCapMicrousd=500)
    assert "dailyCapMicrousd" in (await blockers(studio))["daily_cap_reached"]["nextStep"]
    assert (await read(studio))["config"]["state"] == "enabled"


async def test_each_missing_piece_is_a_blocker_in_the_order_of_the_stages(studio, root):
    assert list(await blockers(studio)) == ["awaiting_traffic", "evidence_contract_missing"]
    org = f"/orgs/{studio.ids['orgId']}"
    empty = await root.ok("POST", f"{org}/bindings", {"name": "empty"})
    await studio.change(generationBindingId=empty["id"])
    assert empty["id"] in (await blockers(studio))["generation_binding_empty"]["nextStep"]

    await studio.change(
        state="paused",
        generationBindingId=None,
        evaluationBindingId=empty["id"],
        dailyCapMicrousd=0,
        monthlyCapMicrousd=0,
        rubricLearning="calibrated_automatic",
    )
    await studio.withdraw_consent()
    await studio.retire_contract()
    await studio.revoke_grant()
    assert [(code, each["stage"]) for code, each in (await blockers(studio)).items()] == [
        ("entitlement_required", "intake"),
        ("consent_withdrawn", "intake"),
        ("policy_paused", "intake"),
        ("contract_inactive", "review"),
        ("evaluation_binding_empty", "review"),
        ("daily_cap_reached", "review"),
        ("monthly_cap_reached", "review"),
        ("awaiting_traffic", "review"),
        ("generation_binding_missing", "validation"),
        ("evidence_contract_missing", "validation"),
        ("calibration_set_missing", "calibration"),
    ]


async def test_studies_on_one_endpoint_each_keep_their_partial_batch(studio, send):
    spare = {"endpointId": studio.ids["spareEndpointId"], "studyScope": STUDY}
    ids = [(await studio.create(**spare))["policyId"] for _ in range(2)]
    for start in range(0, 80, 20):
        await send(range(start, start + 20), ids[start // 20 % 2])
    one, other = [(await read(studio, each))["progress"] for each in ids]
    assert min(one["partialBatch"], other["partialBatch"]) > 0
    assert one["partialBatch"] + other["partialBatch"] == one["lanes"]["learning"]


async def test_a_window_whose_content_is_gone_no_longer_waits_for_review(studio, installation):
    archive = await Archive.open(installation, studio.tenant)
    await archive.fill(200)
    await archive.withdraw(everything=True)
    progress = (await read(studio))["progress"]
    assert (progress["windows"], progress["expiredWindows"]) == (2, 2)
    assert "awaiting_traffic" in await blockers(studio)

    await archive.withdraw(run_id=(await archive.fill(100))[0])
    assert "windows: 1." in (await blockers(studio))["windows_unreviewed"]["message"]
