import asyncio
import contextlib
import random

import pytest

from ledger.budgets.purse import IDLE_MS, Purse
from ledger.budgets.slice import CapReachedError
from ledger.budgets.standing import Cap
from ledger.clock import DAY_MS, day_of, now_ms
from ledger.errors import UnavailableError
from ledger.journal.drain import Drain
from tests.ledger.books import PromptWriter, answered, record_of

WAIT_SECONDS = 20


class Holder:
    """A serving process with a clock of its own, and a database that can be taken away."""

    def __init__(self, books):
        self.books = books
        self.at_ms = day_of(now_ms()) * DAY_MS
        self.connected = True
        self.leases = 0
        self.writer = PromptWriter(books.root, 2**30)
        self.purse = Purse(self, self.writer.id, lambda: self.at_ms)

    async def read(self, *arguments):
        return await self.books.database.read(*arguments)

    async def write(self, *arguments):
        if not self.connected:
            raise UnavailableError("The database is unavailable.")
        self.leases += 1
        return await self.books.database.write(*arguments)

    async def reserve(self, microusd, caps=None, wait_seconds=WAIT_SECONDS):
        return await self.purse.reserve(caps or [self.books.cap], microusd, wait_seconds)

    async def call(self, microusd, cost_microusd, caps=None):
        """What the call cost: nothing if it was refused."""
        try:
            hold = await self.reserve(microusd, caps)
        except CapReachedError:
            return 0
        run = self.books.run(hold=hold)
        self.writer.open_run(record_of(run))
        await asyncio.sleep(0)
        self.writer.close_run(record_of(answered(run, cost_microusd)))
        hold.settle(cost_microusd)
        return cost_microusd


@pytest.fixture
async def holders(books):
    pair = Holder(books), Holder(books)
    yield pair
    for each in pair:
        await each.purse.close()
        each.writer.close()


@contextlib.asynccontextmanager
async def background(books, holders):
    """Drain and tend, as a host does."""
    drain, running = Drain(books.database, books.root, lambda tx, finished: None), True

    async def work():
        while running:
            await drain.step()
            for each in holders:
                await each.purse.tend()
            await asyncio.sleep(0.02)

    task = asyncio.create_task(work())
    try:
        yield
    finally:
        running = False
        await task


async def until_held(books, microusd, at_ms=None):
    async with asyncio.timeout(WAIT_SECONDS):
        while (await books.budget(at_ms)).held_microusd != microusd:
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("cap_count", [1, 3])
async def test_racing_holders_never_pass_a_cap_and_leave_under_one_reservation(
    books, holders, cap_count
):
    owner = books.organization_id
    caps = [
        books.cap,
        Cap(owner, "organization", owner, "monthly"),
        Cap(owner, "endpoint", books.endpoint_id, "daily"),
    ][:cap_count]
    for cap in caps:
        await books.set_cap(20_000, cap)
    draw = random.Random(1)
    calls = [draw.choice(holders).call(1_000, draw.randint(1, 400), caps) for _ in range(1_000)]

    async with background(books, holders):
        spent = sum(await asyncio.gather(*calls))

    assert 19_000 < spent <= 20_000
    await books.drain()
    assert (await books.totals())[1:] == (spent, 0)


async def test_ordinary_calls_share_one_lease(books, holders):
    await books.set_cap(10**9)
    for _ in range(200):
        assert await holders[0].call(1_000, 10)
    assert holders[0].leases == 1


async def test_a_call_blocked_by_a_hold_waits_for_it_or_is_told_what_is_held(books, holders):
    await books.set_cap(1_000)
    hold = await holders[0].reserve(1_000)
    async with background(books, holders):
        with pytest.raises(CapReachedError) as refusal:
            await holders[1].reserve(1, wait_seconds=0.5)
        assert refusal.value.standing.held_microusd == 1_000
        waiting = asyncio.create_task(holders[1].reserve(1_000))
        hold.settle(0)
        assert (await waiting).microusd == 1_000


async def test_a_call_refused_by_one_cap_holds_nothing_under_another(books, holders):
    endpoint = Cap(books.organization_id, "endpoint", books.endpoint_id, "daily")
    await books.set_cap(1_000)
    await books.set_cap(10, endpoint)
    assert not await holders[0].call(1_000, 1, [books.cap, endpoint])
    async with background(books, holders):
        assert await holders[1].call(1_000, 1)


async def test_a_lowered_cap_recalls_what_was_leased_under_the_old_one(books, holders):
    await books.set_cap(1_000_000)
    await holders[0].call(100, 100)
    await books.set_cap(250)
    await holders[0].purse.tend()
    await until_held(books, 100)
    async with background(books, holders):
        assert [await holders[0].call(100, 100) for _ in range(2)] == [100, 0]


async def test_an_admin_cannot_lift_the_operators_ceiling(books):
    await books.set_cap(100)
    for wanted, in_force in ((500, 100), (None, 100), (40, 40)):
        await books.set_cap(wanted, actor=books.admin)
        assert (await books.budget()).limit_microusd == in_force


async def test_an_idle_slice_goes_back(books, holders):
    await books.set_cap(1_000_000)
    await holders[0].call(100, 7)
    await books.drain()
    assert (await books.budget()).held_microusd > 0
    holders[0].at_ms += IDLE_MS + 1
    await holders[0].purse.tend()
    await until_held(books, 0)


async def test_a_slice_ends_with_its_day_and_a_retry_stays_in_its_runs_day(books, holders):
    holder = holders[0]
    await books.set_cap(1_000)
    late = await holder.reserve(600)
    holder.at_ms += DAY_MS

    assert await holder.call(1_000, 1_000) == 1_000
    again = await holder.purse.reserve([books.cap], 400, WAIT_SECONDS, after=late)

    assert again.at_ms == late.at_ms
    await books.drain()
    assert (await books.budget(holder.at_ms)).settled_microusd == 1_000
    late.settle(0)
    again.settle(0)
    await holder.purse.tend()
    await until_held(books, 0, late.at_ms)


async def test_without_the_database_the_slice_is_spent_and_no_more(books, holders):
    holder = holders[0]
    await books.set_cap(10_100)
    await holder.call(100, 100)
    holder.connected = False

    for _ in range(10):
        assert await holder.call(100, 100)
    with pytest.raises(UnavailableError):
        await holder.call(100, 100)

    holder.connected = True
    assert await holder.call(100, 100)


async def test_a_removed_cap_refuses_nothing(books, holders):
    await books.set_cap(1)
    assert not await holders[0].call(100, 5)
    await books.set_cap(None)
    assert await holders[0].call(100, 5)
