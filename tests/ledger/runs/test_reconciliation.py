import asyncio

import pytest

from ledger.accounts.actors import Actor
from ledger.accounts.organizations import OrganizationChange, change_organization
from ledger.clock import HOUR_MS, now_ms
from ledger.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from ledger.prices.overrides import set_override
from ledger.prices.price import Price
from ledger.prices.table import PriceOverride
from ledger.runs.charges import Decision
from ledger.runs.reconciliation import (
    BATCH_SIZE,
    Reconciled,
    Rule,
    Selection,
    apply_standing_rule,
    get_standing_rule,
    list_uncertain,
    reconcile_all,
    set_standing_rule,
)
from tests.ledger.books import OPERATOR, answered, refused, retried, timed_out, unpriced


async def reconcile_matches(books, resolution, actor=OPERATOR, **selection):
    arguments = Selection(**selection), Decision(resolution, "month end"), now_ms()
    return await reconcile_all(books.database, actor, books.organization_id, *arguments)


async def test_an_unbilled_refusal_frees_its_hold_and_states_no_cost(books):
    receipt = await books.receipt(await books.store(refused(books.run())))

    assert (receipt.billing_status, receipt.cost_microusd) == ("requires_reconciliation", None)
    assert [entry.kind for entry in receipt.entries] == ["reconcile"]
    assert await books.uncertain() == []
    assert await books.totals() == (1, 0, 0)


@pytest.mark.parametrize(
    ("resolution", "stated", "cost"),
    [("release", None, 0), ("reserved", None, 500), ("cost", 7, 7)],
)
async def test_a_reconciled_run_shows_its_cost_actor_and_reason(books, resolution, stated, cost):
    run = await books.store(timed_out(books.run(500)))
    assert await books.totals() == (1, 0, 500)

    assert await books.reconcile([run.id], resolution, stated) == Reconciled(1, 500, cost)

    receipt = await books.receipt(run)
    assert (receipt.billing_status, receipt.cost_basis) == ("settled", "reconciled")
    assert receipt.cost_microusd == cost
    assert (receipt.entries[-1].actor, receipt.entries[-1].reason) == (
        "test",
        "checked the invoice",
    )
    assert await books.totals() == (1, cost, 0)


async def test_a_stated_cost_includes_what_a_later_attempt_settled(books):
    run = await books.store(answered(retried(timed_out(books.run(500))), 40))
    with pytest.raises(ConflictError, match="already settled"):
        await books.reconcile([run.id], "cost", 39)
    await books.reconcile([run.id], "cost", 100)
    assert await books.totals() == (1, 100, 0)


async def test_an_unpriced_run_is_priced_with_the_markup_once_a_price_exists(books, operator):
    run = await books.store(unpriced(books.run(0, at_ms=now_ms() - HOUR_MS)))
    with pytest.raises(ConflictError, match="no price yet"):
        await books.reconcile([run.id], "priced")
    with pytest.raises(ConflictError, match="Nothing was reserved"):
        await books.reconcile([run.id], "reserved")
    price = PriceOverride(None, run.model, now_ms(), Price(1_000_000, 5_000_000))
    await books.database.write(set_override, operator, None, price)
    markup = OrganizationChange(markup_basis_points=1_000)
    await books.database.write(change_organization, operator, books.organization_id, markup)

    await books.reconcile([run.id], "priced")

    assert await books.totals() == (1, 2_200, 0)


async def test_of_racing_reconciliations_one_wins_and_the_rest_conflict(books):
    run = await books.store(timed_out(books.run(500)))
    racing = (books.reconcile([run.id], "reserved") for _ in range(4))
    results = await asyncio.gather(*racing, return_exceptions=True)

    assert [each.code for each in results if isinstance(each, ConflictError)] == [
        "already_reconciled"
    ] * 3
    assert await books.totals() == (1, 500, 0)


async def test_naming_one_run_that_is_not_uncertain_reconciles_none(books):
    doubtful, exact = timed_out(books.run(500)), answered(books.run(), 9)
    await books.store(doubtful, exact)
    with pytest.raises(ConflictError, match="is known"):
        await books.reconcile([doubtful.id, exact.id], "release")
    with pytest.raises(NotFoundError):
        await books.reconcile([doubtful.id, "nothing"], "release")
    assert await books.totals() == (2, 9, 500)


