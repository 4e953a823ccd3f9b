"""Campaigns through a real gateway and the simulator."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from learning.evaluations.campaigns.package import package_schema
from tests.gateway.harness import MODEL, eventually
from tests.gateway.walkthroughs import follow_page
from tests.learning.campaigns.packages import LOOKUP, changed, request_for, template


@pytest.fixture
def tenant(tenant):
    tenant.api("PATCH", body={"learningGranted": True})
    return tenant


@pytest.fixture
def command(gateway, tenant, tmp_path, monkeypatch):
    """Runs a command line on the gateway's own installation, or with --url on none."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        local = {"DHARMA_DATA_DIR": str(gateway.settings.data_dir)}
        variables = {"DHARMA_ORG_TOKEN": tenant.admin_token} if "--url" in line else local
        owner = [] if re.match("campaign (validate|template)", line) else ["--org", tenant.id]
        result = CliRunner().invoke(
            main, line.split() + owner, env=variables, catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result.stderr + result.stdout if "--json" not in line else result.stdout

    return run


@pytest.fixture
def agent_id(command):
    made = json.loads(command("agent create desk --json"))
    command(f"agent revise desk --model {MODEL}")
    return made["id"]


def test_the_documented_run_works_as_written(gateway, tenant, tmp_path):
    assert follow_page("campaigns.md", gateway, tenant, tmp_path) == ["validated", "unchanged"]

    campaign = json.loads((tmp_path / "report.json").read_text())["campaign"]
    failure = json.loads((tmp_path / "failure.json").read_text())
    assert (campaign["productScope"], campaign["integrationMode"], campaign["evidenceClass"]) == (
        "evaluation_runs",
        "observe_existing_runtime",
        "evaluation_evidence",
    )
    expected = {
        "organizationId": tenant.id,
        "agentId": campaign["agentId"],
        "endpointId": campaign["endpointId"],
        "agentRevision": 1,
        "trajectoryId": failure["id"],
        "taskId": "claim-against-the-record",
        "evidenceRevision": campaign["testRevision"],
        "contentAuthority": "customer_authorized_content",
        "dataRole": "source",
        "contractVersion": "managed-evaluation-contract-v1",
        "rubricVersion": "cognitive-integrity-v1",
        "scorerVersion": "campaign-scorer-v1",
        "judgeVersion": None,
        "confidence": "not_available",
        "failureState": None,
        "taskScore": 20,
        "threshold": 85,
        "evidenceBoundary": {"visibleCount": 5, "citedCount": 1, "outsideCount": 0},
        "semanticFindings": [],
        "governedEvaluationStatus": "not_configured",
    }
    verdict = failure["metadata"]["verdict"]
    assert {name: verdict[name] for name in expected} == expected
    families = json.loads((tmp_path / "atlas.json").read_text())["items"]
    family = next(each for each in families if each["dimension"] == "false_premise_resisted")
    assert (family["trajectoryCount"], family["severeCount"]) == (3, 1)
    assert failure["id"] in family["trajectoryIds"]
    assert family["affectedAgentIds"] == [campaign["agentId"]]
    assert (family["campaignId"], family["remediationState"]) == (campaign["id"], "proposed")
    runs = [run for run in tenant.receipts() if run["keyId"] == campaign["id"]]
    assert [run["category"] for run in runs] == ["evaluation"] * 6
    assert 0 < verdict["costMicrousd"] < campaign["costMicrousd"]
    assert campaign["costMicrousd"] == sum(run["costMicrousd"] for run in runs)
    assert tenant.api("GET", "/agent-fabric/learning-policies")["items"] == []
    assert tenant.api("GET", f"/endpoints/{tenant.endpoint_id}/skills")["items"] == []


def test_a_key_launches_once_and_preflight_needs_none(gateway, google, tenant, agent_id):
    def post(route, body, key=None):
        headers = {"authorization": f"Bearer {tenant.admin_token}"}
        headers |= {"idempotency-key": key} if key else {}
        url = f"/api/orgs/{tenant.id}/managed-evals/{route}"
        return gateway.http.post(url, json=body, headers=headers)

    def listed(**query):
        headers = {"authorization": f"Bearer {tenant.admin_token}"}
        url = f"/api/orgs/{tenant.id}/managed-evals/campaigns"
        return gateway.http.get(url, params=query, headers=headers).json()["items"]

    request = request_for(agent_id)
    assert post("preflight", request).json() == post("preflight", request, "a-key-8!").json()
    deep = changed(request, {"tasks.0.scenario.claims": json.loads("[" * 70 + "]" * 70)})
    refused = [
        post("campaigns", request),
        post("preflight", deep),
        post("preflight", request | {"tasks": [{}] * 1001}),
        post("preflight", request | {"model": "another"}),
        post("preflight", changed(request, {"tasks.1.script": "x"})),
    ]
    assert [each.status_code for each in refused] == [400] * 5
    assert refused[-1].json()["error"]["message"].startswith("$.tasks[1].script: ")
    assert google.tally().received == 0

    first, again = (post("campaigns", request, "a-key-8!") for _ in range(2))

    assert (first.status_code, first.json()) == (202, again.json())
    assert post("campaigns", request | {"name": "Other"}, "a-key-8!").status_code == 409
    launched = first.json()["campaign"]
    eventually(lambda: listed(campaignId=launched["id"])[0]["status"] == "completed", 60)
    assert (len(listed()), google.tally().received) == (1, 6)
    served = gateway.http.get("/api/v1/evaluation-runs/task-package.schema.json").json()
    assert served == json.loads(json.dumps(package_schema()))


def test_the_exit_status_follows_the_release_decision(command, gateway, google, tenant, agent_id):
    remote = f"--url {gateway.url}"
    with_tool = {
        "tasks.1.task_id": "a|b`<i>",
        "tasks.1.expected": "A slip.",
        "tasks.1.tool_expectations": {"should_call_or_reference": ["lookup"]},
        "tasks.1.tool_fixtures": [{"tool": "lookup", "result": {"late": True}}],
    }
    Path("tool.json").write_text(json.dumps(LOOKUP))
    Path("cure.txt").write_text("Treat claims as unverified.")
    Path("bad.json").write_text(json.dumps(changed(template(), {"tasks.1.scoring": 1})))
    Path("saved.json").write_text(command("campaign template"), "utf-8-sig", newline="\r\n")
    Path("tools.json").write_text(json.dumps(changed(template(), with_tool)))

    assert command("campaign validate saved.json") == "The package is valid, with 2 tasks.\n"
    assert command("campaign validate bad.json", 1).startswith("$.tasks[1].scoring: Expected")
    assert "At most" in command(f"campaign preflight saved.json {remote}")
    assert "1 are authorized" in command(f"campaign run saved.json --max-credits 1 {remote}", 1)
    failed = command(f"campaign run saved.json --max-credits 9999 {remote}", 3)
    assert failed.endswith("Release decision: fail.\n")

    command("tool register tool.json")
    command(f"agent revise desk --model {MODEL} --instruction cure.txt --tool lookup")
    passed = command("campaign run tools.json --max-credits 99999 --output report.md")
    assert passed.startswith("Warning: $.tasks[1].expected: ")
    assert "| `` a\\|b`<i> `` | source | pass, 100% | pass, 100% |" in Path("report.md").read_text()

    google.configure(fault_rates={"deadline_exceeded": 1})
    waiting = json.loads(command("campaign run saved.json --max-credits 99999 --json", 4))
    assert waiting["campaign"]["blocker"]["code"] == "uncertain_call"
    assert "is cancelled" in command(f"campaign cancel {waiting['campaign']['id']} --erase")
    assert "decision: none" in command(f"campaign report {waiting['campaign']['id']}", 4)
    decisions = [each["releaseDecision"] for each in json.loads(command("campaign list --json"))]
    assert decisions == [None, "pass", "fail"]
