import pytest

from ledger.accounts.tokens import authenticate
from ledger.errors import ForbiddenError, UnauthorizedError

NO_LIMITS = dict.fromkeys(("requestsPerMinute", "tokensPerMinute", "concurrency", "models"))


def test_a_new_organization_has_working_tokens_until_it_is_suspended(cli):
    acme = cli.json("org create acme --managed --pool europe")
    assert acme.keys() == {"organizationId", "endpointId", "gatewayKey", "adminToken"}
    assert cli.json("binding list --org acme")[0]["pool"] == "europe"
    cli.text("org suspend acme")
    with pytest.raises(ForbiddenError):
        cli.read(authenticate, acme["adminToken"])
    cli.text("org resume --org acme")
    assert cli.read(authenticate, acme["adminToken"]).organization_id == acme["organizationId"]


def test_an_organization_needs_one_funding_and_a_free_name(cli):
    assert cli.run("org create acme").exit_code == 2
    assert cli.run("org create acme --managed --byok").exit_code == 2
    assert "Only a managed" in cli.refusal("org create acme --byok --pool europe")
    assert "taken" in cli.refusal("org create default --byok")
    assert len(cli.json("org list")) == 1


def test_a_markup_is_exact_and_leaves_the_learning_grant_alone(cli):
    changed = cli.json("org set --markup-percent 0.29")
    assert (changed["markupBasisPoints"], changed["learningGranted"]) == (29, True)
    changed = cli.json("org set --no-learning")
    assert (changed["markupBasisPoints"], changed["learningGranted"]) == (29, False)
    assert "-12.5%" in cli.text("org set --markup-percent -12.5%")
    for bad in ("-101", "1.234", "1,5", "nan"):
        assert "--markup-percent" in cli.refusal(f"org set --markup-percent {bad}")


def test_an_endpoint_moves_to_another_binding(cli):
    own = cli.json("binding create own --byok")
    assert "--binding" in cli.refusal("endpoint create chat")
    assert cli.json("endpoint bind --binding own")["bindingId"] == own["id"]
    assert cli.text("endpoint list").split()[-2:] == ["own", "byok"]


def test_limiting_a_key_changes_only_what_is_given(cli):
    cli.text("key limit --requests-per-minute 60 --model gemini-2.5-* --model gemini-x")
    cli.text("key limit --concurrency 4")
    assert cli.json("key limit --requests-per-minute none")["limits"] == NO_LIMITS | {
        "concurrency": 4,
        "models": ["gemini-2.5-*", "gemini-x"],
    }
    assert cli.json("key limit --model any")["limits"] == NO_LIMITS | {"concurrency": 4}


def test_a_bad_limit_is_named_and_makes_no_key(cli):
    assert "concurrency" in cli.refusal("key create web --concurrency 0")
    assert "--tokens-per-minute" in cli.refusal("key create web --tokens-per-minute 1.5")
    assert "models" in cli.refusal("key create web --model 'a b'")
    assert "alone" in cli.refusal("key create web --model any --model gemini-x")
    assert "Give a limit" in cli.refusal("key limit")
    assert len(cli.json("key list")) == 1


def test_a_key_is_shown_once_and_stops_working_when_revoked(cli):
    web = cli.json("key create web --concurrency 2")
    assert cli.json("key list")[1]["limits"]["concurrency"] == 2
    assert web["secret"] not in cli.text("key list") + cli.text("key list --json")
    assert web["id"] in cli.refusal("key limit --concurrency 1")
    assert web["secret"] not in cli.refusal(f"key revoke {web['secret']}")
    cli.text("key revoke web")
    with pytest.raises(UnauthorizedError):
        cli.read(authenticate, web["secret"])
    assert cli.json("key limit --concurrency 1")["name"] == "default"


def test_a_key_id_needs_no_organization(cli):
    cli.text("org create acme --byok")
    (key,) = cli.json("key list --org acme")
    assert "no such key" in cli.refusal(f"key revoke {key['id']} --org default")
    assert cli.json(f"key revoke {key['id']}")["revokedAtMs"]


def test_tokens_have_their_role_and_scopes_until_revoked(cli):
    developer = cli.json("token create ci --role developer --scope skills:write")
    operator = cli.json("token create ops --role operator")
    assert cli.read(authenticate, developer["secret"]).scopes == ("skills:write",)
    assert cli.read(authenticate, operator["secret"]).is_operator
    assert "needs scopes" in cli.refusal("token create --role developer")
    assert [each["role"] for each in cli.json("token list")] == ["admin", "developer"]
    assert "ops" in cli.text("token list --operator")
    cli.text("token revoke ci")
    cli.text(f"token revoke {operator['id']}")
    for revoked in (developer, operator):
        with pytest.raises(UnauthorizedError):
            cli.read(authenticate, revoked["secret"])


def test_a_resource_has_one_owner_at_a_time(cli):
    cli.text("org create acme --managed")
    cli.text("resource assign gs://bucket/acme/ --org acme")
    assert "already assigned" in cli.refusal("resource assign gs://bucket/acme/ --org default")
    assert "gs://bucket/acme/" in cli.text("resource list --org acme")
    cli.text("resource unassign gs://bucket/acme/ --org acme")
    assert cli.json("resource list --org acme") == []


def test_a_cap_goes_on_the_endpoint_the_organization_or_the_key(cli):
    cli.text("budget set --daily-usd 0.07 --monthly-usd 2")
    cli.text("budget set --org default --daily-usd 10")
    cli.text("budget set --key default --daily-usd 0")
    cli.text("budget set --monthly-usd none")
    caps = [(b["scope"], b["period"], b["ceilingMicrousd"]) for b in cli.json("budget list")]
    assert caps == [
        ("endpoint", "daily", 70_000),
        ("key", "daily", 0),
        ("organization", "daily", 10_000_000),
    ]
    assert "--daily-usd: '1,5' is not a dollar amount" in cli.refusal("budget set --daily-usd 1,5")
    assert "Give --daily-usd" in cli.refusal("budget set")