async def test_an_admin_reconciles_only_its_own_byok_runs(books, neighbour):
    managed, byok = timed_out(books.run()), timed_out(books.run(funding="byok"))
    await books.store(managed, byok, timed_out(books.run(funding="byok")))
    developer = Actor("dev", "developer", books.organization_id, ("usage:read",))

    with pytest.raises(ForbiddenError):
        await books.reconcile([managed.id], "release", actor=books.admin)
    with pytest.raises(ForbiddenError):
        await books.reconcile([byok.id], "release", actor=developer)
    with pytest.raises(NotFoundError):
        await neighbour.reconcile([byok.id], "release", actor=neighbour.admin)
    await books.reconcile([byok.id], "release", actor=books.admin)

    assert await reconcile_matches(books, "release", books.admin) == Reconciled(1, 500, 0, 1)
    assert [each.subject_id for each in await books.uncertain()] == [managed.id]


async def test_uncertain_runs_come_in_pages_with_their_attempts(books, neighbour, operator):
    runs = [timed_out(retried(refused(books.run(at_ms=now_ms() + n)))) for n in range(3)]
    await books.store(*runs, timed_out(neighbour.run()))

    def page(actor, owner, *paging):
        return books.database.read(list_uncertain, actor, owner, Selection(), now_ms(), *paging)

    one = await page(books.admin, books.organization_id, 2)
    two = await page(books.admin, books.organization_id, 2, one.next_cursor)

    assert [each.subject_id for each in one.items + two.items] == [run.id for run in runs]
    assert [each.outcome for each in two.items[0].receipt.attempts] == ["refused", "uncertain"]
    assert two.next_cursor is None
    assert len((await page(operator, None)).items) == 4
    with pytest.raises(ForbiddenError):
        await page(books.admin, None)


async def test_a_selection_is_reconciled_across_batches_and_nothing_else_is(books):
    await books.store(books.run(3), *(timed_out(books.run(2)) for _ in range(BATCH_SIZE + 1)))

    assert (await reconcile_matches(books, "reserved", older_than_hours=1)).count == 0
    assert (await reconcile_matches(books, "priced")).skipped == BATCH_SIZE + 2
    done = await reconcile_matches(books, "reserved", reason="deadline_exceeded")

    assert done.count == BATCH_SIZE + 1
    assert await books.totals() == (BATCH_SIZE + 2, 2 * (BATCH_SIZE + 1), 3)


@pytest.mark.parametrize(("resolution", "cost"), [("release", 0), ("reserved", 500)])
async def test_the_standing_rule_waits_its_hours_and_leaves_unpriced_runs(books, resolution, cost):
    write, run = books.database.write, timed_out(books.run(500))
    await books.store(run, unpriced(books.run(0)))
    assert await write(apply_standing_rule, now_ms() + 99 * HOUR_MS) == 0
    rule = Rule(2, resolution, "policy")
    with pytest.raises(ForbiddenError):
        await write(set_standing_rule, books.admin, rule, now_ms())
    await write(set_standing_rule, OPERATOR, rule, now_ms())

    assert await write(apply_standing_rule, now_ms() + HOUR_MS) == 0
    assert await write(apply_standing_rule, now_ms() + 2 * HOUR_MS) == 1

    receipt = await books.receipt(run)
    assert (receipt.cost_microusd, receipt.entries[-1].actor) == (cost, "rule:test")
    assert [each.reason for each in await books.uncertain()] == ["UNPRICED_MODEL"]
    await write(set_standing_rule, OPERATOR, None, now_ms())
    assert await books.database.read(get_standing_rule, OPERATOR) is None


@pytest.mark.parametrize(
    "fields",
    [
        ("release", " "),
        ("release", "a\0b"),
        ("release", "why", 1),
        ("cost", "why"),
        ("cost", "w", -1),
    ],
)
def test_a_decision_needs_a_reason_and_an_amount_only_with_cost(fields):
    with pytest.raises(InvalidError):
        Decision(*fields)


async def test_an_error_that_gives_no_reason_is_listed_by_its_status(books):
    runs = [timed_out(books.run()) for _ in range(3)]
    for run, status in zip(runs, (504, 200, None), strict=True):
        run.attempts[-1].http_status, run.attempts[-1].reason = status, None
    await books.store(*runs)

    reasons = {each.subject_id: each.reason for each in await books.uncertain()}

    assert [reasons[run.id] for run in runs] == ["HTTP_504", "INTERRUPTED", "INTERRUPTED"]
