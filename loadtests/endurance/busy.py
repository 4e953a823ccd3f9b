"""A steady load, while reviews and campaigns run and someone reads the console."""

import itertools
from collections import Counter

import httpx

from ledger.clock import now_ms
from loadtests.drills.audit import check_verification
from loadtests.drills.campaign import launch
from loadtests.endurance.tenancy import check_answers, full_tenant, questions_from, stored_runs
from loadtests.endurance.traffic import Plan, offer
from loadtests.simulator_process import PROVIDER_KEY
from loadtests.tenants import DAILY_CAP_MICROUSD, add_tenants

GOAL_ADDED_MS = 5
WARM_UP_SECONDS = 2
# Review rests once it finds nothing new, so a new tenant fills a window twice a second.
WINDOWS_PER_SECOND = 2
CALLS_PER_WINDOW = 160
CAMPAIGN_TASKS = 1000
PAGES = ("overview", "runs", "charges", "budgets", "learning", "campaigns")
PAGE_PAUSE_SECONDS = 0.2
# A job counts as busy if it worked in this share of the run's seconds.
BUSY_SHARE = 0.8


def busy(deployment, findings, *, rate, seconds):
    """Time calls beside reviews, a campaign and the console."""
    replica, tenant = deployment.replicas[0], full_tenant(deployment)
    campaigner = deployment.new_tenant()
    count = seconds * WINDOWS_PER_SECOND
    reviewed_keys = add_tenants(replica.settings, count, DAILY_CAP_MICROUSD)
    deployment.spread_changes()
    requests, google_port = questions_from(tenant.key), httpx.URL(deployment.google.base_url).port

    warming = offer(Plan(replica.port, requests, rate, WARM_UP_SECONDS))
    deployment.wait_until_drained()
    direct = offer(Plan(google_port, questions_from(PROVIDER_KEY), rate, seconds))
    alone = offer(Plan(replica.port, requests, rate, seconds))
    plan = Plan(replica.port, _with_windows(requests, reviewed_keys, rate), rate, seconds)
    with httpx.Client(base_url=f"{replica.url}/console", trust_env=False, timeout=60) as browser:
        operator = _Operator(deployment, browser, tenant, campaigner)
        began_ms = now_ms()
        beside = offer(plan, operator.step, PAGE_PAUSE_SECONDS)

    findings.note(f"{rate:,} calls/s for {seconds} s")
    for name, seen in (("direct", direct), ("gateway alone", alone), ("gateway busy", beside)):
        findings.note(f"{name}: {seen.percentiles('answered')}; {seen.outcomes()}")
    added_ms = beside.wait_ms("answered", 0.99) - direct.wait_ms("answered", 0.99)
    findings.note(f"added at p99 while busy: {added_ms:.1f} ms")
    findings.goals[f"under {GOAL_ADDED_MS} ms added at p99"] = added_ms < GOAL_ADDED_MS
    check_answers(alone, findings, "alone, every call")
    check_answers(beside, findings, "while busy, every call")

    deployment.wait_until_drained()
    times_ms, served = {"review": [], "campaign": [], "console": operator.pages_at_ms}, 0
    for run in stored_runs(deployment):
        if run.category == "generation" and run.organization_id != campaigner.id:
            served += 1
        else:
            job = "campaign" if run.organization_id == campaigner.id else "review"
            times_ms[job].append(run.started_at_ms)
    for job, times in times_ms.items():
        _check_busy(job, [(at_ms - began_ms) // 1000 for at_ms in times], seconds, findings)
    dispatched = sum(seen.dispatched for seen in (warming, alone, beside))
    findings.check("the ledger has each run that a client saw, and no other", served == dispatched)
    check_verification(deployment, findings)


def _check_busy(job, worked_at, seconds, findings):
    during = Counter(second for second in worked_at if 0 <= second < seconds)
    findings.note(f"{job}: {during.total():,} calls, in {len(during)} of {seconds} seconds")
    findings.check(f"the {job} was busy", len(during) >= BUSY_SHARE * seconds)


def _with_windows(requests, reviewed_keys, rate):
    """Each of those tenants takes its turn at a part of the load."""
    usual, mixed = itertools.cycle(requests), []
    for key in reviewed_keys:
        theirs = questions_from(key, count=CALLS_PER_WINDOW)
        mixed += [*theirs, *itertools.islice(usual, rate // WINDOWS_PER_SECOND - len(theirs))]
    return mixed


class _Operator:
    """Reads one page after another, and launches a campaign whenever none is running."""

    def __init__(self, deployment, browser, tenant, campaigner):
        self._deployment, self._browser, self._campaigner = deployment, browser, campaigner
        self._pages = itertools.cycle(f"{tenant.path()}/{page}" for page in PAGES)
        self._campaign_path, self.pages_at_ms = None, []
        browser.post("/sign-in", data={"token": deployment.operator_token})
        # The console loads its code and templates on first use.
        for _ in PAGES:
            self.step()

    def step(self):
        self._browser.get(next(self._pages)).raise_for_status()
        self.pages_at_ms.append(now_ms())
        path = self._campaign_path
        if not path or self._deployment.api("GET", path)["campaign"]["status"] == "completed":
            self._campaign_path, _ = launch(self._deployment, self._campaigner, CAMPAIGN_TASKS)
