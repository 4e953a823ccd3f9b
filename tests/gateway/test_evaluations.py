"""The sidecar and analysis, through a real gateway and the simulator."""

import json
import os
import select
import socket

import pytest
import schemathesis
from click.testing import CliRunner

from gateway.cli.main import main
from gateway.simulator.control import Fault
from tests.gateway.harness import eventually
from tests.gateway.walkthroughs import follow_page
from tests.learning.evaluations.bureau import KEPT, REFERENCE, event_with


@pytest.fixture
def tenant(tenant):
    tenant.api("PATCH", body={"learningGranted": True})
    return tenant


@pytest.fixture
def send(gateway, tenant):
    def send(method, path, body=None, token=tenant.admin_token, **options):
        headers = {"authorization": f"Bearer {token}", "idempotency-key": os.urandom(4).hex()}
        url = f"/api/orgs/{tenant.id}/evaluation-sidecar/events{path}"
        return gateway.http.request(method, url, json=body, headers=headers, **options)

    return send


def test_the_documented_flow_works_as_written(gateway, tenant, tmp_path):
    assert follow_page("evaluations.md", gateway, tenant, tmp_path) == ["active", "withdrawn"]

    event, window, failures = (
        json.loads((tmp_path / f"{name}.json").read_text())
        for name in ("event", "window", "failures")
    )
    assert (event["semantic"]["verdict"], window["summary"]["failed"]) == ("fail", 4)
    assert [each["trajectoryCount"] for each in failures["items"]] == [4]
    run = tenant.receipt(*event["billing"]["runIds"])
    assert event["semantic"]["usage"]["inputTokens"] == run["usage"]["inputTokens"] > 0
    assert event["billing"]["chargedCredits"] == -(-run["costMicrousd"] // 200) > 0
    reviews = [each for each in tenant.receipts() if each["keyId"] == window["windowId"]]
    assert window["usage"]["outputTokens"] == sum(r["usage"]["outputTokens"] for r in reviews) > 0
    settled = tenant.api("GET", "/usage")["total"]["settledMicrousd"]
    assert settled == event["billing"]["chargedMicrousd"] + window["costMicrousd"]
    assert tenant.api("GET", "/agent-fabric/learning-policies")["items"] == []


def test_the_route_checks_its_callers_and_limits_and_fetches_nothing(gateway, tenant, send):
    def token(scope):
        body = {"name": scope, "role": "developer", "scopes": [scope]}
        return tenant.api("POST", "/tokens", body)["secret"]

    tokens = [token(each) for each in ("evals:run", "evals:read", "traces:read")]
    commas = {"text": "," * 200_000}
    with socket.create_server(("127.0.0.1", 0)) as host:
        image = REFERENCE | {"fileUri": "https://{}:{}/a.png".format(*host.getsockname())}
        accepted = send("POST", "", event_with({"fileData": image}, commas, **KEPT), tokens[0])
        gateway.http.post(
            f"/api/v1/orgs/{tenant.id}/agent-fabric/evals",
            json={"trajectoryTarget": 1},
            headers={"authorization": f"Bearer {tokens[0]}", "idempotency-key": "8-chars!"},
        ).raise_for_status()
        eventually(lambda: tenant.api("GET", "/agent-fabric/evals")["items"][0]["summary"], 60)
        assert select.select([host], [], [], 0)[0] == []
    event = accepted.json()
    deep = {"functionCall": {"name": "f", "args": {"a": json.loads("[" * 70 + "]" * 70)}}}
    refused = [
        send("POST", "", event_with(deep)),
        send("POST", "", event_with({"text": "x" * 6 * 1024 * 1024})),
        send("POST", "", event_with(geminiResponse={"candidates": [0] * 100_000})),
        send("POST", "", event_with(traceId="a\0")),
        send("POST", "", event_with(semantic=True)),
    ]

    assert (accepted.status_code, event["schema"]) == (202, "dharma.evaluation-sidecar.gemini/v1")
    reads = [send("GET", f"/{event['eventId']}", token=each).status_code for each in tokens]
    assert reads == [200, 200, 403]
    assert [each.status_code for each in refused] == [400, 413, 413, 400, 400]
    history = gateway.http.post(
        "/api/v1/company/learning/query",
        json={"contract_version": 1, "query": {"kind": "experience"}},
        headers={"authorization": f"Bearer {tenant.admin_token}"},
    )
    assert history.json()["page"]["entries"] == []
    document = gateway.http.get("/api/v1/evaluation-runs/openapi.json").json()
    schema = schemathesis.openapi.from_dict(document)
    assert schema["/api/orgs/{orgId}/evaluation-sidecar/events"]["POST"].is_valid_response(accepted)
    assert "/api/orgs/{orgId}/managed-evals/preflight" in document["paths"]
    assert not [path for path in document["paths"] if "learning-policies" in path]


def test_commands_start_and_show_an_analysis_and_no_body_creates_a_contract(gateway, tenant, send):
    def command(line, status=0):
        variables = {"DHARMA_DATA_DIR": str(gateway.settings.data_dir)}
        result = CliRunner().invoke(main, [*line.split(), "--org", tenant.id], env=variables)
        assert result.exit_code == status, result.output
        return result.output

    event_id = send("POST", "", event_with(**KEPT)).json()["eventId"]
    assert event_id in command("sidecar list --limit 1")
    assert "the scope has 1" in command("analysis start", 1)
    tenant.script(Fault("deadline_exceeded"))
    started = command(f"analysis start --trajectories 1 --endpoint {tenant.endpoint_id} --json")
    window_id = json.loads(started)["windowId"]
    eventually(lambda: "may have charged" in command(f"analysis show {window_id}"), 60)
    command("ledger reconcile --all --release --reason unbilled")
    eventually(lambda: "completed" in command("analysis list"), 60)
    assert "1 passed, 0 failed" in command(f"analysis show {window_id}")

    command(f"evidence withdraw --run {event_id}")
    assert send("GET", f"/{event_id}").json()["content"] == "withdrawn"

    (proposal,) = json.loads(command("contract list --json"))
    url = f"/api/v1/orgs/{tenant.id}/agent-fabric/evaluation-contracts"
    headers = {"authorization": f"Bearer {tenant.admin_token}", "idempotency-key": "k" * 16}
    rejection = {"contractId": proposal["id"], "action": "reject"}
    bodies = [
        proposal["definition"],
        rejection | {"action": "create", "confirmation": "CREATE EVALUATION CONTRACT"},
        rejection | {"confirmation": f"RETIRE EVALUATION CONTRACT {proposal['id']}"},
        rejection | {"confirmation": f"REJECT EVALUATION CONTRACT {proposal['id']}"},
    ]
    replies = [gateway.http.post(url, json=each, headers=headers) for each in bodies]
    assert [each.status_code for each in replies] == [400, 400, 400, 200]
    assert "is rejected" in command(f"contract reject {proposal['id']}")
    assert "cannot become active" in command(f"contract activate {proposal['id']}", 1)
