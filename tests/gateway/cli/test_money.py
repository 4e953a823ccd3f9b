import csv
import io
from datetime import UTC, datetime

from sqlalchemy import update

from ledger.runs.tables import balances
from tests.ledger.books import answered, timed_out, unpriced

MARCH_MS = int(datetime(2026, 3, 5, tzinfo=UTC).timestamp() * 1000)


def card(cli, model, options=""):
    """The price in force on each backend."""
    listed = cli.json(f"price list {model} {options}")["prices"]
    return {each["backend"]: each["price"] for each in listed if each["model"] == model}


def test_status_counts_runs_and_what_is_uncertain(cli):
    books = cli.books()
    cli.store(answered(books.run(), 120), timed_out(books.run(500)))
    expected = {"runs": 2, "evidence": 0, "journalBacklogBytes": 0, "uncertain": 1}
    expected |= {"settledMicrousd": 120, "uncertainMicrousd": 500, "servingProcesses": 0}
    assert cli.json("status").items() >= expected.items()
    assert "2 finished" in cli.text("status")


def test_a_run_is_shown_by_its_id_alone(cli):
    books = cli.books(cli.json("org create acme --managed"))
    run = cli.store(answered(books.run(), 120))
    assert cli.json(f"run show {run.id}")["costMicrousd"] == 120
    assert "$0.00012" in cli.text(f"run show {run.id}")
    assert "still in a journal" in cli.refusal(f"run show {books.run().id}")
    assert "no such run" in cli.refusal(f"run show {run.id} --org default")
    assert "no such run" in cli.refusal("run show nonsense")


def test_runs_are_listed_newest_first_in_pages(cli):
    older, newer = (answered(cli.books().run(at_ms=MARCH_MS + n), 1) for n in range(2))
    cli.store(older, newer)
    assert cli.text("run list --limit 1").endswith(f"--cursor {newer.id}\n")
    for flag in ("--cursor", "--before"):
        assert [r["runId"] for r in cli.json(f"run list {flag} {newer.id}")["runs"]] == [older.id]
    assert "not one that this list gave" in cli.refusal("run list --cursor nonsense")


def test_what_is_uncertain_is_listed_in_pages(cli):
    cli.store(*(timed_out(cli.books().run()) for _ in range(2)))
    _, last = cli.json("ledger uncertain")["items"]
    *_, flag, cursor = cli.text("ledger uncertain --limit 1").split()
    for each in (flag, "--after"):
        assert cli.json(f"ledger uncertain {each} {cursor}")["items"] == [last]


def test_verify_fails_when_a_balance_is_wrong(cli):
    cli.store(answered(cli.books().run(), 120))
    assert cli.json("ledger verify")["ok"]
    cli.execute(update(balances).values(settled_microusd=121))
    result = cli.run("ledger verify")
    assert result.exit_code == 1
    assert "settled_microusd is off by +1" in result.stdout


def test_named_runs_are_reconciled_with_actor_and_reason(cli):
    runs = [timed_out(cli.books().run()) for _ in range(3)]
    cli.store(*runs)
    assert all(run.id in cli.text("ledger uncertain") for run in runs)
    done = cli.json(f"ledger reconcile {runs[0].id} {runs[1].id} --cost-usd 0.0002 --reason bill")
    assert (done["count"], done["chargedMicrousd"]) == (2, 400)
    assert [each["subjectId"] for each in cli.json("ledger uncertain")["items"]] == [runs[2].id]
    actor, reason = cli.text(f"run show {runs[0].id}").split()[-2:]
    assert (actor[:3], reason) == ("cli", "bill")
    assert "already" in cli.refusal(f"ledger reconcile {runs[0].id} --release --reason again")


def test_reconciling_in_bulk_takes_a_filter_or_all(cli):
    acme = cli.books(cli.json("org create acme --managed"))
    ours = cli.books()
    cli.store(timed_out(ours.run(model="a")), timed_out(ours.run()), timed_out(acme.run()))
    assert cli.run("ledger reconcile --all --release").exit_code == 2
    assert "one of --release" in cli.refusal("ledger reconcile --all --reason x")
    assert "--all" in cli.refusal("ledger reconcile --release --reason x")
    assert cli.json("ledger reconcile --older-than-hours 1 --release --reason x")["count"] == 0
    assert cli.json("ledger reconcile --model a --reserved --reason x")["chargedMicrousd"] == 500
    assert cli.json("ledger reconcile --all --org acme --release --reason x")["count"] == 1
    assert cli.json("status")["uncertain"] == 1


