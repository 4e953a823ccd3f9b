import msgspec
import pytest

from ledger.clock import DAY_MS, HOUR_MS, day_of, now_ms
from ledger.prices.price import Price
from ledger.prices.table import PriceOverride, PriceTable
from ledger.resources import followups, results
from ledger.resources.followups import LEASE_MS, Followup, Result, Storage
from ledger.runs.folding import fold_old_runs
from tests.ledger.books import USAGE, answered
from wire.reply import Reading
from wire.usage import Usage

# USAGE costs 3,000 at these prices.
PRICES = PriceTable([PriceOverride(None, "gemini-test", 0, Price(10**6, 10**7))], {})


def pending(run):
    return msgspec.structs.replace(answered(run, 0, cost_basis="pending"), uncertain_microusd=9_000)


async def follow(books, run, terms=None):
    followup = Followup(
        run_id=run.id,
        organization_id=run.organization_id,
        credential_id="credential",
        name="batches/a",
        version="v1beta",
        opened_at_ms=now_ms(),
        due_at_ms=0,
        terms=msgspec.msgpack.encode(terms or Result(Usage())),
    )
    await books.database.write(followups.open_followup, followup)
    return followup


async def charge(books, followup):
    arguments = PRICES, followup.run_id, Usage(tier="batch")
    meter = await books.database.read(results.open_meter, *arguments, regional=False)
    meter.add(Reading(USAGE))
    meter.add(Reading(USAGE))
    return await books.database.write(results.charge_result, followup, meter)


async def claim(books, later_ms=0):
    due = await books.database.write(followups.claim_followups, now_ms() + later_ms, 10)
    return [each.run_id for each in due]


@pytest.mark.parametrize("end", [pending, lambda run: run], ids=["recorded", "writer killed"])
async def test_a_result_is_charged_once_however_many_workers_take_it_up(books, end):
    run = end(books.run(9_000))
    followup = await follow(books, run)
    assert await claim(books) == []
    await books.store(run)
    assert await books.totals() == (1, 0, 9_000)
    claims = [await claim(books, later_ms) for later_ms in (1_000, 2_000, 2 * LEASE_MS)]
    assert claims == [[run.id], [], [run.id]]

    put_off = followups.put_off_deletion, run.organization_id, "batches/a", now_ms()
    assert await books.database.write(*put_off)
    first, second = [await charge(books, followup) for _ in range(2)]
    assert (first.run.settled_microusd, first.discarded) == (3_000, ["batches/a"])
    assert second == results.Closed()
    assert not await books.database.write(*put_off)
    assert await books.totals() == (1, 3_000, 0)
    receipt = await books.receipt(run)
    assert (receipt.status, receipt.cost_basis, receipt.usage.input_tokens) == (
        "completed",
        "exact",
        2_000,
    )


async def test_a_result_replaces_what_a_person_had_said_of_its_run(books):
    run = await books.store(pending(books.run(9_000)))
    followup = await follow(books, run)
    assert await books.uncertain() == []
    await books.reconcile([run.id], "reserved")
    await charge(books, followup)
    assert await books.totals() == (1, 3_000, 0)


async def test_unused_storage_goes_back_once_to_the_day_that_paid_for_it(books):
    start_ms = now_ms() - 2 * DAY_MS
    run = await books.store(answered(books.run(at_ms=start_ms), 5_000))
    storage = Storage(start_ms, start_ms + 4 * HOUR_MS, 4_000)
    followup = await follow(books, run, storage)
    for _ in range(2):
        await books.database.write(results.refund_storage, followup, storage, start_ms + HOUR_MS)
    assert await books.totals() == (1, 2_000, 0)
    assert len((await books.usage("day")).rows) == 1


async def test_a_run_is_not_folded_while_its_cache_may_yet_be_refunded(books):
    start_ms = now_ms() - 500 * DAY_MS
    run = await books.store(answered(books.run(at_ms=start_ms), 1_000))
    storage = Storage(start_ms, start_ms + 1_000 * DAY_MS, 1_000)
    followup = await follow(books, run, storage)
    assert await books.database.write(fold_old_runs, day_of(now_ms())) == 0
    await books.database.write(results.refund_storage, followup, storage, start_ms + 500 * DAY_MS)
    assert await books.database.write(fold_old_runs, day_of(now_ms())) == 1
