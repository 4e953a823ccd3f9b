import pytest
from sqlalchemy import select

from learning.evidence.feedback import Feedback
from learning.evidence.members import MissingEvidenceError
from learning.evidence.retention import trim_store
from learning.evidence.tables import sheets
from ledger.clock import DAY_MS, now_ms
from ledger.errors import ConflictError, InvalidError, NotFoundError
from ledger.runs.ids import new_run_id
from tests.learning.archive import embedded


async def test_feedback_given_while_the_run_is_in_a_journal_meets_its_evidence(archive):
    run, record = archive.call()
    await archive.give_feedback(run.id, score=0, corrected_answer="It ships on Friday.")
    await archive.take((run, record))
    assert await archive.feedback(run.id) == Feedback(0, None, "It ships on Friday.")
    assert b"Friday" not in (await archive.rows(select(sheets.c.data)))[0].data


async def test_new_feedback_replaces_the_old(archive):
    member = await archive.admit(archive.submission())
    await archive.give_feedback(member.id, comment="a" * 1_000)
    size = (await archive.progress()).kept_bytes
    await archive.give_feedback(member.id, score=1)
    assert await archive.feedback(member.id) == Feedback(score=1)
    assert (await archive.progress()).kept_bytes < size - 900


@embedded
async def test_feedback_cannot_reach_another_endpoints_run(archive, neighbour):
    run, record = neighbour.call()
    await archive.give_feedback(run.id, score=0)
    await neighbour.take((run, record))
    assert [await each.feedback(run.id) for each in (archive, neighbour)] == [None, None]
    with pytest.raises(NotFoundError):
        await archive.give_feedback(run.id, score=0)


@embedded
async def test_feedback_needs_something_to_say_and_a_run_that_is_kept(archive):
    waiting = archive.run().id
    stored, unkept = await archive.take(archive.call(), archive.call(evidence=None))
    with pytest.raises(InvalidError):
        await archive.give_feedback(stored)
    with pytest.raises(ConflictError, match="not kept"):
        await archive.give_feedback(unkept, score=1)
    with pytest.raises(NotFoundError):
        await archive.give_feedback(new_run_id(archive.place[0], now_ms() - 7 * DAY_MS), score=1)
    for run_id in (stored, waiting):
        await archive.withdraw(run_id=run_id)
        with pytest.raises(MissingEvidenceError, match="withdrawn"):
            await archive.give_feedback(run_id, score=1)


async def test_feedback_whose_run_never_comes_expires(archive):
    receipt = await archive.give_feedback(archive.run().id, comment="Wrong.")
    for at_ms, left in ((receipt.expires_at_ms - 1, 1), (receipt.expires_at_ms, 0)):
        await archive.database.write(trim_store, archive.endpoint_id, at_ms)
        assert await archive.sheet_count() == left
