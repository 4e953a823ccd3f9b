import asyncio
import json

import pytest

from learning.calls.ceilings import set_ceilings
from learning.calls.model import BudgetEmptyError, UncertainCallError
from learning.evaluations.analysis import opening
from learning.evaluations.analysis.catalog import list_analyses, read_analysis
from learning.evidence.exchange import Exchange
from learning.policies.agents import create_agent
from learning.policies.contracts import (
    STARTER,
    install_starter_contract,
    list_contracts,
    set_contract_state,
)
from learning.policies.enrolment import enable_learning
from learning.release.traffic import Traffic
from ledger.accounts.bindings import create_binding
from ledger.accounts.endpoints import create_endpoint
from ledger.budgets.caps import CapChange
from ledger.runs.charges import Decision
from ledger.runs.reconciliation import Selection, reconcile_all
from tests.desk import simulated
from tests.learning.archive import Archive, chat, embedded
from tests.learning.evaluations.bureau import KEPT, SCORED, event_with, inline, reply_with
from tests.learning.refusals import code_of
from tests.ledger.books import OPERATOR

ANSWER = json.dumps(reply_with({"text": "Yes."})).encode()


async def test_a_window_is_exact_and_what_it_leaves_carries_forward(bureau):
    older, newer = await bureau.stock(2), await bureau.stock(3)
    await bureau.submit(event_with())
    assert await code_of(bureau.request()) == "window_incomplete"

    first = await bureau.request(trajectoryTarget=3)
    assert await code_of(bureau.request(trajectoryTarget=3)) == "window_incomplete"
    newest = await bureau.stock(1)
    twins = (bureau.request(trajectoryTarget=3) for _ in range(2))
    outcomes = await asyncio.gather(*twins, return_exceptions=True)

    (second,) = [each for each in outcomes if isinstance(each, str)]
    assert (await bureau.trajectories(first, 2)).keys() == newer.keys()
    assert (await bureau.trajectories(second)).keys() == (older | newest).keys()
    assert list(await bureau.trajectories(limit=4)) == [*older, *newer, *newest][::-1]
    page = await bureau.read(list_analyses, 1)
    rest = await bureau.read(list_analyses, 1, page.next_cursor)
    assert [each.items[0].window_id for each in (page, rest)] == [second, first]
    assert bureau.models.sent == []


async def test_failures_are_grouped_with_their_lineage_agents_and_remedy(bureau, monkeypatch):
    monkeypatch.setattr(opening, "WINDOW_SIZE", 8)
    agent = await bureau.write(create_agent, "desk", bureau.tenant.endpoint_id, True)
    rights = await bureau.stock(20, "missing_field")
    wrong = {name for name, is_right in rights.items() if not is_right}
    unanswered = (await bureau.submit(event_with(**KEPT, geminiResponse={}))).event_id

    window = await bureau.analyse(trajectoryTarget=21)

    summary = window.summary
    assert (window.status, summary.failed, summary.insufficient_evidence) == (
        "completed",
        len(wrong),
        1,
    )
    assert summary.failed_checks == {"coverage": 1, "runtime_failure": 1}
    assert await bureau.settled() == {window.window_id: window.cost_microusd}
    assert window.cost_microusd == 450 * len(bureau.models.sent)
    (family,) = await bureau.failures()
    assert (set(family.trajectory_ids), family.severe_count) == (wrong, len(wrong))
    assert (family.affected_agent_ids, family.remediation_state) == ([agent.id], "proposed")
    assert "nothing supports" in family.consequence
    assert [rule.family_ids for rule in await bureau.rules(window.window_id)] == [
        [family.family_id]
    ]
    found = await bureau.trajectories(window.window_id)
    verdicts = {name: "pass" if is_right else "fail" for name, is_right in rights.items()}
    verdicts[unanswered] = "insufficient_evidence"
    assert {name: each.analysis.verdict for name, each in found.items()} == verdicts
    one = found[min(wrong)]
    assert (one.agent_id, one.provenance.source, one.data_role) == (agent.id, "sidecar", "source")
    assert (one.analysis.findings[0].family_id, len(one.analysis.checks)) == (family.family_id, 6)
    assert one.analysis.judge.rubric_version == STARTER.hash

    await bureau.withdraw(everything=True)
    (family,) = await bureau.failures()
    assert (family.name, family.limitation, await bureau.rules()) == (None, "withdrawn", [])
    assert (await bureau.trajectories())[one.trajectory_id].analysis.findings[0].summary is None
    again = await bureau.analyse(reprocessWindowId=window.window_id)
    assert (again.failure.code, again.cost_microusd) == ("insufficient_evidence", 0)
    assert (again.summary.insufficient_evidence, again.proposed_contract_id) == (21, None)


