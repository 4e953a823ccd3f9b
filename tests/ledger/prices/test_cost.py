import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from ledger.prices import cost
from ledger.prices.cost import (
    cost_microusd,
    estimated_usage,
    output_limit_that_fits,
    worst_case_microusd,
)
from ledger.prices.price import Price
from ledger.prices.table import PriceTable
from tests import samples
from tests.samples import PRICED_AT_MS, needs_samples
from wire.framing import ArrayReader, SseReader
from wire.reply import read_reply
from wire.usage import Demand, Usage

TABLE = PriceTable.bundled()


def vertex(model):
    return TABLE.find("vertex", f"gemini-{model}", PRICED_AT_MS)


FLASH = vertex("3.8-flash")


@needs_samples
def test_the_index_covers_every_sample():
    present = {path.name for path in samples.FOLDER.glob("[dv]e*-*")}
    assert present == {each.file for each in samples.SAMPLES} | set(samples.UNSERVED_FILES)


@needs_samples
@pytest.mark.parametrize("sample", samples.METERED, ids=str)
def test_a_recorded_reply_costs_what_the_published_rates_say(sample):
    if sample.framing == "unary":
        reading = read_reply(sample.body)
    else:
        reader = SseReader() if sample.framing == "sse" else ArrayReader()
        reader.feed(sample.body)
        reading = reader.finish()
    price = TABLE.find(sample.backend, reading.model_version or sample.model, PRICED_AT_MS)
    assert price is not None
    assert (reading.usage and cost_microusd(price, reading.usage)) == sample.cost_microusd


@pytest.mark.parametrize(
    ("model", "usage", "microusd"),
    [
        ("3.1-pro-preview", Usage(200_000, 100_000, 10), 200_000 + 20_000 + 120),
        ("3.1-pro-preview", Usage(200_001, 100_000, 10), 400_004 + 40_000 + 180),
        (
            "2.5-flash",
            Usage(3_000, 2_000, uncached_audio_tokens=400, cached_audio_tokens=500),
            180 + 400 + 45 + 50,
        ),
        ("3-pro-image", Usage(0, 0, 1_130, 5, output_image_tokens=1_120), 134_400 + 180),
        (
            "embedding-2",
            Usage(
                400, uncached_audio_tokens=100, uncached_image_tokens=100, uncached_video_tokens=100
            ),
            20 + 650 + 45 + 1_200,
        ),
        ("3.8-flash", Usage(2_000, 1_000, tier="flex"), 750 + 75),
        ("3-flash-preview", Usage(2_000, 1_000, tier="flex"), 250 + 50),
        ("3.8-flash", Usage(1_000, search_queries=3, tier="priority"), 2_700 + 42_000),
        ("2.5-flash", Usage(search_queries=3, maps_queries=2), 35_000 + 25_000),
    ],
)
def test_each_token_and_query_is_priced_once_at_its_own_rate(model, usage, microusd):
    assert cost_microusd(vertex(model), usage) == microusd


def test_the_regional_premium_is_on_gemini_4_tokens_only():
    usage = Usage(1_000, search_queries=1)
    assert cost_microusd(vertex("4-carbon"), usage, regional=True) == 4_400 + 14_000
    assert cost_microusd(FLASH, usage, regional=True) == 1_500 + 14_000


@pytest.mark.parametrize(("markup", "microusd"), [(0, 1), (10_000, 1), (40_001, 2), (-10_000, 0)])
def test_rounding_happens_once_after_the_markup(markup, microusd):
    price, usage = Price(100_000, 100_000), Usage(1, 0, 1)
    assert cost_microusd(price, usage, markup_basis_points=markup) == microusd


def test_a_markup_cannot_make_money_negative():
    with pytest.raises(ValueError, match="-10001 basis points"):
        cost_microusd(FLASH, Usage(1), markup_basis_points=-10_001)


def test_the_estimate_follows_its_stated_rule():
    demand = Demand(text_bytes=41, inline_images=2, other_media_bytes=1_000, max_output_tokens=20)
    assert estimated_usage(demand) == Usage(11 + 516 + 2, uncached_image_tokens=516)
    assert estimated_usage(demand, answer_bytes=9).output_tokens == 3
    assert estimated_usage(demand, answer_bytes=9_000).output_tokens == 20


@pytest.mark.parametrize(
    ("demand", "microusd"),
    [
        (Demand(1_000), 1_500 + 491_520),
        (Demand(1_000, max_output_tokens=100), 1_500 + 750),
        (Demand(1_000, max_output_tokens=100, thinking_budget=-1), 1_500 + 750),
        (Demand(1_000, max_output_tokens=100, thinking_budget=100), 1_500 + 1_500),
        (Demand(1_000, max_output_tokens=100, candidate_count=2), 1_500 + 1_500),
        (Demand(1_000, max_output_tokens=-5, candidate_count=-5), 1_500 + 491_520),
        (Demand(max_output_tokens=10**30, candidate_count=10**30), 64 * 491_520),
        (Demand(10, by_reference=True, max_output_tokens=100), 1_572_864 + 750),
        (Demand(server_tools=True, max_output_tokens=100), 150_000 + 140_000 + 750),
    ],
)
def test_a_reservation_follows_the_request(demand, microusd):
    assert worst_case_microusd(FLASH, demand) == microusd


