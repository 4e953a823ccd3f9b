"""Calls that all arrive at once, against a cap that has room for about a quarter of them."""

import threading
import time

from loadtests.drills.audit import audit, begin, charged_microusd
from loadtests.drills.calls import outcomes, send
from loadtests.drills.deployment import together

# An answer then costs nearly all that its output limit reserves, so one call too many would show.
ANSWER_BYTES = 4000
MAX_OUTPUT_TOKENS = 1024
MICROUSD_PER_CALL = 1000
# With no output limit a call reserves a little over $0.26, which must fit as well.
LEAST_CAP_MICROUSD = 350_000
MAX_TRIES = 5

ONE_CAP = [("endpoint", "daily")]
THREE_CAPS = [("organization", "monthly"), ("endpoint", "daily"), ("key", "daily")]


def race(deployment, size, findings):
    _race(deployment, size, findings, MAX_OUTPUT_TOKENS, ONE_CAP)
    _race(deployment, size, findings, None, ONE_CAP)
    _race(deployment, size, findings, None, THREE_CAPS)


def _race(deployment, size, findings, max_output_tokens, caps):
    cap = max(size.racing_calls * MICROUSD_PER_CALL, LEAST_CAP_MICROUSD)
    tenant, replicas = deployment.new_tenant(), deployment.replicas
    for scope, period in caps:
        deployment.set_cap(tenant, cap, scope, period)
    begin(deployment, answer_bytes=ANSWER_BYTES, delay_seconds=0.02)
    gate = threading.Barrier(size.racing_calls)

    def call_until_decided(number):
        """A client that is told to retry in a second does so."""
        arguments = replicas[number % len(replicas)], tenant, number, max_output_tokens
        tries = [send(*arguments, gate=gate)]
        while tries[-1].outcome == "429 BUDGET_HELD" and len(tries) < MAX_TRIES:
            time.sleep(1)
            tries.append(send(*arguments))
        return tries

    tried = together(call_until_decided, range(size.racing_calls))
    calls = [tries[-1] for tries in tried]
    seconds = max(c.sent_at + c.seconds for c in calls) - min(t[0].sent_at for t in tried)
    findings.note(
        f"maxOutputTokens {max_output_tokens or 'not set'}, {len(caps)} x {cap:,} micro-USD: "
        f"{outcomes(calls)} in {seconds:.1f} s; "
        f"{sum(len(tries) > 1 for tries in tried):,} were first told to retry"
    )
    runs = audit(deployment, [tenant], calls, findings)
    unused = cap - charged_microusd(deployment, tenant)
    reservation = max((run["attempts"][0]["reservedMicrousd"] for run in runs), default=0)
    findings.note(f"{unused:,} unused; one reservation is {reservation:,}")
    findings.check("not a micro-dollar over the cap", unused >= 0)
    findings.check("less than one reservation is left unused", unused < reservation)
    findings.check_none(
        "each call was answered or told that the cap is spent",
        [call for call in calls if call.outcome not in ("200", "429 BUDGET_EXCEEDED")],
    )
