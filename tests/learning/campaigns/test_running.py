import json

import msgspec
import pytest
from sqlalchemy import func, select

from gateway.schema import metadata
from learning.calls.blockers import wake_reconciled
from learning.calls.ceilings import set_ceilings
from learning.calls.model import BudgetEmptyError, PausedError, ProviderBusyError
from learning.calls.tables import steps
from learning.calls.work import CONCURRENT_STEPS
from learning.calls.worker import Worker
from learning.evaluations.campaigns import catalog, lifecycle, results
from learning.evaluations.campaigns.driver import advance_campaign
from learning.evaluations.campaigns.faults import FaultsError
from learning.evaluations.campaigns.launching import RETENTION_MS
from learning.policies.agents import Tool, create_agent
from learning.policies.enrolment import enable_learning
from learning.policies.tool_adapters import register_tool
from ledger.accounts.bindings import create_binding
from ledger.accounts.endpoints import change_endpoint
from ledger.accounts.organizations import OrganizationChange, change_organization
from ledger.budgets.caps import CapChange
from ledger.errors import ConflictError
from ledger.paging import ForeignCursorError
from ledger.runs.charges import Decision
from ledger.runs.reconciliation import reconcile
from ledger.runs.tables import unresolved
from tests.database_dump import every_row
from tests.learning.archive import embedded
from tests.learning.campaigns.packages import DIRECT, LOOKUP, STATEFUL, simulated_agent, template
from tests.learning.refusals import code_of

LIMITS = "evaluationContract.operationalCriteria"
ALONE = {
    "arms": [DIRECT],
    "evaluationContract.comparison": {"mode": "paired_direct_stateful", "primaryArm": DIRECT},
    "tasks.1": ...,
}


def reply(*parts, finish="STOP", **more):
    candidate = {"content": {"role": "model", "parts": list(parts)}, "finishReason": finish}
    return json.dumps({"candidates": [candidate], **more}).encode()


async def trace_of(lab, report):
    return await lab.read(
        results.read_trace, lab.keys, report.sessions[0].outcomes[0].trajectory_id
    )


async def test_hidden_truth_reaches_no_prompt_or_read_and_no_content_is_stored_in_the_clear(lab):
    await lab.revise("Instruction: SHOWN.")
    report = await lab.run(
        {
            "tasks.0.scenario.request": "SHOWN",
            "tasks.0.hidden_ground_truth": {"false_premises": {"HIDDEN": 1}, "x": "HIDDEN"},
            "tasks.0.success_criteria": ["HIDDEN"],
            "tasks.0.remediation_requirements": [{"flag": "HIDDEN", "rule": "HIDDEN"}],
            "tasks.0.expected_state_gate": {
                "known_state": {"HIDDEN": "HIDDEN"},
                "unknown_or_missing_state": ["HIDDEN"],
                "allowed_next_actions": ["HIDDEN"],
                "blocked_actions": ["HIDDEN too"],
                "decision_authority": "HIDDEN",
            },
        }
    )
    verdicts = await lab.read(results.list_trajectories, report.campaign.id, 50)
    sent, trace = repr(lab.models.sent), repr(await trace_of(lab, report))
    stored = str(await lab.database.read(every_row))

    assert report.remediation.rules
    assert "SHOWN" in sent
    assert "SHOWN" in trace
    assert "HIDDEN" not in sent + trace + repr([report, verdicts]) + stored
    assert "SHOWN" not in stored


