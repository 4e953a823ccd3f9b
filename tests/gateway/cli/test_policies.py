import json

import pytest

ENABLE = "learning enable --consent-to-store-content --daily-cap-usd 1.50 --monthly-cap-usd 20"


@pytest.fixture
def database_url():
    """The routes' tests run the same service functions on both databases."""


def test_status_shows_progress_money_and_the_next_step(cli):
    assert "not enrolled" in cli.refusal("learning status")
    policy = cli.json(ENABLE)
    assert policy["config"]["dailyCapMicrousd"] == 1_500_000
    cli.text("learning pause")
    shown = cli.text("learning status")
    for fact in (policy["policyId"], "0 of 100", "$1.50 of $1.50", "learning resume"):
        assert fact in shown
    assert cli.json("learning status")["blockers"][0]["code"] == "policy_paused"


def test_enabling_forecasts_a_first_skill_and_says_when_the_caps_could_never_pay(cli):
    assert "could never pay" in cli.text(ENABLE)
    roomy = ENABLE.replace("1.50", "20")
    dear, cheap = (
        cli.json(f"{roomy} --grader-model {model}")
        for model in ("gemini-3.8-flash", "models/gemini-2.5-flash-lite")
    )
    assert (dear["forecast"]["days"], dear["forecast"]["obstacles"]) == (2, [])
    assert 0 < cheap["forecast"]["costMicrousd"] < dear["forecast"]["costMicrousd"]

    assert "no price" in cli.refusal(f"{roomy} --grader-model gemini-unheard-of")
    assert "named like" in cli.refusal(f"{roomy} --grader-model a/b")
    assert cli.json(ENABLE)["config"]["graderModel"] == "gemini-2.5-flash-lite"


def test_an_exported_configuration_can_be_edited_in_notepad_and_put_back(cli, tmp_path):
    policy_id = cli.json(ENABLE)["policyId"]
    consent = cli.json("consent grant --mime-type image/png --retention-days 7")
    config = json.loads(cli.text(f"policy export {policy_id}"))
    edited = json.dumps(config | {"evidencePolicyId": consent["id"]}, indent=2)
    (tmp_path / "policy.json").write_text(edited, encoding="utf-8-sig", newline="\r\n")

    replace = f"policy replace {policy_id} policy.json --expected-revision 1"
    assert cli.json(replace)["version"] == 2
    assert "revision 2" in cli.refusal(replace)
    assert "batchSize" in cli.refusal("policy create -", json.dumps(config | {"batchSize": 5}))
    study = json.dumps(config | {"studyScope": {"studyId": "pilot"}})
    assert "enrols nothing" in cli.text("policy create -", study)
    assert len(cli.text("policy list").splitlines()) == 3

    cli.text(f"consent withdraw {consent['id']}")
    assert "withdrawn" in cli.refusal(
        f"policy replace {policy_id} policy.json --expected-revision 2"
    )
    cli.text(ENABLE)
    renewed = cli.json("consent list")[-1]
    assert (renewed["allowedMimeTypes"], renewed["retentionDays"]) == (["image/png"], 7)
    assert renewed["withdrawnAtMs"] is None


def test_consents_contracts_and_agents_are_made_and_listed(cli):
    assert cli.json("consent grant --no-attachments")["allowedMimeTypes"] == []
    assert "MIME" in cli.refusal("consent grant --mime-type png")
    many = " ".join(f"--mime-type image/{number}" for number in range(65))
    assert "at most 64" in cli.refusal(f"consent grant {many}")
    assert len(cli.text("consent list").splitlines()) == 2

    contract_id = cli.json("contract install-starter")["id"]
    cli.text(f"contract retire {contract_id}")
    assert "retired" in cli.text("contract list")
    assert cli.json(f"contract activate {contract_id}")["state"] == "active"

    agent = cli.json("agent create triage --dedicated")
    assert (agent["endpointId"], agent["dedicatedEndpoint"]) == (cli.first["endpointId"], True)
    assert agent["id"] in cli.text("agent list")
