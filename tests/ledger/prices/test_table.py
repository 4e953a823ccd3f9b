import json
import tomllib
from datetime import datetime
from importlib.resources import files

import msgspec
import pytest

from ledger.prices.price import Price
from ledger.prices.refresh import build
from ledger.prices.table import BACKENDS, PriceOverride, PriceTable
from tests.samples import PRICED_AT_MS as NOW_MS
from tests.samples import needs_samples, sample

TABLE = PriceTable.bundled()
FLASH = "gemini-3.8-flash"


def usd(backend, model, at_ms=NOW_MS):
    rates = TABLE.find(backend, model, at_ms).rates
    return rates.input / 1e6, rates.cached / 1e6, rates.output / 1e6


def ms(moment):
    return int(datetime.fromisoformat(moment).timestamp()) * 1000


@pytest.mark.parametrize(
    ("model", "published"),
    [
        (FLASH, (1.5, 0.15, 7.5)),
        ("gemini-3.7-flash", (1.5, 0.15, 7.5)),
        ("gemini-flash-latest", (1.5, 0.15, 7.5)),
        ("models/gemini-3.5-flash", (1.5, 0.15, 9)),
        ("gemini-3.5-flash-lite", (0.3, 0.03, 2.5)),
        ("gemini-3.1-flash-lite", (0.25, 0.025, 1.5)),
        ("gemini-3.1-pro-preview", (2, 0.2, 12)),
        ("gemini-4-carbon", (4, 0.2, 20)),
        ("gemini-4-neon", (3, 0.15, 15)),
        ("gemini-helium", (1.5, 0.075, 7.5)),
        ("gemini-2.5-flash-lite", (0.1, 0.01, 0.4)),
        ("gemini-3-pro-image", (2, 2, 12)),
    ],
)
def test_both_backends_have_the_published_rates(model, published):
    assert usd("developer", model) == usd("vertex", model) == published


def test_flash_doubles_at_the_first_moment_of_2027():
    new_year_ms = ms("2027-01-01T00:00Z")
    assert usd("developer", FLASH, new_year_ms - 1) == (0.75, 0.075, 3.75)
    assert usd("developer", FLASH, new_year_ms) == (1.5, 0.15, 7.5)


def test_only_the_developer_api_reroutes_gemini_2_5():
    assert usd("developer", "gemini-2.5-pro", ms("2026-11-30T23:59Z")) == (1.25, 0.125, 10)
    assert usd("developer", "gemini-2.5-pro", ms("2026-12-01T00:00Z")) == (0.75, 0.075, 3.75)
    assert usd("developer", "gemini-2.5-pro") == (1.5, 0.15, 7.5)
    assert usd("vertex", "gemini-2.5-pro") == (1.25, 0.125, 10)


@pytest.mark.parametrize("model", ["gemini-3.8-flash-zzz", "gemini-3.8", "GEMINI-3.8-FLASH", ""])
def test_a_near_miss_has_no_price(model):
    assert TABLE.find("developer", model, NOW_MS) is None


@needs_samples
def test_no_limit_is_below_the_one_in_googles_model_list():
    listed = json.loads(sample("dev-models-list.json").body)["models"]
    priced = [(m, p) for m in listed if (p := TABLE.find("developer", m["name"], NOW_MS))]
    assert len(priced) > 30
    for model, price in priced:
        assert price.input_token_limit >= model["inputTokenLimit"], model["name"]
        assert price.output_token_limit >= model["outputTokenLimit"], model["name"]


def test_the_bundled_file_is_what_the_refresh_script_writes():
    bundled = files("ledger.prices").joinpath("bundled.json").read_bytes()
    assert json.loads(bundled) == json.loads(build()), "run scripts/refresh-prices"


def test_an_override_wins_from_its_date_even_over_later_bundled_changes():
    start_ms, ours = ms("2026-12-15T00:00Z"), Price(1, 2)
    table = TABLE.with_overrides([PriceOverride("vertex", FLASH, start_ms, ours)])
    assert table.find("vertex", FLASH, start_ms - 1) == TABLE.find("vertex", FLASH, start_ms - 1)
    assert table.find("vertex", FLASH, start_ms) is table.find("vertex", FLASH, NOW_MS) is ours
    assert table.find("vertex", "gemini-flash-latest", NOW_MS) is ours
    assert ours not in (table.find("developer", FLASH, NOW_MS), TABLE.find("vertex", FLASH, NOW_MS))


def test_the_top_layer_wins_then_the_newest_date_then_a_named_backend():
    operator = TABLE.with_overrides(
        [
            PriceOverride("vertex", "new", 20, Price(1, 1)),
            PriceOverride(None, "models/new", 20, Price(2, 2)),
            PriceOverride("developer", "new", 10, Price(3, 3)),
        ]
    )
    assert [operator.find(backend, "new", 20) for backend in BACKENDS] == [Price(2, 2), Price(1, 1)]
    organization = operator.with_overrides([PriceOverride(None, "new", 5, Price(4, 4))])
    assert organization.find("vertex", "new", 20) == Price(4, 4)


def test_the_listing_has_aliases_and_overrides_in_force():
    table = TABLE.with_overrides([PriceOverride("vertex", "new", NOW_MS, Price(1, 2))])
    listing = table.models(NOW_MS)
    assert listing["vertex", "new"] == Price(1, 2)
    assert listing["developer", "gemini-flash-latest"] == listing["developer", FLASH]
    assert ("vertex", "new") not in table.models(NOW_MS - 1)


def test_a_price_needs_only_input_and_output_rates():
    fields = tomllib.loads("inputMicrousdPerMtok = 3\noutputMicrousdPerMtok = 5")
    price = msgspec.convert(fields, Price)
    assert (price.rates.cached, price.rates.audio_input, price.rates.image_output) == (3, 3, 5)
    assert price.long_rates == price.rates
    assert msgspec.to_builtins(price) == fields


@pytest.mark.parametrize(
    ("field", "value"),
    [("inputMicrousdPerMtok", -1), ("inputMicrousdPerMtok", 1.5), ("cachedMicrousd", 1)],
)
def test_a_bad_price_is_refused_by_name(field, value):
    fields = {"inputMicrousdPerMtok": 3, "outputMicrousdPerMtok": 5, field: value}
    with pytest.raises(msgspec.ValidationError, match=field):
        msgspec.convert(fields, Price)


def test_an_unknown_backend_is_refused():
    with pytest.raises(ValueError, match="'azure'"):
        PriceOverride("azure", FLASH, 0, Price(1, 2))
