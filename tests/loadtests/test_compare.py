from types import SimpleNamespace

import pytest

from loadtests.compare.bench import run_workload
from loadtests.compare.cached_setup import fill_or_copy
from loadtests.compare.results import summarize
from loadtests.errors import ExposedError, LoadTestError
from tests.loadtests.test_results import run

NAMES = ("direct", "dharma", "portkey")


def bench_where(*ours):
    """The gateway's runs are these, in order, and every other run is valid."""
    outcomes = iter(ours)

    def measure(name, workload, seconds):
        outcome = next(outcomes) if name == "dharma" else run(name, workload)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    targets = dict.fromkeys(NAMES, SimpleNamespace(warm_up_seconds=1))
    return SimpleNamespace(targets=targets, measure=measure)


def test_a_warm_up_is_no_part_of_the_figures():
    runs, void = run_workload(bench_where(run(cpu_us=900), run(cpu_us=100)), "unary", 1, 1)
    assert (runs, void) == ([run(name) for name in NAMES], [])


@pytest.mark.parametrize(
    ("ours", "reason"),
    [
        ([run(ok=7)], "warming up: 7 replies with status 200 for 1000 requests"),
        ([run(), run(runs=7), run()], "round 1 of 2: 7 runs stored for 1000 requests"),
        ([run(), run(), LoadTestError("It exited.")], "round 2 of 2: LoadTestError: It exited."),
    ],
)
def test_a_void_or_failed_target_loses_its_row_and_the_others_keep_theirs(ours, reason):
    runs, void = run_workload(bench_where(*ours), "unary", 2, 1)
    assert [row.target for row in summarize(runs)] == ["direct", "portkey"]
    assert void == [f"dharma, unary, {reason}"]


def test_a_target_that_listens_beyond_loopback_stops_the_comparison():
    with pytest.raises(ExposedError):
        run_workload(bench_where(ExposedError("It listens.")), "unary", 1, 1)


def test_a_set_up_is_made_once_and_copied_as_it_was_before_any_load(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (first := tmp_path / "first").mkdir()
    fill_or_copy(first, "sample", lambda: (first / "keys").write_text("new"))
    (first / "keys").write_text("used")
    fill_or_copy(tmp_path / "second", "sample", lambda: pytest.fail("It was made again."))
    assert (tmp_path / "second/keys").read_text() == "new"