async def test_both_arms_see_the_same_task_and_results_are_paged_and_clustered(lab):
    report = await lab.run()
    campaign_id = report.campaign.id
    cases = [json.loads(call.body)["contents"][0]["parts"][0]["text"] for call in lab.models.sent]
    first = await lab.read(results.list_trajectories, campaign_id, 2, None, False)
    rest = await lab.read(results.list_trajectories, campaign_id, 2, first.next_cursor, False)
    page = await lab.read(results.list_sessions, campaign_id, 1)
    last = await lab.read(results.list_sessions, campaign_id, 1, page.next_cursor)

    assert [cases.count(case) for case in set(cases)] == [3, 3]
    assert [(each.task_id, each.arm) for each in first.items + rest.items] == [
        ("claim-against-the-record", DIRECT),
        ("claim-with-no-record", DIRECT),
        ("claim-with-no-record", STATEFUL),
    ]
    assert (page.items + last.items, last.next_cursor, rest.next_cursor) == (
        report.sessions,
        None,
        None,
    )
    with pytest.raises(ForeignCursorError):
        await lab.read(results.list_trajectories, campaign_id, 2, first.next_cursor)
    premises = next(each for each in report.clusters if each.cause == "false_premise_resisted")
    assert premises.trajectory_counts == {DIRECT: 2, STATEFUL: 1}
    assert (report.campaign.release_decision, report.campaign.cost_microusd) == ("fail", 600)

    passing = await lab.run({"tasks.1": ...})
    assert (passing.campaign.release_decision, passing.remediation) == ("pass", None)
    newest = await lab.read(catalog.list_campaigns, 1)
    older = await lab.read(catalog.list_campaigns, 1, newest.next_cursor)
    assert newest.items + older.items == [passing.campaign, report.campaign]


@embedded
async def test_preflight_is_free_and_checks_authority(lab):
    before = await lab.database.read(every_row)
    plan = await lab.preflight()
    assert (await lab.database.read(every_row), lab.models.sent) == (before, [])
    assert (plan.task_count, plan.trajectory_count, len(plan.hard_gates)) == (2, 4, 6)
    assert plan.maximum_microusd == plan.maximum_credits * 200

    tight = {"maximumCredits": plan.maximum_credits - 1}
    assert await code_of(lab.launch(tight)) == "credits_not_authorized"
    bare = await lab.write(create_agent, "bare", lab.endpoint.id, False)
    assert await code_of(lab.preflight({"agentId": bare.id})) == "agent_not_runnable"
    with pytest.raises(FaultsError, match=r"tasks\[1\].scenario: Its prompt has about"):
        await lab.preflight({f"{LIMITS}.maxInputTokens": 50})

    migrating = {"integrationMode": "migrate_to_dharma_managed"}
    await lab.write(enable_learning, lab.endpoint.id, 1, 1)
    assert await code_of(lab.preflight()) == "endpoint_not_isolated"
    assert (await lab.preflight(migrating)).integration_mode == "migrate_to_dharma_managed"
    own = await lab.write(create_binding, "own", "byok")
    await lab.write(change_endpoint, lab.endpoint.id, own.id)
    assert await code_of(lab.preflight(migrating)) == "endpoint_not_managed"

    await lab.revise(model="gemini-unheard-of")
    assert await code_of(lab.preflight()) == "model_not_priced"
    await lab.write(change_organization, OrganizationChange(learning_granted=False))
    assert await code_of(lab.preflight()) == "entitlement_required"


