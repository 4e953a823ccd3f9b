"""A policy's job, with the real review behind it."""

import json

import msgspec

from learning.calls.worker import Worker
from learning.loop import advance_policy
from learning.policies.changes import POLICY_JOB, find_changed, read_wait, wake_policies
from learning.policies.config import MAX_CONTRACT_VERSION
from learning.policies.deriving import adopt_contract, derive_contract
from learning.policies.policy import load_policy
from learning.policies.status import read_policy
from ledger.runs.charges import Decision
from ledger.runs.reconciliation import Rule, Selection, reconcile_all, set_standing_rule
from tests.desk import simulated
from tests.learning.archive import chat, embedded, picture
from tests.ledger.books import OPERATOR, answered

MINUTE_MS = 60_000


async def look(desk):
    """Do what a worker would a minute later. Give the policy's status if anything woke it."""
    desk.clock.advance(MINUTE_MS)
    changed = await desk.database.read(find_changed, desk.clock())
    await desk.database.write(wake_policies, changed, desk.clock())
    worker = Worker(desk.database, desk.restarted, {POLICY_JOB: advance_policy}, desk.clock)
    await worker.step()
    await worker.finish()
    place = desk.archive.organization_id, desk.archive.policy.id
    status = await desk.database.read(read_policy, OPERATOR, *place, desk.clock())
    desk.archive.policy = await desk.database.read(load_policy, status.id)
    return status if changed else None


def codes(status):
    return [blocker.code for blocker in status.blockers]


async def send(archive, model, *requests):
    """Fill a window with these requests in turn."""
    calls = []
    for number in range(100):
        request = json.loads(requests[number % len(requests)])
        request["contents"][0]["parts"][0]["text"] += f" {model} {number}"
        run = answered(archive.run(model=model), 1)
        reply = b'{"candidates":[{"content":{"parts":[{"text":"Yes"}]},"finishReason":"STOP"}]}'
        calls.append(
            archive.call(json.dumps(request).encode(), lane="learning", run=run, reply=reply)
        )
    await archive.take(*calls)


async def test_a_policy_is_woken_by_what_can_end_its_wait_and_by_nothing_else(desk):
    assert await look(desk) is None
    await desk.archive.fill(1)
    assert await look(desk) is None
    await desk.archive.change(name="Renamed")
    assert "awaiting_traffic" in codes(await look(desk))
    assert await look(desk) is None

    await desk.archive.change(daily_cap_microusd=999)
    await send(desk.archive, "gemini-test", chat("Hello"))
    status = await look(desk)
    assert "even with nothing spent" in status.blockers[0].message
    assert (status.config.validation_evidence_contract.model, status.version) == ("gemini-test", 1)
    assert await look(desk) is None

    desk.models.respond = lambda call: simulated(call) if len(desk.models.sent) > 1 else 504
    await desk.archive.change(daily_cap_microusd=10_000)
    status = await look(desk)
    assert codes(status)[0] == "uncertain_call"
    assert status.blockers[0].next_step.startswith("No standing rule")
    assert await look(desk) is None

    await desk.database.write(set_standing_rule, OPERATOR, Rule(6, "release", "Unbilled."), 0)
    assert "once it is 6 h old" in (await desk.database.read(read_wait, status)).next_step

    decision, sent = Decision("release", "Not on the invoice."), len(desk.models.sent)
    await reconcile_all(desk.database, OPERATOR, None, Selection(), decision, desk.clock())
    status = await look(desk)
    assert (codes(status), len(desk.models.sent)) == (["awaiting_traffic"], sent + 1)
    complete = [phase.name for phase in status.acceptance if phase.complete]
    assert complete == ["enrolment", "coverage", "costs", "results"]


@embedded
async def test_a_derived_contract_follows_the_traffic_and_a_persons_own_stays(desk):
    archive = desk.archive

    async def derived():
        arguments = desk.workshop.keys, archive.policy, desk.clock()
        if contract := await desk.database.read(derive_contract, *arguments):
            archive.policy = await desk.database.write(adopt_contract, archive.policy, contract)
            return msgspec.structs.astuple(contract)
        return None

    assert await derived() is None
    odd = picture("AAAA", mime_type="image/not a type")
    await send(archive, "one", chat("Hello"), picture("AAAA"), odd)
    assert await derived() == (1, "single_turn", "one", ("image/png",), 0, 1)
    assert await derived() is None

    await send(archive, "two", chat("Hello"), chat("Hello", "Hi", "Well?"))
    assert await derived() == (2, "any", "two", (), 0, 0)

    own = msgspec.structs.replace(archive.policy.config.validation_evidence_contract, version=3)
    await archive.change(validation_evidence_contract=own)
    await send(archive, "three", chat("Hello"))
    assert await derived() is None

    # A version past the highest could not be read back, and nor then could the policy.
    for contract in (msgspec.structs.replace(own, version=MAX_CONTRACT_VERSION), None):
        await archive.change(validation_evidence_contract=contract)
    assert await derived() is None