async def test_a_scope_takes_its_own_trajectories_and_each_stays_on_its_binding(bureau):
    binding = await bureau.write(create_binding, "own", "byok")
    own = await bureau.write(create_endpoint, "own", binding.id)
    agent = await bureau.write(create_agent, "one of several", own.id, False)
    of_agent, of_own = (
        await bureau.stock(2, agentId=agent.id),
        await bureau.stock(3, endpointId=own.id),
    )
    managed = await bureau.stock(2)
    scopes = [
        ({"mode": "agents", "organizationAgentIds": [agent.id]}, of_agent),
        ({"mode": "endpoints", "endpointIds": [own.id]}, list(of_own)[1:]),
        ({"mode": "organization"}, [next(iter(of_own)), *managed]),
    ]
    for scope, expected in scopes:
        window = await bureau.analyse(scope=scope, trajectoryTarget=len(expected))
        assert (await bureau.trajectories(window.window_id)).keys() == set(expected)

    for call in bureau.models.sent:
        on_own = {each in of_agent | of_own for each in call.member_ids}
        assert on_own == {call.binding_id == binding.id}
    unknown, empty = {"mode": "endpoints", "endpointIds": ["other"]}, {"mode": "agents"}
    assert await code_of(bureau.request(scope=unknown)) == "not_found"
    assert await code_of(bureau.request(scope=empty)) == "invalid_request"


async def test_analysis_reads_nothing_reserved_and_takes_nothing_from_learning(
    bureau, installation, first
):
    await bureau.write(enable_learning, first.endpoint_id, 0, 0)
    archive = await Archive.open(installation, first)
    learning = await archive.take(*(archive.call(lane="learning", reply=ANSWER) for _ in range(2)))
    seen_locally = Exchange(
        chat("Observed"), None, archive.session("learning"), 200, "unary", ANSWER
    )
    learning.append((await archive.admit(archive.submission(exchange=seen_locally))).id)
    await archive.take(archive.call(chat("Held out"), lane="held_out", reply=ANSWER))
    await archive.admit(archive.submission(chat("A reference"), calibration=True))
    before = await archive.progress()
    for text in ("Held out", "A reference"):
        await bureau.submit(event_with(**KEPT, geminiRequest=json.loads(chat(text))))
    reported = await bureau.stock(1)

    assert await code_of(bureau.request(trajectoryTarget=5)) == "window_incomplete"
    window = await bureau.analyse(trajectoryTarget=4)

    assert (await bureau.trajectories()).keys() == {*learning, *reported}
    assert window.summary.passed == 4
    sent = b"".join(call.body for call in bureau.models.sent)
    assert [each in sent for each in (b"Question", b"Held out", b"A reference")] == [1, 0, 0]
    after = await archive.progress()
    assert (after.partial_batch, after.lanes.learning) == (before.partial_batch, 3)
    seen = await bureau.database.read(
        lambda tx: Traffic(tx, bureau.keys, archive.policy, bureau.clock()).between(0, 99)
    )
    assert [each.source for each in seen] == ["gateway", "gateway", "observed", "gateway"]


async def test_a_window_stops_at_its_ceiling_and_a_retry_pays_for_nothing_twice(bureau):
    await bureau.stock(17, "missing_field")
    stopped = await bureau.analyse(trajectoryTarget=17, maximumCredits=5)
    retry = {"retryWindowId": stopped.window_id}

    assert (stopped.failure.code, stopped.cost_microusd) == ("ceiling_reached", 450)
    assert stopped.summary.insufficient_evidence in (1, 16)
    assert await code_of(bureau.request(**retry)) == "ceiling_reached"
    assert await code_of(bureau.request(**retry, trajectoryTarget=3)) == "invalid_request"

    done = await bureau.analyse(**retry, maximumCredits=50)

    assert (done.window_id, done.status, done.failure) == (stopped.window_id, "completed", None)
    bodies = [call.body for call in bureau.models.sent]
    assert len(bodies) == len(set(bodies)) == 3
    assert await code_of(bureau.request(**retry, maximumCredits=99)) == "window_finished"


