import pytest
from hypothesis import given
from hypothesis import strategies as st

from ledger.errors import InvalidError
from ledger.money import MAX_MICROUSD, format_usd, parse_usd


@pytest.mark.parametrize(
    ("text", "microusd"),
    [("0", 0), ("5.", 5_000_000), (" $1.5\r\n", 1_500_000), (".000001", 1), ("0.07", 70_000)],
)
def test_dollars_become_exact_microusd(text, microusd):
    assert parse_usd(text) == microusd


@pytest.mark.parametrize(
    "text", ["", ".", "$", "-1", "1,000", "1e3", "nan", "0.0000001", "1000000000", "\u0663"]
)
def test_other_text_is_refused(text):
    with pytest.raises(InvalidError, match="not a dollar amount"):
        parse_usd(text)


@given(st.integers(0, MAX_MICROUSD - 1))
def test_a_formatted_amount_reads_back_the_same(microusd):
    assert parse_usd(format_usd(microusd)) == microusd
    assert format_usd(-microusd - 1) == "-" + format_usd(microusd + 1)
