"""Configuring policies, and what they refer to."""

import msgspec
from sqlalchemy import func, select

from learning.policies.mutations import apply_once, mutation_of
from learning.policies.tables import agents, consents, contracts, policies
from tests.learning.archive import embedded

EVIDENCE_CONTRACT = {
    "version": 1,
    "requestShape": "single_turn",
    "model": "gemini-3.8-flash",
    "imageMimeTypes": ["image/png"],
    "minImages": 0,
    "maxImages": 2,
}
STUDY = {"studyId": "pilot", "purpose": ""}


@embedded
async def test_a_token_sets_up_nothing_for_learning(admin, database):
    await admin.ok("POST", "/tokens", {"name": "ci", "role": "developer", "scopes": ["evals:run"]})
    for table in (agents, consents, contracts, policies):
        count = select(func.count()).select_from(table)
        assert await database.read(lambda tx, count=count: tx.scalar(count)) == 0


@embedded
async def test_creating_a_policy_gives_a_receipt_with_its_whole_configuration(studio):
    config = studio.config(endpointId=studio.ids["spareEndpointId"])
    reply = await studio.admin.send("POST", "/learning-policies", {"config": config})
    receipt = reply.json()
    assert (reply.status_code, receipt["revision"], receipt["version"]) == (201, 1, 1)
    assert receipt["enrolledEndpointId"] == studio.ids["spareEndpointId"]
    assert receipt["config"] == config | {
        "rubricLearning": "off",
        "calibrationSetId": None,
        "validationEvidenceContract": None,
        "studyScope": None,
        "graderModel": "gemini-3.8-flash",
        "canaryHours": 24,
        "maxSkillBytes": 2048,
    }


@embedded
async def test_a_configuration_that_breaks_a_rule_is_refused_with_its_cause(studio):
    faults = [
        ({"schema": "dharma.learning-policy/v2"}, "schema"),
        ({"name": ""}, "name"),
        ({"name": " "}, "name"),
        ({"name": "n" * 101}, "name"),
        ({"endpointId": None}, "exactly one"),
        ({"managedAgentId": studio.ids["agentId"]}, "exactly one"),
        ({"batchSize": 99}, "batchSize"),
        ({"batchSize": 101}, "batchSize"),
        ({"promotionMode": "manual"}, "promotionMode"),
        ({"dailyCapMicrousd": None}, "dailyCapMicrousd"),
        ({"dailyCapMicrousd": -1}, "dailyCapMicrousd"),
        ({"dailyCapMicrousd": 1.5}, "dailyCapMicrousd"),
        ({"dailyCapMicrousd": 8, "monthlyCapMicrousd": 7}, "daily cap"),
        ({"state": "active"}, "state"),
        ({"rubricLearning": "automatic"}, "rubricLearning"),
        ({"calibrationSetId": "set"}, "rubricLearning"),
        ({"evaluationBindingId": None}, "evaluationBindingId"),
        ({"validationEvidenceContract": {"version": 1}}, "requestShape"),
        ({"validationEvidenceContract": EVIDENCE_CONTRACT | {"minImages": 3}}, "minImages"),
        ({"validationEvidenceContract": EVIDENCE_CONTRACT | {"imageMimeTypes": []}}, "imageMime"),
        ({"validationEvidenceContract": EVIDENCE_CONTRACT | {"imageMimeTypes": ["a/b"]}}, "Mime"),
        ({"budget": 1}, "budget"),
    ]
    for fault, cause in faults:
        assert cause in (await studio.refused_change(400, **fault))["message"], fault
    assert (await studio.change(dailyCapMicrousd=7, monthlyCapMicrousd=7))["revision"] == 2


@embedded
async def test_a_key_that_the_first_release_stored_still_matches_its_retry(studio, database):
    first = await studio.admin.ok("GET", studio.path)
    later = ("graderModel", "canaryHours", "maxSkillBytes")
    config = {name: value for name, value in first["config"].items() if name not in later}
    body, key = {"expectedRevision": 1, "config": config}, "sent-before-the-upgrade"
    # That release hashed the whole of its own configuration, in the order of the fields.
    said = "PATCH", studio.admin.prefix + studio.path, msgspec.Raw(msgspec.json.encode(body))
    owner, receipt = studio.tenant.organization_id, first | {"config": config, "revision": 77}
    await database.write(apply_once, owner, mutation_of(key, *said), dict, lambda: receipt)

    assert (await studio.admin.ok("PATCH", studio.path, body, key=key))["revision"] == 77
    body["config"] |= {"canaryHours": 48}
    refusal = await studio.admin.refused(409, "PATCH", studio.path, body, key=key)
    assert refusal["code"] == "idempotency_conflict"


