import importlib
import tempfile

import pytest
from click.testing import CliRunner

from loadtests.drills.findings import investigation
from loadtests.errors import LoadTestError

SCRIPTS = (
    *("clients", "console_pages", "evidence_scale", "history_scale", "observer_speed"),
    *("review_cost", "upload_memory"),
    *("compare.__main__", "drills.__main__", "endurance.__main__", "fuzz.__main__"),
)


@pytest.mark.parametrize("script", SCRIPTS)
def test_each_script_imports_and_gives_its_help(script):
    main = importlib.import_module(f"loadtests.{script}").main
    assert CliRunner().invoke(main, ["--help"]).output.startswith("Usage:")


def test_an_error_is_a_miss_that_keeps_the_logs_and_the_earlier_findings(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with investigation() as (folder, findings):
        findings.check("it started", holds=True)
        raise LoadTestError("It stopped.")
    assert (findings.passed, findings.missed) == (["it started"], ["It stopped."])
    assert folder.exists()
