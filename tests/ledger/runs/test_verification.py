import pytest
from sqlalchemy import delete, select, update

from ledger.clock import DAY_MS, day_of, now_ms
from ledger.runs import folding, verification
from ledger.runs.folding import fold_old_runs
from ledger.runs.tables import balances, entries, folded_runs, runs, unresolved
from tests.ledger.books import answered, refused, timed_out

DAMAGE = [
    (update(balances).values(settled_microusd=balances.c.settled_microusd + 1), "is off by +1"),
    (update(balances).values(input_tokens=0), "input_tokens is off by -1000"),
    (delete(balances), "runs is off by"),
    (delete(folded_runs), "settled_microusd is off by +5"),
    (delete(runs).filter_by(status="completed"), "settled_microusd is off by +70"),
    (delete(runs).filter_by(status="interrupted"), "has no record"),
    (update(runs).values(settled_microusd=1), "differs from its record"),
    (update(runs).values(record=b"\xc1"), "cannot be read"),
    (delete(unresolved), "differ from the list"),
    (update(unresolved).values(uncertain_microusd=1), "differ from the list"),
    (delete(entries).filter_by(kind="uncertain"), "has no entry"),
    (update(entries).values(uncertain_microusd=1), "no entry has the uncertain amount"),
]


async def test_each_kind_of_damage_is_found_and_named(books, operator):
    old = answered(books.run(at_ms=now_ms() - 9 * DAY_MS), 5)
    await books.store(old, answered(books.run(), 70), refused(books.run()), books.run())
    await books.database.write(fold_old_runs, day_of(now_ms()) - 1)
    sound = await books.verify()
    assert (sound.ok, sound.runs, sound.entries, sound.unresolved) == (True, 3, 2, 1)

    def verify_damaged(tx, damage):
        with tx.begin_nested() as savepoint:
            tx.execute(damage)
            found = verification.verify_ledger(tx, operator)
            savepoint.rollback()
        return found

    for damage, problem in DAMAGE:
        found = await books.database.write(verify_damaged, damage)
        assert not found.ok
        assert any(problem in each.problem for each in found.mismatches), (problem, found)


async def test_every_mismatch_is_counted_and_the_first_are_listed(books):
    await books.store(*(answered(books.run(at_ms=now_ms() - n * DAY_MS), 2) for n in range(1_100)))
    assert await books.totals() == (1_100, 2_200, 0)
    await books.execute(update(runs).values(status="failed"))

    found = await books.verify()

    assert (found.mismatch_count, len(found.mismatches)) == (1_100, 100)


@pytest.mark.parametrize("batch_size", [1, 1_000])
async def test_folding_keeps_the_totals_and_every_unresolved_or_recent_run(
    books, monkeypatch, batch_size
):
    monkeypatch.setattr(folding, "BATCH_SIZE", batch_size)
    today = day_of(now_ms())
    midnight_ms = today * DAY_MS
    doubtful = timed_out(books.run(500, at_ms=midnight_ms - 9))
    recent = answered(books.run(at_ms=midnight_ms), 1)
    await books.store(
        doubtful, recent, *(answered(books.run(at_ms=midnight_ms - 1), 10) for _ in "ab")
    )
    before = await books.usage("day")

    while count := await books.database.write(fold_old_runs, today):
        assert count <= batch_size

    assert {row.id for row in await books.rows(select(runs))} == {doubtful.id, recent.id}
    assert await books.usage("day") == before
    await books.reconcile([doubtful.id], "reserved")
    assert await books.database.write(fold_old_runs, today) == 1
    assert await books.totals() == (4, 521, 0)