@embedded
async def test_a_change_must_carry_the_whole_configuration(studio):
    whole = studio.config()
    for name in whole.keys() - {"managedAgentId"}:
        partial = {field: value for field, value in whole.items() if field != name}
        body = {"expectedRevision": 1, "config": partial}
        assert name in (await studio.admin.refused(400, "PATCH", studio.path, body))["message"]
    await studio.admin.refused(400, "PATCH", studio.path, {"config": whole})

    await studio.change(validationEvidenceContract=EVIDENCE_CONTRACT)
    assert (await studio.change())["config"]["validationEvidenceContract"] is None


async def test_every_id_in_a_configuration_must_be_the_organizations(studio, furnish):
    _, theirs = await furnish("theirs")
    for foreign in (
        {"endpointId": theirs["endpointId"]},
        {"endpointId": None, "managedAgentId": theirs["agentId"]},
        {"evaluationContractId": theirs["contractId"]},
        {"evidencePolicyId": theirs["evidencePolicyId"]},
        {"generationBindingId": theirs["bindingId"]},
        {"evaluationBindingId": theirs["bindingId"]},
        {"rubricLearning": "calibrated_automatic", "calibrationSetId": "unknown"},
    ):
        await studio.refused_change(404, **foreign)
        config = studio.config(studyScope=STUDY, **foreign)
        await studio.admin.refused(404, "POST", "/learning-policies", {"config": config})


@embedded
async def test_a_stale_revision_is_a_conflict_that_names_the_current_one(studio):
    await studio.change(name="Second")
    for stale in (1, 3):
        body = {"expectedRevision": stale, "config": studio.config()}
        error = await studio.admin.refused(409, "PATCH", studio.path, body)
        assert error["code"] == "revision_conflict"
        assert "revision 2" in error["message"]
        assert error["correlationId"]


async def test_only_a_substantive_edit_makes_a_version_and_old_ones_stay(studio):
    steps = [
        await studio.change(),
        await studio.change(state="paused", name="New", dailyCapMicrousd=0),
        await studio.change(generationBindingId=None),
        await studio.change(generationBindingId=None, rubricLearning="calibrated_automatic"),
    ]
    assert [(s["revision"], s["version"]) for s in steps] == [(2, 1), (3, 1), (4, 2), (5, 3)]

    history = await studio.pages(f"{studio.path}/revisions", limit=2)
    assert [[each["revision"] for each in page] for page in history] == [[5, 4], [3, 2], [1]]
    assert history[1][0]["config"] == steps[1]["config"]
    assert history[2][0]["config"]["name"] == "Support"


async def test_a_version_of_the_evidence_contract_never_changes_its_meaning(studio):
    await studio.change(validationEvidenceContract=EVIDENCE_CONTRACT)
    await studio.change(validationEvidenceContract=None)
    other = EVIDENCE_CONTRACT | {"maxImages": 3}
    error = await studio.refused_change(409, validationEvidenceContract=other)
    assert error["code"] == "evidence_contract_version_used"
    await studio.change(validationEvidenceContract=other | {"version": 2})
    await studio.change(validationEvidenceContract=EVIDENCE_CONTRACT)


@embedded
async def test_a_study_enrols_nothing_and_stays_a_study(studio):
    study = await studio.create(studyScope=STUDY)
    assert (study["endpointId"], study["enrolledEndpointId"]) == (studio.ids["endpointId"], None)
    path = f"/learning-policies/{study['policyId']}"
    for scope in (None, STUDY | {"studyId": "other"}):
        body = {"expectedRevision": 1, "config": studio.config(studyScope=scope)}
        error = await studio.admin.refused(409, "PATCH", path, body)
        assert error["code"] == "study_scope_immutable"
    assert (await studio.refused_change(409, studyScope=STUDY))["code"] == "study_scope_immutable"
    await studio.admin.ok("PATCH", path, {"expectedRevision": 1, "config": study["config"]})


