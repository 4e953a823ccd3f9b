"""SIGKILL under load: a serving process, a background process and a whole replica, in turn."""

import itertools
import random
import time

from loadtests.drills.audit import audit, begin
from loadtests.drills.calls import SteadyLoad, outcomes
from loadtests.server import wait_for

SEED = 1
# Never reached. It is there so that every kill leaves a slice behind.
CAP_MICROUSD = 1_000_000_000


def kills(deployment, size, findings):
    tenant, chance = deployment.new_tenant(), random.Random(SEED)
    deployment.set_cap(tenant, CAP_MICROUSD)
    deployment.enable_learning(tenant)
    begin(deployment, delay_seconds=0.15, chunk_delay_seconds=0.03)
    killers = itertools.cycle((_kill_serving, _kill_background, _kill_all))
    replicas = itertools.cycle(deployment.replicas)
    with SteadyLoad(deployment.replicas, [tenant], size.calls_per_second, traced=True) as load:
        for _ in range(size.kill_rounds):
            time.sleep(chance.uniform(0.3, 1))
            next(killers)(next(replicas))
        time.sleep(0.5)
    findings.note(f"{size.kill_rounds} kills: {outcomes(load.calls)}")
    runs = audit(deployment, [tenant], load.calls, findings)
    findings.check("kills caught calls in flight", any(run["uncertainMicrousd"] for run in runs))
    findings.check("evidence was kept", any(run["evidenceStatus"] == "enrolled" for run in runs))
    findings.check_none(
        "no call was refused", [c for c in load.calls if c.outcome not in ("200", "cut off")]
    )
    findings.check_none(
        "no slice is left uncertain",
        [each["subjectId"] for each in deployment.uncertain(tenant) if each["subject"] == "slice"],
    )


def _kill_serving(replica):
    _kill_and_await_successor(replica.serving)


def _kill_background(replica):
    _kill_and_await_successor(replica.background)


def _kill_all(replica):
    replica.kill()
    replica.start()


def _kill_and_await_successor(find):
    victim = find()
    victim.kill()
    wait_for(lambda: find().pid != victim.pid, "the killed process to be replaced")
