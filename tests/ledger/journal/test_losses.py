"""Journals whose hosts go silent, and what happens when they come back."""

import shutil

import pytest

from ledger.budgets.purse import Purse
from ledger.budgets.slice import CapReachedError
from ledger.clock import DAY_MS, now_ms
from ledger.errors import ForbiddenError
from ledger.journal.intake import any_journal_silent, give_up_journals
from ledger.runs.reconciliation import Rule, apply_standing_rule, set_standing_rule
from tests.ledger.books import PromptWriter, answered, record_of, retried, timed_out


class Host:
    def __init__(self, books):
        self.writer = PromptWriter(books.root, 2**30)
        self.purse = Purse(books.database, self.writer.id, now_ms)

    async def die(self):
        await self.purse.close()
        self.writer.close()


@pytest.fixture
async def host(books):
    """It has leased 1,900 of a cap of 10,000, and the drain has seen one open run of 1,000."""
    await books.set_cap(10_000)
    host = Host(books)
    host.hold = await host.purse.reserve([books.cap], 1_000, 5)
    host.run = books.run(hold=host.hold)
    host.writer.open_run(record_of(host.run))
    await books.drain()
    return host


async def standing(books):
    budget = await books.budget()
    return budget.settled_microusd, budget.uncertain_microusd, budget.held_microusd


async def test_a_drained_journal_gives_back_what_it_never_spent(books, host):
    assert await books.database.write(give_up_journals, now_ms() - 60_000) == []
    await host.die()
    assert await standing(books) == (0, 0, 1_900)
    await books.drain()
    assert await standing(books) == (0, 1_000, 0)


async def test_a_journal_is_silent_from_its_last_check_in_until_it_is_given_up(books, host):
    assert not await books.database.read(any_journal_silent, now_ms() - 60_000)
    assert await books.database.read(any_journal_silent, now_ms() + 1)
    await books.give_up()
    assert not await books.database.read(any_journal_silent, now_ms() + 1)


async def test_a_lost_slice_counts_in_full_until_the_operator_reconciles_it(books, host, operator):
    await host.die()
    shutil.rmtree(host.writer.folder)

    assert await books.give_up() == [host.writer.id]

    assert await books.give_up() == []
    assert await standing(books) == (0, 1_900, 0)
    assert await books.totals() == (1, 0, 1_000)
    other = Purse(books.database, "other", now_ms)
    with pytest.raises(CapReachedError):
        await other.reserve([books.cap], 8_101, 5)
    await other.close()

    await books.database.write(set_standing_rule, operator, Rule(1, "release", "policy"), 0)
    await books.database.write(apply_standing_rule, now_ms() + DAY_MS)
    (lost,) = await books.uncertain(reason="JOURNAL_LOST")
    assert (lost.subject, lost.uncertain_microusd, lost.receipt) == ("slice", 900, None)
    with pytest.raises(ForbiddenError):
        await books.reconcile([lost.subject_id], "release", actor=books.admin)
    await books.reconcile([lost.subject_id], "cost", 40)
    assert await standing(books) == (40, 0, 0)
    assert await books.totals() == (1, 40, 0)


async def test_a_byok_organizations_lost_slice_is_its_own_to_reconcile(neighbour):
    await neighbour.set_cap(10_000)
    host = Host(neighbour)
    await host.purse.reserve([neighbour.cap], 1_000, 5)
    await host.die()
    await neighbour.give_up()

    (lost,) = await neighbour.uncertain(reason="JOURNAL_LOST")
    assert lost.funding == "byok"
    await neighbour.reconcile([lost.subject_id], "release", actor=neighbour.admin)
    assert await standing(neighbour) == (0, 0, 0)


@pytest.mark.parametrize("resolution", [None, "release", "reserved"])
async def test_a_returning_journals_records_replace_what_stood_in(books, host, resolution):
    await books.give_up()
    if resolution:
        await books.reconcile([each.subject_id for each in await books.uncertain()], resolution)
    host.writer.close_run_with_content(record_of(answered(host.run, 70), evidence=b"sealed"))
    await host.die()
    sunk = []

    await books.drain(lambda tx, finished: sunk.extend(record.evidence for _, record in finished))

    receipt = await books.receipt(host.run)
    assert (receipt.status, receipt.cost_microusd, receipt.cost_basis) == ("completed", 70, "exact")
    assert sunk == [b"sealed"]
    assert await books.uncertain() == []
    assert await books.totals() == (1, 70, 0)
    assert await standing(books) == (70, 0, 0)


async def test_an_attempt_made_while_the_journal_was_given_up_is_counted(books, host):
    await books.give_up()
    host.writer.continue_run(record_of(retried(timed_out(host.run))))
    await host.die()
    await books.drain()
    assert await books.totals() == (1, 0, 2_000)


async def test_a_holder_that_leases_again_was_not_lost_and_can_be_lost_later(books, host):
    await books.give_up()

    await host.purse.reserve([books.cap], 5_000, 5)

    assert await books.uncertain(reason="JOURNAL_LOST") == []
    await host.die()
    await books.give_up()
    assert await standing(books) == (0, 6_400, 0)
    assert await books.totals() == (1, 0, 1_000)
