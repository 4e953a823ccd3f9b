from ledger.accounts.onboarding import NewTenant
from tests.learning.archive import Archive, chat

ENABLE = "learning enable --consent-to-store-content --daily-cap-usd 1 --monthly-cap-usd 2"


def test_evidence_is_counted_shown_and_withdrawn(cli):
    async def fill(installation):
        tenant = NewTenant(cli.first["organizationId"], cli.first["endpointId"], "", "")
        archive = await Archive.open(installation, tenant)
        await archive.fill(104)
        (run_id,) = await archive.take(archive.call(chat("Private"), lane="held_out"))
        await archive.give_feedback(run_id, comment="Rude")
        return run_id

    assert "not enrolled" in cli.refusal("evidence status")
    cli.text(ENABLE)
    run_id = cli.opened(fill)
    assert "104 learning, 1 held out" in cli.text("evidence status")
    assert "queued" in cli.text("evidence windows")
    assert all(word in cli.text(f"evidence show {run_id}") for word in ("Private", "Rude"))

    assert "exactly one" in cli.refusal("evidence withdraw")
    assert cli.json(f"evidence withdraw --run {run_id}")["status"] == "erased"
    assert "withdrawn" in cli.refusal(f"evidence show {run_id}")
    assert "Erased 104 requests" in cli.text("evidence withdraw --everything")
    assert cli.json("evidence status")["keptBytes"] == 0