def test_an_unpriced_run_is_charged_once_its_model_has_a_price(cli):
    cli.store(unpriced(cli.books().run()))
    reconcile = "ledger reconcile --cause UNPRICED_MODEL --priced --reason priced"
    assert "Skipped 1" in cli.text(reconcile)
    cli.text("price set gemini-test --input-usd 1 --output-usd 10")
    assert cli.json(reconcile)["chargedMicrousd"] == 1_000 * 1 + 200 * 10


def test_the_standing_rule_is_set_shown_and_removed(cli):
    assert "--reason" in cli.refusal("ledger rule --after-hours 48 --release")
    cli.text("ledger rule --after-hours 48 --reserved --reason policy")
    assert "48 hours is charged its reservation" in cli.text("ledger rule")
    assert cli.json("ledger rule --remove") is None


def test_usage_is_grouped_over_the_days_asked_for(cli):
    books = cli.books(cli.json("org create =1+1 --managed"))
    cli.store(*(answered(books.run(at_ms=MARCH_MS, model=m), 70) for m in ("a", "a", "b")))
    assert "no usage" in cli.text("usage --from 2026-03-06")
    assert cli.json("usage --to 2026-03-05 --org default")["rows"] == []
    *_, a, _, total = cli.text("usage --by org,model --to 2026-03-05").splitlines()
    assert (a.split()[2:4], total.split()[-2]) == (["a", "2"], "$0.00021")
    (row,) = csv.DictReader(io.StringIO(cli.text("usage --by organization --to 2026-03-31 --csv")))
    assert (row["organization_name"], row["settled_microusd"]) == ("'=1+1", "210")
    assert "not by 'colour'" in cli.refusal("usage --by colour")
    assert "--from" in cli.refusal("usage --from 01/02/2026")
    assert "not both" in cli.refusal("usage --csv --json")


def test_a_known_model_keeps_the_rest_of_its_card_on_each_backend(cli):
    model = "gemini-2.5-pro"
    cli.text(f"price set {model} --backend vertex --cached-usd 0.01")
    before = card(cli, model)
    assert before["vertex"] != before["developer"]
    cli.text(f"price set {model} --input-usd 0.07")
    assert card(cli, model) == {b: c | {"inputMicrousdPerMtok": 70_000} for b, c in before.items()}


def test_a_new_model_needs_both_rates_and_can_be_priced_for_one_organization(cli):
    assert "--output-usd" in cli.refusal("price set mine --input-usd 1")
    cli.text("price set mine --input-usd 1 --output-usd 2 --org default")
    assert card(cli, "mine") == {}
    assert "mine" in cli.text("price list models/mine --org default")
    assert card(cli, "mine", "--org default")["vertex"]["outputMicrousdPerMtok"] == 2_000_000
    assert "no such override" in cli.refusal("price remove mine")
    cli.text("price remove mine --org default")
    assert card(cli, "mine", "--org default") == {}


def test_a_backend_gets_a_price_only_when_both_rates_are_given(cli):
    cli.text("price set mine --backend developer --input-usd 0 --output-usd 0")
    cli.text("price set mine --input-token-limit 1000")
    assert card(cli, "mine").keys() == {"developer"}
    assert "--output-usd" in cli.refusal("price set mine --backend vertex --input-usd 1")
    cli.text("price set mine --backend vertex --input-usd 1 --output-usd 2")
    assert card(cli, "mine")["vertex"]["inputTokenLimit"] == 1000


def test_a_dated_price_waits_for_its_day(cli):
    (later, _) = cli.json("price set mine --input-usd 1 --output-usd 2 --from 2100-01-01")
    assert card(cli, "mine") == {}
    assert "2100-01-01T00:00:00Z" in cli.text("price list --overrides")
    cli.text(f"price remove {later['id']}")
    assert len(cli.json("price list --overrides")) == 1