@embedded
async def test_a_window_waits_out_the_operators_ceiling_and_tries_one_part_meanwhile(
    bureau, monkeypatch
):
    monkeypatch.setattr(opening, "WINDOW_SIZE", 1)
    quote, quoted = bureau.models.quote, []
    monkeypatch.setattr(bureau.models, "quote", lambda *call: quoted.append(call) or quote(*call))
    await bureau.stock(3)
    await bureau.write(set_ceilings, CapChange(daily_microusd=0), bureau.clock())
    window_id = await bureau.request(trajectoryTarget=3)
    with pytest.raises(BudgetEmptyError, match="daily ceiling"):
        await bureau.advance(window_id)
    assert len(quoted) == 1

    await bureau.write(set_ceilings, CapChange(daily_microusd=10**6), bureau.clock())

    assert (await bureau.advance(window_id)).status == "completed"


@embedded
async def test_an_uncertain_call_holds_its_window_until_it_is_reconciled(bureau):
    await bureau.stock(2)
    bureau.models.respond = lambda _: 504
    window_id = await bureau.request(trajectoryTarget=2)
    for _ in range(2):
        with pytest.raises(UncertainCallError):
            await bureau.advance(window_id)
    waiting = await bureau.read(read_analysis, window_id)
    assert (waiting.maximum_credits, waiting.uncertain_microusd) == (5_000, 1_000)
    assert await code_of(bureau.request(reprocessWindowId=window_id)) == "window_running"

    bureau.models.respond = simulated
    decision = Decision("release", "Not on the invoice.")
    await reconcile_all(
        bureau.database, OPERATOR, bureau.org, Selection(), decision, bureau.clock()
    )

    assert (await bureau.analyse(retryWindowId=window_id)).summary.passed == 2
    assert len(bureau.models.sent) == 2


async def test_a_proposal_binds_later_decisions_once_it_is_activated_and_no_earlier_one(bureau):
    async def move(window, state):
        return await bureau.write(set_contract_state, window.proposed_contract_id, state)

    await bureau.stock(1)
    plain = await bureau.analyse(trajectoryTarget=1)
    earlier = await bureau.submit(event_with(inline(), **SCORED))
    pictured = await bureau.analyse(trajectoryTarget=1)
    proposals = sorted(await bureau.read(list_contracts), key=lambda each: each.version)
    assert [(c.version, c.state, c.window_id) for c in proposals] == [
        (1, "proposed", plain.window_id),
        (2, "proposed", pictured.window_id),
    ]
    assert await code_of(move(plain, "retired")) == "invalid_transition"
    await move(plain, "rejected")
    assert await code_of(move(plain, "active")) == "invalid_transition"
    repeated = await bureau.analyse(reprocessWindowId=plain.window_id)
    assert repeated.proposed_contract_id == plain.proposed_contract_id

    active = await move(pictured, "active")
    starter = await bureau.write(install_starter_contract)

    assert await code_of(move(pictured, "rejected")) == "invalid_transition"
    assert len((await bureau.finish(earlier.event_id)).semantic.dimensions) == 3
    later = await bureau.score(event_with(**SCORED))
    assert later.semantic.dimensions[-1].dimension == "image-grounding"
    again = await bureau.analyse(reprocessWindowId=pictured.window_id)
    assert (again.judge.contract_id, again.judge.rubric_version) == (active.id, active.hash)
    assert again.membership_hash == pictured.membership_hash
    assert await bureau.read(read_analysis, pictured.window_id) == pictured
    await move(pictured, "retired")
    assert (await bureau.submit(event_with(**SCORED))).semantic.judge.contract_id == starter.id
    assert await bureau.event(later.event_id) == later