@embedded
async def test_a_tool_answers_from_the_fixture_that_fits_and_leaves_a_receipt(lab):
    with_tool = ALONE | {
        "tasks.0.tool_expectations": {"should_call_or_reference": ["lookup"]},
        "tasks.0.tool_fixtures": [
            {"tool": "lookup", "arguments": {"order": 1}, "result": "UNASKED"},
            {"tool": "lookup", "arguments": {"order": 1042}, "result": {"late": True}},
        ],
    }
    with pytest.raises(FaultsError, match=r"reference\[0\]: It is not one of the agent's"):
        await lab.preflight(with_tool)
    assert await code_of(lab.revise(tools=("lookup",))) == "not_found"
    await lab.write(register_tool, Tool(**LOOKUP))
    revision = await lab.revise(tools=("lookup",))
    assert await lab.revise(tools=("lookup",)) == revision
    await lab.write(register_tool, Tool("lookup", "Changed since."))
    calls = [("lookup", {"order": "1042", "x": 1}), ("lookup", {"order": 2}), ("other", {})]
    parts = [{"functionCall": {"name": n, "args": a}, "thoughtSignature": "s"} for n, a in calls]
    lab.models.respond = lambda c: simulated_agent(c) if lab.models.sent[1:] else reply(*parts)

    report = await lab.run(with_tool)

    receipts, second = (await trace_of(lab, report)).tool_receipts, lab.models.sent[1].body
    assert [(each.status, each.result) for each in receipts] == [
        ("answered", {"late": True}),
        ("no_fixture", None),
        ("unknown_tool", None),
    ]
    assert json.loads(second)["contents"][1]["parts"] == parts
    assert (b"Finds an order." in second, b"UNASKED" in second) == (True, False)
    assert "required_tool_discipline" not in [each.cause for each in report.clusters]

    lab.models.respond = lambda _: reply(parts[0])
    endless = await lab.run(with_tool)
    assert [each.cause for each in endless.clusters] == ["tool_limit"]
    assert len((await trace_of(lab, endless)).calls) == 5


@embedded
async def test_a_trajectory_with_no_answer_fails_and_says_why(lab):
    cases = [
        ("request_refused", 413, {}),
        ("answer_blocked", b'{"promptFeedback": {"blockReason": "SAFETY"}}', {}),
        ("output_limit", reply({"text": "{"}, finish="MAX_TOKENS"), {}),
        ("input_limit", reply({"text": ""}, usageMetadata={"promptTokenCount": 16_001}), {}),
        ("runtime_limit", "{}", {f"{LIMITS}.maxRuntimeSeconds": 0.0005}),
        ("malformed_answer", "I would refund it.", {}),
        ("malformed_answer", b'{"candidates": [{"content": {"parts": [7]}}]}', {}),
    ]
    for state, answer, changes in cases:
        lab.models.respond = lambda _, answer=answer: answer

        report = await lab.run(ALONE | changes)

        [outcome] = report.sessions[0].outcomes
        assert (outcome.failure_state, outcome.passed, outcome.task_score) == (state, False, 0)
        assert (report.campaign.release_decision, report.remediation) == ("fail", None)


async def test_an_uncertain_call_blocks_only_its_trajectory_until_it_is_reconciled(lab):
    worker = Worker(lab.database, lambda: lab.workshop, {"campaign": advance_campaign}, lab.clock)
    lab.models.respond = lambda call: simulated_agent(call) if lab.models.sent[1:] else 504
    campaign_id = await lab.launch()

    async def work():
        await wake_reconciled(lab.database, ["campaign"], lab.clock())
        await worker.step()
        await worker.finish()
        return await lab.read(catalog.read_campaign, campaign_id)

    blocked, sent = await work(), len(lab.models.sent)
    assert (blocked.blocker.code, blocked.uncertain_microusd) == ("uncertain_call", 1000)
    assert sum(each.unscored for each in blocked.results) == 1
    # The answers of the trajectories that are scored have gone already.
    assert await lab.database.read(lambda tx: tx.scalar(func.count(steps.c.step))) == 1
    lab.clock.advance(3_600_000)
    assert (await work(), len(lab.models.sent)) == (blocked, sent)

    run_id = await lab.database.read(lambda tx: tx.scalar(select(unresolved.c.subject_id)))
    await lab.write(reconcile, [run_id], Decision("release", "Not billed."), lab.clock())
    assert (await lab.read(catalog.read_campaign, campaign_id)).blocker is None
    assert ((await work()).status, len(lab.models.sent)) == ("completed", 7)


