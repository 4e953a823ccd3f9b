import pytest

from learning.evaluations.campaigns.faults import FaultsError
from learning.evaluations.campaigns.handoff import hand_off
from learning.evaluations.campaigns.lifecycle import cancel_campaign
from learning.evaluations.campaigns.remediations import list_remediations
from learning.policies.mutations import mutation_of
from learning.release.release import open_candidate, release_in_flight
from learning.skills.publishing import list_skills, publish_skill
from ledger.errors import ConflictError
from tests.learning.archive import embedded
from tests.learning.campaigns.packages import backtest_of, template


def handing(lab, candidate_id, policy):
    keys = lab.keys, lab.workshop.trusted
    return lab.write(hand_off, *keys, candidate_id, policy.id, lab.clock())


async def test_a_candidate_is_released_only_by_hand_and_after_its_backtest(lab):
    policy = await lab.add_policy()
    manual = lab.workshop.signer, lab.org, policy.endpoint_id, "Be brief.", lab.clock()
    await lab.database.write(publish_skill, lab.actor, *manual)
    candidate = (await lab.run()).remediation
    with pytest.raises(ConflictError, match="is proposed"):
        await handing(lab, candidate.id, policy)
    await lab.revise("A later revision, which the backtest must not run.")

    backtest = await lab.run(backtest_of(candidate.id))

    assert (backtest.campaign.agent_revision, backtest.remediation.state) == (1, "validated")
    assert backtest.remediation.test_revision == backtest.campaign.test_revision
    assert [each.data_role for each in backtest.sessions] == ["regression_control", "held_out"]
    assert await lab.database.read(release_in_flight, policy.endpoint_id) is None

    handed = await handing(lab, candidate.id, policy)

    release = await lab.database.read(release_in_flight, policy.endpoint_id)
    text = (await lab.database.read(open_candidate, lab.keys, release)).text
    assert (handed.state, handed.release_id, release.state) == ("handed_off", release.id, "pending")
    assert (text.startswith("Be brief."), text.endswith(candidate.text)) == (True, True)
    assert await handing(lab, candidate.id, policy) == handed
    assert (await lab.read(list_remediations, 10)).items == [handed]
    listing = lab.workshop.trusted, lab.org, policy.endpoint_id, lab.clock()
    assert len(await lab.database.read(list_skills, lab.actor, *listing)) == 1


@embedded
async def test_a_candidate_gets_one_backtest_on_one_held_out_revision(lab):
    candidate_id = (await lab.run()).remediation.id
    backtest = backtest_of(candidate_id)
    with pytest.raises(FaultsError, match=r"tasks\[1\].scenario: .* not held out"):
        await lab.preflight(backtest | {"tasks.1": template()["tasks"][1] | {"task_id": "new"}})
    with pytest.raises(FaultsError, match="needs scenarios that its source did not have"):
        await lab.preflight(backtest | {"tasks.1": ...})

    keyed = mutation_of("a-key-of-sixteen", "launch")
    campaign_id = await lab.launch(backtest, keyed)
    assert await lab.launch(backtest, keyed) == campaign_id
    with pytest.raises(ConflictError, match="is backtesting"):
        await lab.launch(backtest)
    await lab.write(cancel_campaign, campaign_id, lab.clock())
    with pytest.raises(ConflictError, match="is bound to"):
        await lab.launch(backtest | {"tasks.1.scoring.pass_threshold": 10})

    lab.models.respond = lambda _: "No idea."
    assert (await lab.run(backtest)).remediation.state == "rejected"
    with pytest.raises(ConflictError, match="gets one backtest"):
        await lab.launch(backtest)
    with pytest.raises(ConflictError, match="is rejected"):
        await handing(lab, candidate_id, await lab.add_policy())
