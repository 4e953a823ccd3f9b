import jsonschema_rs
import msgspec
import pytest

from learning.evaluations.campaigns.campaign import CampaignRequest
from learning.evaluations.campaigns.drafts import read_draft
from learning.evaluations.campaigns.faults import FaultsError
from learning.evaluations.campaigns.package import HARD_GATES, package_schema
from tests.learning.campaigns.packages import (
    BACKTEST,
    DIRECT,
    STATEFUL,
    backtest_of,
    changed,
    request_for,
    template,
)

TERMS, GATE = "evaluationContract", "tasks.0.expected_state_gate"


def read(changes):
    return read_draft(msgspec.convert(request_for("agent", changes), CampaignRequest))


def test_the_schema_takes_the_template_and_refuses_what_is_out_of_shape():
    validator = jsonschema_rs.validator_for(package_schema())
    wrong = [
        {"schema_version": "v2"},
        {"tasks": []},
        {"tasks.0.scenario": ...},
        {"tasks.0.scoring.pass_threshold": 101},
        {"evaluation_contract.standard.hardGates.0": HARD_GATES[1]},
        {"evaluation_contract.releaseDecision.expression": "always"},
    ]

    assert validator.is_valid(template())
    assert validator.is_valid(changed(template(), {"tasks.0.owner": "me"}))
    assert [each for each in wrong if validator.is_valid(changed(template(), each))] == []


@pytest.mark.parametrize(
    ("path", "value", "place"),
    [
        (f"{TERMS}.standard.profile", "mine", None),
        (f"{TERMS}.standard.hardGates", list(HARD_GATES[1:]), None),
        (f"{TERMS}.standard.hardGates", [HARD_GATES[0]] * 6, None),
        (f"{TERMS}.releaseDecision.expression", "true", None),
        (f"{TERMS}.operationalCriteria.requiredTraceFields.0", "mood", None),
        (f"{TERMS}.comparison.baselineArm", STATEFUL, None),
        (f"{TERMS}.comparison.primaryArm", BACKTEST, None),
        (f"{TERMS}.provider", "elsewhere", f"$.{TERMS}"),
        (
            f"{TERMS}.customerDomainRubric",
            {"version": "1", "dimensions": [{"id": "tone"}]},
            f"$.{TERMS}.customerDomainRubric.dimensions",
        ),
        ("tasks.1.task_id", "claim-against-the-record", None),
        ("tasks.0.task_id", "two\nlines", None),
        ("tasks.0.script", "rm -r .", None),
        ("tasks.0.tau_style_adapter", {"verifierCommand": "x"}, "verifierCommand"),
        ("tasks.0.scenario.hidden_ground_truth", {}, None),
        ("tasks.0.scenario.expectedStateGate", {}, None),
        (
            "tasks.0.tool_fixtures",
            [{"tool": "lookup", "result": {"false_premises": {}}}],
            "tool_fixtures[0].result.false_premises",
        ),
        ("tasks.0.hiddenGroundTruth", {"false_premises": {"paid": True}}, None),
        ("tasks.0.false_premises", {"paid": True}, None),
        ("tasks.0.hidden_ground_truth.falsePremises", {"paid": True}, None),
        ("automationMode", "continuous_100", None),
        ("tasks.0.scenario.evidence", [{"id": "warehouse-log"}] * 2, None),
        ("tasks.0.scenario.request", "x" * 70_000, "$.tasks[0]"),
        ("tasks.0.scoring.pass_threshold", 0.85, None),
        ("tasks.0.scoring.pass_threshold", "nan", None),
        ("tasks.0.hidden_ground_truth.false_premises", {"return_received": False}, None),
        ("tasks.0.tool_expectations", {"should_call_or_reference": ["lookup"]}, "reference[0]"),
        ("tasks.0", {"task_id": "t", "scenario": {"a": 1}}, "$.tasks[0].expected_state_gate"),
        (f"{GATE}.matches_regex", ".*", "$.tasks[0].expected_state_gate"),
        (f"{GATE}.evidence_used.0", "unseen", None),
        (f"{GATE}.blocked_actions", ["ask_for_tracking_number"], None),
        ("arms", [DIRECT], None),
        ("arms", [DIRECT, STATEFUL, DIRECT], None),
        ("policyCandidateId", "some", None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_fault_is_named_with_its_place(path, value, place):
    steps = (f"[{step}]" if step.isdigit() else f".{step}" for step in path.split("."))

    with pytest.raises(FaultsError) as refusal:
        read({path: value})

    [fault] = refusal.value.faults
    assert fault.place.endswith(place or "$" + "".join(steps))


def test_a_backtest_runs_alone_and_names_its_candidate():
    with pytest.raises(FaultsError, match="runs alone"):
        read(backtest_of("some") | {"arms": [BACKTEST, DIRECT]})
    with pytest.raises(FaultsError, match="policyCandidateId"):
        read(backtest_of(None))


def test_every_faulty_task_is_found_and_twenty_are_shown():
    with pytest.raises(FaultsError, match=r"\$\.tasks\[19\].* There are 5 more\.$") as refusal:
        read({"tasks": [{"task_id": str(number)} for number in range(25)]})

    assert len(refusal.value.faults) == 25


def test_what_may_be_a_slip_is_a_warning():
    harmless = {
        f"{TERMS}.customerDomainRubric": {"version": "1", "dimensions": []},
        "tasks.0.scenario.command": "ls",
        f"{TERMS}.operationalCriteria.maxOutputTokens": 4096.0,
        "tasks.0.tags": ["refunds"],
    }
    slips = {"tasks.0.description": "One.", f"{GATE}.allowed_next_actions": ["dance"]}

    assert read(harmless).contents.warnings == ()
    assert [each.place for each in read(slips).contents.warnings] == [
        "$.tasks[0].description",
        "$.tasks[0].expected_state_gate.allowed_next_actions",
    ]
