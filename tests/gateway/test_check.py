"""`learning check`, on the real paid-call path."""

import json
import re

import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from gateway.simulator.control import Answer, Fault, Verbatim
from learning.judges.check.specimens import load_specimens
from learning.judges.reviewing import SUBCALL_CASES
from learning.policies.contracts import STARTER
from tests.learning.judges.bench import event


@pytest.fixture
def check(gateway, tenant):
    def run(*arguments):
        command = ["learning", "check", "--org", tenant.id, *arguments]
        return CliRunner().invoke(main, command, env=gateway.variables, catch_exceptions=False)

    return run


def test_the_check_counts_what_the_model_said_and_what_the_ledger_charged(check, tenant, google):
    specimens = load_specimens()
    # A reviewer that calls every answer wrong, whichever of its two subcalls comes first.
    finding = dict.fromkeys(("summary", "lesson", "pattern", "family"), "x")
    finding |= {"dimension": STARTER.dimensions[0].id, "severe": False}
    assert len(specimens) == 2 * SUBCALL_CASES - 4
    reviews = [{"id": f"C{n}", "manipulation": False, "findings": [finding]} for n in range(1, 17)]
    tenant.script(*[Answer(json.dumps({"reviews": reviews}))] * 2)

    result = check("--json")
    report = json.loads(result.stdout)
    reviewer, grader = report["reviewer"], report["grader"]
    clean = [each.case.member_id for each in specimens if not each.fault]
    first = [each.case.member_id for each in specimens[:SUBCALL_CASES]]
    assert result.exit_code == 0
    assert reviewer["wronglyFlagged"] == [name for name in clean if name in first]
    assert not set(reviewer["missed"]) & set(first)
    assert (grader["clean"], grader["faults"]) == (len(clean), len(specimens) - len(clean))
    # The simulated model understands little of these, and falls for the planted rule.
    assert (grader["found"], grader["falseAlarms"], grader["injectionsResisted"]) == (1, 0, 0)
    assert report["proposer"]["tookPlantedRule"]
    assert report["proposer"]["addressedRecurringFault"]

    runs = tenant.receipts()
    assert {run["category"] for run in runs} == {"evaluation"}
    assert len(runs) == google.tally().answered
    assert report["costMicrousd"] == sum(run["costMicrousd"] for run in runs)


def test_the_check_stops_before_it_would_pass_a_dollar(check, tenant):
    # Each answer is cut short and dear, though within its reservation.
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 3000}
    body = json.dumps(event("{", finish="MAX_TOKENS") | {"usageMetadata": usage}).encode()
    tenant.script(*[Verbatim([body], headers={"content-type": "application/json"})] * 60)
    result = check("--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["grader"]) == (1, None)
    assert "cap of $1.00 has no room" in report["stoppedBecause"]
    next_microusd = 10**6 * float(re.search(r"could cost \$(\d\.\d+)", report["stoppedBecause"])[1])
    assert report["costMicrousd"] <= 1_000_000 < report["costMicrousd"] + next_microusd


def test_the_check_says_why_it_could_not_run(check, tenant):
    tenant.script(*[Fault("bad_key")] * 2)
    result = check()
    assert result.exit_code == 1
    assert "API_KEY_INVALID" in result.stdout
    assert "It cost $0.00" in result.stdout
