"""`proof`, against a real gateway and the simulator."""

import json

import pytest

from gateway.simulator.control import Fault
from tests.gateway.cli.conftest import Cli

AGREED = "--key labels.key --label-source deterministic --consent-to-store-content"


@pytest.fixture
def cli(gateway, tenant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli = Cli({"DHARMA_DATA_DIR": str(gateway.settings.data_dir)})
    cli.org = f"--org {tenant.id}"
    cli.public_key = cli.json("calibration authority generate labels.key")["publicKey"]
    return cli


def test_a_proof_passes_with_every_call_on_record_and_production_untouched(cli, tenant, tmp_path):
    (tmp_path / "cases.jsonl").write_text(cli.text("proof sample"))
    cli.text(f"calibration authority admit labels {cli.public_key} {cli.org}")
    cli.text(f"proof group create pilot --cap-usd 9 --carryover-usd 1 {cli.org}")
    assert "830 calls" in cli.text(f"proof plan cases.jsonl {cli.org}")
    tenant.script(Fault("unavailable"))

    run = f"proof run cases.jsonl --study pilot --group pilot {AGREED} {cli.org}"
    short = cli.run(f"{run} --budget-usd 0.001 --json")
    waiting = json.loads(short.stdout)["proof"]
    assert (short.exit_code, waiting["blocker"]["code"]) == (4, "proof_budget_reached")
    named = f"{waiting['policyId']} {cli.org}"
    assert "has $8.00 left" in cli.refusal(f"proof continue {named} --add-usd 8.01")

    report = cli.json(f"proof continue {named} --add-usd 5")
    proof, results = report["proof"], report["results"].values()
    sound = sum(each["shortfall"] is None for each in results)
    assert (proof["state"], proof["calibration"]["graded"], len(results)) == ("passed", 100, 100)
    assert proof["final"]["gates"][0]["observed"] == sound >= 96
    assert (proof["calls"]["failedFirstAttempts"], proof["calls"]["failedRuns"]) == (1, 0)
    spent = proof["exposure"]["settledMicrousd"]
    assert proof["sharedBudget"]["conservativeExposureMicrousd"] == 1_000_000 + spent > 1_000_000
    runs = cli.json(f"run list --endpoint proof-pilot-v1 --limit 1 {cli.org}")["runs"]
    assert (runs[0]["keyId"], runs[0]["modelVersion"]) == (proof["policyId"], proof["model"])
    text = cli.text(f"proof report {named}")
    assert report["skillText"].splitlines()[-1] in text
    assert "PASSED" in text

    assert "as a final case" in cli.refusal(f"{run} --budget-usd 5")
    assert cli.json(f"skill list {cli.org}") == []
    served = tenant.call()
    assert served.headers["x-dharma-evaluation-status"] == "not_enrolled"
    assert "x-dharma-skill-hash" not in served.headers
    policy = tenant.api("GET", f"/agent-fabric/learning-policies/{proof['policyId']}")
    assert policy["controlledProof"] == proof


def test_a_proof_needs_consent_and_an_admitted_key_and_exits_with_3_if_it_fails(cli):
    text = cli.text("proof sample --seed 1 --side-effect")
    run = f"proof run - --study s --budget-usd 5 {cli.org}"
    assert "--consent" in cli.refusal(f"{run} {AGREED.rpartition(' ')[0]}", text)
    assert cli.public_key in cli.refusal(f"{run} {AGREED}", text)
    cli.text(f"calibration authority admit labels {cli.public_key} {cli.org}")

    failed = cli.run(f"{run} {AGREED} --model gemini-flash-latest --json", text)
    ending = json.loads(failed.stdout)["proof"]["ending"]
    assert (failed.exit_code, ending["code"]) == (3, "model_mismatch")