async def test_an_endpoint_has_one_policy_and_a_policy_one_endpoint(studio):
    by_agent = {"endpointId": None, "managedAgentId": studio.ids["agentId"]}
    spare = studio.ids["spareEndpointId"]
    assert (await studio.refused_change(409, endpointId=spare))["code"] == "target_immutable"
    assert (await studio.create(**by_agent))["enrolledEndpointId"] == spare
    for target in (by_agent, {"endpointId": spare}, {}):
        body = {"config": studio.config(**target)}
        error = await studio.admin.refused(409, "POST", "/learning-policies", body)
        assert error["code"] == "endpoint_already_enrolled"


async def test_an_agent_never_enrols_an_endpoint_that_it_shares(studio):
    body = {"name": "guest", "endpointId": studio.ids["endpointId"]}
    guest = await studio.admin.ok("POST", "/managed-agents", body)
    target = {"endpointId": None, "managedAgentId": guest["id"]}
    enrolling = {"config": studio.config(**target)}
    error = await studio.admin.refused(409, "POST", "/learning-policies", enrolling)
    assert error["code"] == "endpoint_shared"
    assert (await studio.create(**target, studyScope=STUDY))["enrolledEndpointId"] is None

    for clash in ({"dedicatedEndpoint": True}, {"endpointId": studio.ids["spareEndpointId"]}):
        await studio.admin.refused(409, "POST", "/managed-agents", body | clash | {"name": "b"})


async def test_the_list_pages_to_its_end_with_cursors_of_its_own(studio, furnish):
    studies = [await studio.create(studyScope=STUDY) for _ in range(3)]
    pages = await studio.pages("/learning-policies", limit=2)
    assert [len(page) for page in pages] == [2, 2]
    listed = [each["policyId"] for page in pages for each in page]
    assert sorted(listed) == sorted([studio.id, *(each["policyId"] for each in studies)])

    _, theirs = await furnish("theirs")
    for path in ("/learning-policies", f"{studio.path}/revisions"):
        await studio.admin.refused(400, "GET", path, params={"cursor": theirs["policyId"]})


@embedded
async def test_after_a_lapse_a_policy_can_be_paused_but_none_enabled_or_made(studio):
    for lapse, status, code in [
        (studio.retire_contract, 409, "contract_inactive"),
        (studio.withdraw_consent, 409, "consent_withdrawn"),
        (studio.revoke_grant, 403, "entitlement_required"),
    ]:
        await lapse()
        await studio.change(state="paused")
        assert (await studio.refused_change(status, state="enabled"))["code"] == code
    body = {"config": studio.config(studyScope=STUDY, state="paused")}
    error = await studio.admin.refused(403, "POST", "/learning-policies", body)
    assert error["code"] == "entitlement_required"


async def test_consent_terms_are_tidied_and_bounded(studio):
    most = {"maxImageBytes": 20 * 2**20, "retentionDays": 365}
    terms = most | {"allowedMimeTypes": [" Image/PNG", "image/png", "audio/*"]}
    granted = await studio.admin.ok("POST", "/evidence-policies", terms)
    assert granted["allowedMimeTypes"] == ["image/png", "audio/*"]
    assert granted in await studio.admin.items("/evidence-policies")
    for bad in (
        *({name: limit + 1} for name, limit in most.items()),
        {"retentionDays": 0},
        {"allowedMimeTypes": ["png"]},
        {"allowedMimeTypes": ["*/png"]},
    ):
        await studio.admin.refused(400, "POST", "/evidence-policies", bad)


@embedded
async def test_a_second_withdrawal_keeps_the_first_ones_record(studio):
    first = await studio.withdraw_consent()
    assert first["withdrawnAtMs"] >= first["grantedAtMs"]
    assert await studio.withdraw_consent() == first


async def test_a_contract_changes_state_only_with_its_confirmation(studio):
    contract_id = studio.ids["contractId"]
    assert (await studio.admin.ok("POST", "/evaluation-contracts/starter"))["id"] == contract_id
    phrase = f"ACTIVATE EVALUATION CONTRACT {contract_id}"
    body = {"contractId": contract_id, "action": "retire", "confirmation": phrase}
    await studio.admin.refused(400, "POST", "/evaluation-contracts", body)
    assert (await studio.retire_contract())["state"] == "retired"
    await studio.admin.ok("POST", "/evaluation-contracts", body | {"action": "activate"})
    assert [c["state"] for c in await studio.admin.items("/evaluation-contracts")] == ["active"]
