import re
from pathlib import Path

import pytest

from gateway.settings import Settings, load_settings, misspelt_variables
from ledger.errors import SetupError

PAGE = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("DHARMA_DATABASE_URI", "DHARMA_DATABASE_URL"),
        ("DHARMA_MASTERKEY_FILE", "DHARMA_MASTER_KEY_FILE"),
        ("DHARMA_GEMINI_API_KEY", "GEMINI_API_KEY"),
        ("dharma_port", "DHARMA_PORT"),
    ],
)
def test_a_name_that_is_nearly_a_setting_is_noticed(written, meant):
    assert list(misspelt_variables(["PATH", written])) == [(written, meant)]


def test_every_setting_is_documented_and_no_documented_name_is_called_misspelt():
    documented = set(re.findall(r"`((?:DHARMA|GEMINI)_\w+)`", PAGE))
    assert documented >= set(Settings.__struct_encode_fields__)
    applications = ["DHARMA_URL", "DHARMA_TOKEN", "DHARMA_GATEWAY_KEY", "DHARMA_POLICY_ID"]
    assert list(misspelt_variables([*documented, *applications])) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DHARMA_STALL_SECONDS", "0"),
        ("DHARMA_LOG_RUNS", "perhaps"),
        ("DHARMA_PUBLIC_URL", "gateway.example.com"),
        ("DHARMA_DATA_DIR", "~nobody-of-this-name/data"),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(SetupError, match=name):
        load_settings({name: value})
