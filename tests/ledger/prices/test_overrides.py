import pytest

from ledger.accounts.revision import current_revision
from ledger.errors import ForbiddenError, InvalidError, NotFoundError
from ledger.prices.overrides import list_overrides, list_prices, remove_override, set_override
from ledger.prices.price import Price
from ledger.prices.table import PriceOverride


def override(rate, model="gemini-new", at_ms=0):
    return PriceOverride(None, model, at_ms, Price(rate, rate))


async def rate_for(books, at_ms=10):
    listed = await books.database.read(list_prices, books.admin, books.organization_id, at_ms)
    rates = (p.price.input_microusd_per_mtok for p in listed.prices if p.model == "gemini-new")
    return next(rates, None)


async def test_an_organizations_price_wins_over_the_shared_one(books, neighbour, operator):
    write = books.database.write
    own = await write(set_override, operator, books.organization_id, override(1))
    await write(set_override, operator, None, override(2, at_ms=5))
    assert (await rate_for(books), await rate_for(neighbour)) == (1, 2)
    assert await rate_for(neighbour, at_ms=4) is None
    assert len(await books.database.read(list_overrides, operator, neighbour.organization_id)) == 1

    await write(remove_override, operator, own.id)

    assert await rate_for(books) == 2
    with pytest.raises(NotFoundError):
        await write(remove_override, operator, own.id)


async def test_setting_a_price_again_replaces_it_and_each_change_is_announced(database, operator):
    before = await database.read(current_revision)
    await database.write(set_override, operator, None, override(1))
    latest = await database.write(set_override, operator, None, override(2, "models/gemini-new"))
    assert await database.read(list_overrides, operator) == [latest]
    await database.write(remove_override, operator, latest.id)
    assert await database.read(current_revision) == before + 3


async def test_only_the_operator_sets_prices_and_only_sound_ones(books, operator):
    write = books.database.write
    with pytest.raises(ForbiddenError):
        await write(set_override, books.admin, books.organization_id, override(0))
    with pytest.raises(NotFoundError):
        await write(set_override, operator, "nobody", override(1))
    for bad in (override(-1), override(1, "gemini-*"), override(1, at_ms=2**63)):
        with pytest.raises(InvalidError):
            await write(set_override, operator, None, bad)
