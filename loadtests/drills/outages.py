"""The fleet without its stores, while a capped and an uncapped tenant go on calling."""

import contextlib
import time

import psutil

from loadtests.drills.audit import audit, begin, charged_microusd
from loadtests.drills.calls import SteadyLoad, outcomes, send
from loadtests.drills.deployment import frozen, together
from loadtests.server import wait_for

CAPPED_MODEL = "gemini-2.5-flash"
# What an answer costs, near enough to size a cap by.
CALL_MICROUSD = 630
MAX_REPLY_SECONDS = 3
# The lease that a hang catches under way is given two seconds.
LEAST_HANG_SECONDS = 3
_CAPPED_OUTCOMES = ("200", "503 BUDGET_UNAVAILABLE", "429 BUDGET_EXCEEDED", "429 BUDGET_HELD")


def outages(deployment, size, findings):
    """PostgreSQL stops, and then Redis. The cap runs out while Redis is away."""
    free, capped, cap = _tenants(deployment, size.calls_per_second, size.outage_seconds)
    with SteadyLoad(deployment.replicas, [free, capped], size.calls_per_second) as load:
        time.sleep(0.5)
        with stopped(deployment.postgres):
            time.sleep(size.outage_seconds)
        back_at = time.monotonic()
        wait_for(lambda: _in_ledger(deployment, free, load, back_at), "the drains to catch up")
        findings.note(f"the ledger caught up {time.monotonic() - back_at:.1f} s after PostgreSQL")
        with stopped(deployment.redis):
            time.sleep(size.outage_seconds)
        wait_for(lambda: _saw(load, "429 BUDGET_EXCEEDED"), "the cap to run out")
    _judge(deployment, free, capped, cap, load.calls, findings)


def hang(deployment, size, findings):
    """PostgreSQL keeps its connections and answers nothing, as behind a broken network."""
    seconds = max(size.outage_seconds / 2, LEAST_HANG_SECONDS)
    free, capped, cap = _tenants(deployment, size.calls_per_second, seconds)

    def send_keyed(turn):
        number, replica = turn
        return send(replica, free, 900_000 + number, headers={"idempotency-key": f"key-{number}"})

    turns = list(enumerate(deployment.replicas * 10))
    with SteadyLoad(deployment.replicas, [free, capped], size.calls_per_second) as load:
        time.sleep(0.5)
        with frozen(*processes_of(deployment.postgres)):
            ends_at = time.monotonic() + seconds
            refused = together(send_keyed, turns)
            time.sleep(max(ends_at - time.monotonic(), 0))
            wait_for(lambda: _saw(load, "503 BUDGET_UNAVAILABLE"), "a slice to run out")
        back_at = time.monotonic()
        wait_for(lambda: _in_ledger(deployment, capped, load, back_at), "capped calls to resume")
        findings.note(f"capped calls were back in the ledger in {time.monotonic() - back_at:.1f} s")
    repeated = together(send_keyed, turns)
    slowest = max(call.seconds for call in refused + load.calls if call.status != 429)
    findings.note(f"with an Idempotency-Key: {outcomes(refused)}; afterwards {outcomes(repeated)}")
    findings.note(f"the slowest answer or 503 took {slowest:.1f} s")
    findings.check(
        f"each answer or 503 came within {MAX_REPLY_SECONDS} s", slowest < MAX_REPLY_SECONDS
    )
    findings.check_none("keyed calls got 503", [c for c in refused if c.status != 503])
    findings.check_none("their keys work afterwards", [c for c in repeated if not c.answered])
    _judge(deployment, free, capped, cap, load.calls + repeated, findings)


def _tenants(deployment, calls_per_second, seconds):
    """The cap is what the capped tenant would spend in `seconds`, less a quarter."""
    cap = int(calls_per_second / 2 * seconds * CALL_MICROUSD * 0.75)
    free, capped = deployment.new_tenant(), deployment.new_tenant(CAPPED_MODEL)
    deployment.set_cap(capped, cap)
    deployment.enable_learning(free)
    for tenant in (free, capped):
        # Never reached. They are there so that every call depends on Redis.
        deployment.set_limits(tenant, requestsPerMinute=100_000, concurrency=1000)
    begin(deployment, delay_seconds=0.05)
    return free, capped, cap


def _judge(deployment, free, capped, cap, calls, findings):
    of_free = [call for call in calls if call.tenant_id == free.id]
    of_capped = [call for call in calls if call.tenant_id == capped.id]
    findings.note(f"uncapped: {outcomes(of_free)}; slowest {max(c.seconds for c in of_free):.2f} s")
    findings.note(f"capped at {cap:,} micro-USD: {outcomes(of_capped)}")
    runs = audit(deployment, [free, capped], calls, findings)
    findings.check_none("no uncapped call failed", [c for c in of_free if not c.answered])
    findings.check_none(
        "each capped call was answered or refused for its budget",
        [call for call in of_capped if call.outcome not in _CAPPED_OUTCOMES],
    )
    findings.check("the cap was not passed", charged_microusd(deployment, capped) <= cap)
    findings.check_none(
        "nothing is left uncertain", [run["runId"] for run in runs if run["uncertainMicrousd"]]
    )


def _saw(load, outcome):
    return any(call.outcome == outcome for call in load.calls[-50:])


def _in_ledger(deployment, tenant, load, since):
    """Whether a call sent after `since` has a receipt, for a few calls and so for each replica."""
    later = [c for c in load.calls if c.tenant_id == tenant.id and c.sent_at > since and c.run_id]
    asked = [deployment.api("GET", f"{tenant.path()}/runs/{call.run_id}") for call in later[:4]]
    return len(asked) == 4 and all("attempts" in receipt for receipt in asked)


@contextlib.contextmanager
def stopped(store):
    store.stop()
    try:
        yield
    finally:
        store.start()


def processes_of(postgres):
    pid = int((postgres.folder / "data/postmaster.pid").read_text().split()[0])
    postmaster = psutil.Process(pid)
    return [postmaster, *postmaster.children()]
