import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ledger.clock import DAY_MS, now_ms
from ledger.errors import NotFoundError
from ledger.runs.ids import issued_at_ms, lowest_id_at, new_run_id
from ledger.runs.receipts import list_receipts
from ledger.runs.run import outcome_of_error
from tests.ledger.books import answered


@given(st.integers(0, 2**47))
def test_a_run_id_is_a_version_7_uuid_that_tells_its_time_and_sorts_by_it(at_ms):
    run_id = new_run_id("ours", at_ms)
    assert (str(uuid.UUID(run_id)), uuid.UUID(run_id).version) == (run_id, 7)
    assert issued_at_ms(run_id, "ours") == at_ms
    assert lowest_id_at(at_ms) < run_id < lowest_id_at(at_ms + 1)


@pytest.mark.parametrize("text", ["", "run", str(uuid.UUID(int=1, version=4))])
def test_other_text_is_not_a_run_id(text):
    assert issued_at_ms(text, "ours") is None


def test_only_errors_that_google_does_not_bill_are_refusals():
    assert {outcome_of_error(status) for status in (400, 404, 429, 500, 503)} == {"refused"}
    assert {outcome_of_error(status) for status in (408, 499, 502, 504)} == {"uncertain"}


async def test_a_receipt_is_pending_until_it_is_stored_and_only_for_its_owner(books, neighbour):
    run = answered(books.run(500), 501)
    assert await books.receipt(run) is None
    with pytest.raises(NotFoundError):
        await neighbour.receipt(run)
    with pytest.raises(NotFoundError):
        await books.receipt(books.run(at_ms=now_ms() - 8 * DAY_MS))

    receipt = await books.receipt(await books.store(run))

    assert (receipt.billing_status, receipt.cost_microusd) == ("settled", 501)
    assert receipt.reservation_overrun
    with pytest.raises(NotFoundError):
        await neighbour.receipt(run)


async def test_receipts_are_listed_newest_first_in_pages(books):
    runs = [answered(books.run(at_ms=now_ms() - 1_000 * n), 1) for n in range(3)]
    await books.store(*runs)
    arguments = list_receipts, books.admin, books.organization_id, 2
    one = await books.database.read(*arguments)
    two = await books.database.read(*arguments, one.next_cursor)
    assert [each.run_id for each in one.runs + two.runs] == [run.id for run in runs]
    assert two.next_cursor is None
