ENABLE = "learning enable --daily-cap-usd 1.5 --monthly-cap-usd 20"


def test_a_rollback_serves_the_earlier_skill(cli, tmp_path):
    (tmp_path / "skill.md").write_bytes("\ufeffBe brief.\r\nCite sources.\r\n".encode())
    first = cli.json("skill publish skill.md")
    assert cli.json("skill publish -", "Be brief.\nCite sources.") == first
    cli.text("skill publish -", "Be long.")
    assert "serves revision 1" in cli.text("skill rollback")
    assert cli.text("skill show") == "Be brief.\nCite sources.\n"
    assert cli.text("skill show 2") == "Be long.\n"
    assert [each["state"] for each in cli.json("skill list")] == ["revoked", "published"]
    assert "restored" in cli.text("skill events")
    assert cli.json("skill rollback --to 0")["serving"] is None
    assert "serves no skill" in cli.refusal("skill show")


def test_a_skill_that_cannot_be_used_says_why(cli):
    assert "No such file" in cli.refusal("skill publish missing.md")
    assert "Is a directory" in cli.refusal("skill publish .")
    assert "empty" in cli.refusal("skill publish -", "\n")
    assert "the most is" in cli.refusal("skill publish -", "x" * 20_000)
    assert "no such revision" in cli.refusal("skill show 1")


def test_learning_needs_consent_and_says_what_it_would_store(cli):
    assert "requests and answers" in cli.refusal(ENABLE)
    assert "not enrolled" in cli.refusal("learning pause")


def test_enabling_learning_grants_it_and_it_can_be_paused(cli):
    cli.text("org set --no-learning")
    policy = cli.json(f"{ENABLE} --consent-to-store-content")
    assert policy["config"]["dailyCapMicrousd"] == 1_500_000
    assert cli.json("org list")[0]["learningGranted"]
    assert cli.json("learning pause")["config"]["state"] == "paused"
    assert f"policyId: {policy['policyId']}" in cli.text("learning resume")


def test_a_refused_enrolment_grants_nothing(cli):
    cli.text("org set --no-learning")
    too_much = "learning enable --consent-to-store-content --daily-cap-usd 2 --monthly-cap-usd 1"
    assert "above the monthly" in cli.refusal(too_much)
    assert not cli.json("org list")[0]["learningGranted"]
