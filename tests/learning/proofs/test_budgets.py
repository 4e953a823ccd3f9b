import asyncio

import msgspec
import pytest

from learning.calls.model import UncertainCallError
from learning.proofs.continuation import Continuation, continue_budget, read_snapshot
from learning.proofs.groups import attach_proof, list_groups
from learning.proofs.lifecycle import cancel_proof
from learning.proofs.paying import ModelMismatchError
from learning.proofs.reading import read_proof
from ledger.clock import DAY_MS
from tests.learning.archive import embedded
from tests.learning.refusals import code_of
from tests.ledger.books import Books, answered


async def join(study, group_id, budget_microusd=10**6):
    proof_id = await study.create(budget_microusd)
    await study.write(attach_proof, proof_id, group_id)
    await study.amend(proof_id, state="enabled")
    return proof_id


async def shared(study, proof_id):
    return msgspec.to_builtins((await study.read(read_proof, proof_id)).shared_budget)


async def add(study, proof_id, microusd, snapshot=None):
    snapshot = snapshot or await study.read(read_snapshot, proof_id)
    return await study.write(
        continue_budget, proof_id, Continuation(snapshot.snapshot_hash, microusd)
    )


async def test_racing_versions_never_pass_their_shared_ceiling(study):
    group_id = await study.group(12_500, carryover_microusd=2_000)
    versions = [await join(study, group_id) for _ in range(3)]
    study.models.cost_microusd = study.models.hold_microusd
    workers = [study.restarted() for _ in range(4)]
    calls = (study.ask(versions[n % 3], f"step {n}", workers[n % 4]) for n in range(30))
    ends = await asyncio.gather(*calls, return_exceptions=True)
    assert len(study.models.sent) == 10
    assert [e.code for e in ends if isinstance(e, Exception)] == ["shared_budget_reached"] * 20

    study.clock.advance(40 * DAY_MS)
    later = await join(study, group_id)
    assert await code_of(study.ask(later, "afresh")) == "shared_budget_reached"
    assert await shared(study, later) == {
        "groupId": group_id,
        "capMicrousd": 12_500,
        "conservativeExposureMicrousd": 12_000,
        "carryoverMicrousd": 2_000,
        "remainingMicrousd": 500,
        "reservationOverrun": False,
        "studyVersions": 4,
    }


@embedded
async def test_a_settlement_frees_its_surplus_and_an_uncertain_call_stays_reserved(study, first):
    proof_id = await join(study, await study.group(2_050))
    await study.ask(proof_id, "settled")
    assert (await shared(study, proof_id))["remainingMicrousd"] == 1_950
    study.models.respond = lambda _: 504
    with pytest.raises(UncertainCallError):
        await study.ask(proof_id, "lost")
    assert await code_of(study.ask(proof_id, "next")) == "shared_budget_reached"

    books = Books(study.database, first, None)
    await books.store(answered(books.run(key_id=proof_id), 700))
    assert (await shared(study, proof_id))["conservativeExposureMicrousd"] == 1_100


@embedded
async def test_an_overage_is_kept_and_stops_every_version(study):
    group_id = await study.group(10**6)
    one, other = await join(study, group_id), await join(study, group_id)
    study.models.cost_microusd = 1_001
    await study.ask(one, "dear")
    assert await code_of(study.ask(other, "next")) == "reservation_overrun"
    found = await shared(study, other)
    assert (found["reservationOverrun"], found["conservativeExposureMicrousd"]) == (True, 1_001)
    await study.amend(other, state="paused")
    assert await code_of(add(study, other, 1)) == "reservation_overrun"


@embedded
async def test_only_a_paused_proof_is_attached_once_and_a_group_raises_no_cap(study):
    proof_id, roomy = await study.create(1_050), await study.group(10**9)
    await study.amend(proof_id, state="enabled")
    await study.ask(proof_id, "before")
    assert await shared(study, proof_id) is None
    assert await code_of(study.write(attach_proof, proof_id, roomy)) == "study_not_paused"

    await study.amend(proof_id, state="paused")
    attached = await study.write(attach_proof, proof_id, roomy)
    assert (attached.conservative_exposure_microusd, len(study.models.sent)) == (100, 1)
    other = await study.group(5, name="other")
    assert await code_of(study.write(attach_proof, proof_id, other)) == "budget_group_immutable"
    assert await code_of(study.group(10**10)) == "name_taken"
    assert [each.shared_budget.study_versions for each in await study.read(list_groups)] == [0, 1]
    await study.amend(proof_id, state="enabled")
    assert await code_of(study.ask(proof_id, "after")) == "proof_budget_reached"


async def test_a_continuation_adds_money_and_changes_nothing_else(study):
    proof_id = await join(study, await study.group(5_000), budget_microusd=1_000)
    await study.ask(proof_id, "first")
    assert await code_of(add(study, proof_id, 500)) == "study_not_paused"
    policy = await study.amend(proof_id, state="paused")
    before = await study.read(read_snapshot, proof_id)
    assert await code_of(add(study, proof_id, 4_901)) == "shared_budget_reached"

    twins = (add(study, proof_id, 500, before) for _ in range(2))
    ends = await asyncio.gather(*twins, return_exceptions=True)
    assert [each.code for each in ends if isinstance(each, Exception)] == ["snapshot_stale"]
    after = await study.read(read_snapshot, proof_id)
    assert (after.budget_microusd, after.remaining_microusd) == (1_500, 1_400)
    assert [each.snapshot_hash for each in after.supplements] == [before.snapshot_hash]
    changed = ("snapshot_hash", "budget_microusd", "remaining_microusd", "supplements")
    assert msgspec.structs.replace(after, **{n: getattr(before, n) for n in changed}) == before
    assert await study.amend(proof_id, state="paused") == policy
    await study.amend(proof_id, state="enabled")
    assert await code_of(study.ask(proof_id, "second")) == "monthly_cap_reached"
    await study.write(cancel_proof, proof_id)
    assert await code_of(add(study, proof_id, 1)) == "proof_ended"


@embedded
async def test_a_call_under_way_and_then_an_uncertain_one_block_a_continuation(study):
    proof_id, sent, timed_out = await study.create(), asyncio.Event(), asyncio.Event()

    async def hang(_):
        sent.set()
        await timed_out.wait()
        return 504

    study.models.respond = hang
    await study.amend(proof_id, state="enabled")
    call = asyncio.create_task(study.ask(proof_id, "slow"))
    await sent.wait()
    await study.amend(proof_id, state="paused")
    assert await code_of(add(study, proof_id, 1)) == "study_not_idle"
    timed_out.set()
    with pytest.raises(UncertainCallError):
        await call
    assert await code_of(add(study, proof_id, 1)) == "uncertain_charges"


@embedded
async def test_both_the_requested_and_the_executed_model_are_the_pinned_one(study):
    proof_id = await study.create()
    await study.amend(proof_id, state="enabled")
    with pytest.raises(ModelMismatchError, match="asked for gemini-2"):
        await study.ask(proof_id, "other", model="gemini-2.5-pro")
    assert not study.models.sent
    for version in (None, "gemini-3.8-flash-lite"):
        study.models.executed_by = lambda _, v=version: v
        with pytest.raises(ModelMismatchError, match=version or "an unnamed model"):
            await study.ask(proof_id, f"by {version}")
    assert (await study.read(read_proof, proof_id)).exposure.settled_microusd == 200