def test_an_embedding_batch_may_exceed_the_limit_of_one_item():
    price = vertex("embedding-2")
    assert worst_case_microusd(price, Demand(100_000, generates=False)) == 20_000
    by_reference = Demand(generates=False, by_reference=True, batch_items=3)
    assert worst_case_microusd(price, by_reference) == 3 * 8_192 * 12


RATES = st.integers(0, 50_000_000)
PRICES = st.sampled_from(list(TABLE.models(PRICED_AT_MS).values())) | st.builds(
    Price,
    RATES,
    RATES,
    **{name: st.none() | RATES for name in Price.__struct_fields__[2:] if name.endswith("_mtok")},
    flex_basis_points=st.integers(0, 30_000),
    priority_basis_points=st.integers(0, 30_000),
)
DEMANDS = st.builds(
    Demand,
    text_bytes=st.integers(0, 2_000_000),
    inline_images=st.integers(0, 300),
    other_media_bytes=st.sampled_from([0, 0, 1_000]),
    by_reference=st.sampled_from([False, False, True]),
    generates=st.booleans(),
    max_output_tokens=st.none() | st.integers(1, 100_000),
    thinking_budget=st.none() | st.integers(-1, 30_000),
    candidate_count=st.integers(1, 8),
    server_tools=st.booleans(),
    media_output=st.booleans(),
    priority=st.booleans(),
)
TERMS = st.fixed_dictionaries(
    {"regional": st.booleans(), "markup_basis_points": st.integers(-10_000, 20_000)}
)


@st.composite
def usages(draw, price, demand):
    """Anything that Google could report for the demand, with the extremes made likely."""

    def up_to(most):
        return draw(st.just(most) | st.integers(0, most))

    opaque = demand.by_reference or demand.other_media_bytes
    image_tokens = demand.inline_images * cost.IMAGE_ALLOWANCE_TOKENS
    most_prompt = price.input_token_limit if opaque else demand.text_bytes + image_tokens
    prompt = up_to(min(most_prompt, price.input_token_limit) if demand.generates else most_prompt)
    cached = draw(st.just(0) | st.integers(0, prompt))
    most_output = price.output_token_limit
    if demand.max_output_tokens:
        asked = demand.max_output_tokens + max(0, demand.thinking_budget or 0)
        most_output = min(most_output, asked)
    generated = up_to(most_output * demand.candidate_count) if demand.generates else 0
    output = up_to(generated)
    queries = up_to(cost.TOOL_ALLOWANCE_QUERIES) if demand.server_tools else 0
    searches = up_to(queries)
    return Usage(
        input_tokens=prompt,
        cached_tokens=cached,
        output_tokens=output,
        thinking_tokens=generated - output,
        tool_tokens=up_to(cost.TOOL_ALLOWANCE_TOKENS) if demand.server_tools else 0,
        uncached_audio_tokens=up_to(prompt) if opaque else 0,
        uncached_image_tokens=up_to(prompt if opaque else image_tokens),
        uncached_video_tokens=up_to(prompt) if opaque else 0,
        cached_audio_tokens=up_to(cached) if opaque else 0,
        output_audio_tokens=up_to(output) if demand.media_output else 0,
        output_image_tokens=up_to(output) if price.image_output_microusd_per_mtok else 0,
        output_video_tokens=up_to(output) if price.video_output_microusd_per_mtok else 0,
        search_queries=searches,
        maps_queries=queries - searches,
        tier=draw(st.sampled_from(["standard", "flex"] + ["priority"] * demand.priority)),
    )


@settings(derandomize=True, deadline=None, max_examples=500)
@given(PRICES, DEMANDS, TERMS, st.data())
def test_no_possible_usage_costs_more_than_the_reservation(price, demand, terms, data):
    usage = data.draw(usages(price, demand))
    assert 0 <= cost_microusd(price, usage, **terms) <= worst_case_microusd(price, demand, **terms)


@settings(derandomize=True, deadline=None)
@given(PRICES, DEMANDS, TERMS, st.integers(0, 5_000_000))
def test_the_suggested_output_limit_is_the_largest_that_fits(price, demand, terms, available):
    def fits(tokens):
        limited = replace(demand, max_output_tokens=tokens)
        return worst_case_microusd(price, limited, **terms) <= available

    limit = output_limit_that_fits(price, demand, available, **terms)
    if limit is None:
        assert not (demand.generates and fits(1))
    else:
        assert fits(limit)
        assert limit == price.output_token_limit or not fits(limit + 1)
