import pytest

from loadtests.compare.results import Run, Stored, summarize, verdicts, void_reasons
from loadtests.load import Load


def run(target="dharma", workload="unary", *, sent=1000, cpu_us=100, p50_us=500, **counts):
    ours = target == "dharma"
    load = Load(
        sent=sent,
        ok=counts.get("ok", sent),
        enrolled=counts.get("enrolled", sent if ours else 0),
        elapsed_seconds=2,
        p50_us=p50_us,
        p99_us=p50_us * 3,
    )
    stored = Stored(counts.get("runs", sent), counts.get("evidence", sent)) if ours else None
    return Run(target, workload, load, counts.get("calls", sent), cpu_us * sent / 1e6, stored)


@pytest.mark.parametrize("target", ["dharma", "portkey"])
def test_a_run_whose_counts_all_agree_is_valid(target):
    assert void_reasons(run(target)) == []


@pytest.mark.parametrize(
    ("target", "counts", "reason"),
    [
        ("dharma", {"ok": 999}, "999 replies with status 200"),
        ("dharma", {"enrolled": 999}, "999 replies enrolled with a skill"),
        ("dharma", {"runs": 999}, "999 runs stored"),
        ("dharma", {"runs": 1001}, "1001 runs stored"),
        ("dharma", {"evidence": 999}, "999 pieces of evidence stored"),
        ("portkey", {"ok": 999}, "999 replies with status 200"),
        ("portkey", {"calls": 999}, "999 calls at the simulator"),
    ],
)
def test_one_request_unaccounted_for_voids_a_run(target, counts, reason):
    assert void_reasons(run(target, **counts)) == [f"{reason} for 1000 requests"]


def test_a_run_that_sent_nothing_is_void():
    assert void_reasons(run(sent=0)) == ["no request was sent"]


def test_each_figure_is_the_median_of_its_rounds():
    [row] = summarize(
        [
            run(sent=1000, cpu_us=900, p50_us=20),
            run(sent=9000, cpu_us=100, p50_us=10),
            run(sent=2000, cpu_us=50, p50_us=90),
        ]
    )
    assert (row.requests_per_second, row.p50_us, row.p99_us) == (1000, 20, 60)
    assert row.cpu_us == pytest.approx(100)


def test_a_target_is_compared_with_peers_on_the_same_workload():
    ours, *_ = summarize(
        [
            run("dharma", cpu_us=100, p50_us=700),
            run("direct", p50_us=200),
            run("portkey", cpu_us=800),
            run("nginx", cpu_us=20),
            run("direct", "single", p50_us=30),
            run("portkey", "single", cpu_us=2000),
        ]
    )
    assert ours.added_p50_us == 500
    assert (ours.cpu_ratio_to_portkey, ours.cpu_ratio_to_nginx) == pytest.approx((0.125, 5))


@pytest.mark.parametrize(("cpu_us", "p50_us", "met"), [(100, 340, True), (101, 341, False)])
def test_a_goal_is_met_up_to_its_limit_and_no_further(cpu_us, p50_us, met):
    runs = [run("dharma", cpu_us=cpu_us), run("portkey", cpu_us=600)]
    runs += [run("dharma", "single", p50_us=p50_us), run("direct", "single", p50_us=40)]
    assert [each.met for each in verdicts(summarize(runs)) if each.measured] == [met, met]


@pytest.mark.parametrize("void", ["dharma", "portkey"])
def test_one_void_round_withholds_the_figures_and_the_verdict(void):
    rows = summarize([run("dharma"), run("portkey", cpu_us=900), run(void, ok=0)])
    assert void not in [row.target for row in rows]
    assert {verdict.met for verdict in verdicts(rows)} == {None}
