"""The `x-dharma-*` headers that every reply after dispatch carries."""

from gateway.proxy.refusal import Headers
from ledger.runs.run import Run


def run_headers(run: Run, *, streaming: bool = False) -> Headers:
    """A stream's headers leave before its cost is known; its receipt has the last word."""
    cost_microusd = run.cost_microusd
    billing = run.billing_status(cost_microusd)
    if streaming and run.funding == "managed":
        doubtful = any(attempt.outcome == "uncertain" for attempt in run.attempts[:-1])
        billing = "requires_reconciliation" if doubtful else "pending"
    headers = [
        (b"x-dharma-run-id", run.id.encode()),
        (b"x-dharma-evaluation-status", run.evidence_status.encode()),
        (b"x-dharma-billing-status", billing.encode()),
        (b"x-dharma-attempts", b"%d" % len(run.attempts)),
    ]
    if cost_microusd is not None:
        headers.append((b"x-dharma-cost-microusd", b"%d" % cost_microusd))
    if run.skill_hash and run.attempts[-1].skill_sent:
        headers.append((b"x-dharma-skill-hash", run.skill_hash.encode()))
    return headers
