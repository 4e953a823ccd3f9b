"""What a running gateway keeps, as policies and consents change."""

import base64
import uuid

import pytest

from tests.gateway.harness import MODEL, PROMPT, eventually


@pytest.fixture
def admin(tenant):
    def call(method, path, body=None, token=tenant.admin_token):
        headers = {"authorization": f"Bearer {token}", "idempotency-key": str(uuid.uuid4())}
        url = f"/api/v1/orgs/{tenant.id}/agent-fabric{path}"
        return tenant.gateway.http.request(method, url, json=body, headers=headers).json()

    return call


@pytest.fixture
def policy(tenant, admin):
    tenant.enrol()
    return admin("GET", "/learning-policies")["items"][0]


def status_of(tenant, body=PROMPT):
    return tenant.call(body=body).raise_for_status().headers["x-dharma-evaluation-status"]


def with_image(mime_type, size_bytes):
    data = base64.b64encode(bytes(size_bytes)).decode()
    return {"contents": [{"parts": [{"inlineData": {"mimeType": mime_type, "data": data}}]}]}


def test_withdrawing_consent_stops_capture_at_once(tenant, admin, policy):
    assert status_of(tenant) == "enrolled"
    admin("POST", f"/evidence-policies/{policy['config']['evidencePolicyId']}/withdrawal")
    assert status_of(tenant) == "evidence_unavailable"


def test_a_request_with_media_outside_the_consent_is_served_and_not_kept(tenant, admin, policy):
    terms = {"allowedMimeTypes": ["image/png"], "maxImageBytes": 100}
    config = policy["config"] | {
        "evidencePolicyId": admin("POST", "/evidence-policies", terms)["id"]
    }
    path = f"/learning-policies/{policy['policyId']}"
    admin("PATCH", path, {"expectedRevision": 1, "config": config})
    assert status_of(tenant, with_image("image/png", 100)) == "enrolled"
    assert status_of(tenant, with_image("image/png", 101)) == "evidence_unavailable"
    assert status_of(tenant, with_image("image/jpeg", 1)) == "evidence_unavailable"


def test_a_study_neither_takes_traffic_nor_disturbs_the_endpoints_policy(tenant, admin, policy):
    study = policy["config"] | {"studyScope": {"studyId": "pilot"}}
    assert admin("POST", "/learning-policies", {"config": study | {"state": "paused"}})["policyId"]
    assert status_of(tenant) == "enrolled"

    binding = {"name": "other", "bindingId": study["evaluationBindingId"]}
    other_id = tenant.api("POST", "/endpoints", binding)["id"]
    tenant.key = tenant.api("POST", "/keys", {"name": "k", "endpointId": other_id})["secret"]
    assert admin("POST", "/learning-policies", {"config": study | {"endpointId": other_id}})[
        "policyId"
    ]
    assert status_of(tenant) == "not_enrolled"


def test_neither_tokens_nor_preflighted_content_reach_the_log_or_google(tenant, admin, policy):
    path = f"/learning-policies/{policy['policyId']}/preflight"
    request = {"contents": [{"parts": [{"text": "private words"}]}]}
    assert admin("POST", path, {"model": MODEL, "request": request})["quote"]
    assert admin("POST", path, {"model": "private words", "request": request})["error"]
    assert admin("POST", path, {}, token="dharma_org_mistyped")["error"]
    assert tenant.gateway.google.calls() == []

    run_id = tenant.receipt(tenant.call())["runId"]
    eventually(lambda: run_id in tenant.gateway.server.log_path.read_text())
    log = tenant.gateway.server.log_path.read_text()
    assert not [each for each in ("private words", tenant.admin_token, "mistyped") if each in log]