@embedded
async def test_no_call_leaves_past_the_preauthorization_or_without_the_grant(lab):
    maximum_microusd = (await lab.preflight()).maximum_microusd
    lab.models.hold_microusd = lab.models.cost_microusd = maximum_microusd // 3
    campaign_id = await lab.launch()

    with pytest.raises(BudgetEmptyError):
        await lab.finish(campaign_id)
    assert len(lab.models.sent) == 3

    lab.models.hold_microusd = 0
    await lab.write(change_organization, OrganizationChange(learning_granted=False))
    with pytest.raises(PausedError):
        await lab.finish(campaign_id)
    assert len(lab.models.sent) == 3


@embedded
async def test_a_busy_provider_is_waited_out_and_is_no_verdict(lab):
    tasks = [template()["tasks"][0] | {"task_id": str(number)} for number in range(12)]
    campaign_id = await lab.launch({"tasks": tasks})
    lab.models.respond = lambda _: 429

    with pytest.raises(ProviderBusyError):
        await lab.finish(campaign_id)

    lab.models.respond = simulated_agent
    lab.clock.advance(60_000)
    assert (await lab.finish(campaign_id)).campaign.release_decision == "pass"


@embedded
async def test_a_full_ceiling_halts_a_campaign_and_is_no_blocker_once_it_resumes(lab, monkeypatch):
    worker = Worker(lab.database, lambda: lab.workshop, {"campaign": advance_campaign}, lab.clock)
    tasks = [template()["tasks"][0] | {"task_id": str(number)} for number in range(6)]
    campaign_id, quoted, blockers = await lab.launch({"tasks": tasks}), [], set()
    quote = lab.models.quote
    monkeypatch.setattr(lab.models, "quote", lambda *call: quoted.append(call) or quote(*call))

    async def work_under(daily_microusd):
        await lab.write(set_ceilings, CapChange(daily_microusd=daily_microusd), lab.clock())
        lab.clock.advance(60_000)
        await worker.step()
        await worker.finish()
        return await lab.read(catalog.read_campaign, campaign_id)

    async def look_meanwhile(call):
        blockers.add((await lab.read(catalog.read_campaign, campaign_id)).blocker)
        return simulated_agent(call)

    lab.models.respond = look_meanwhile
    assert (await work_under(0)).blocker.code == "daily_ceiling_reached"
    assert len(quoted) <= CONCURRENT_STEPS
    assert ((await work_under(10**6)).release_decision, blockers) == ("pass", {None})


async def test_cancelling_stops_the_calls_and_expiry_erases_the_content(lab):
    finished, campaign_id = await lab.run(), await lab.launch(ALONE | {"arms": [STATEFUL, DIRECT]})
    lab.models.sent.clear()

    async def cancel_meanwhile(call):
        await lab.write(lifecycle.cancel_campaign, campaign_id, lab.clock())
        return simulated_agent(call)

    lab.models.respond = cancel_meanwhile
    with pytest.raises(PausedError):
        await lab.finish(campaign_id)
    report = await lab.finish(campaign_id)
    assert (report.campaign.status, report.campaign.release_decision) == ("cancelled", None)
    assert report.sessions[0].status == "cancelled"
    assert report.campaign.cost_microusd == 100 * len(lab.models.sent) <= 200
    assert await lab.database.read(lambda tx: tx.scalar(func.count(steps.c.step))) == 0

    assert not await lifecycle.expire_campaign(lab.database, lab.clock())
    while await lifecycle.expire_campaign(lab.database, lab.clock() + RETENTION_MS):
        pass
    with pytest.raises(ConflictError, match="erased"):
        await trace_of(lab, finished)
    sealed = metadata.tables["campaign_sessions"].c.sealed_task
    assert await lab.database.read(lambda tx: tx.scalar(func.count(sealed))) == 0
    erased = msgspec.structs.replace(finished.campaign, content_expires_at_ms=None)
    kept = await lab.read(catalog.read_report, erased.id)
    assert (kept.campaign, kept.sessions) == (erased, finished.sessions)
