"""Several times the load that the gateway can carry, and then an easy one."""

from gateway.settings import MEGABYTE
from ledger.journal.folder import backlog_bytes
from loadtests.bodies import GENERATE_PATH, gemini_body, questions
from loadtests.endurance.tenancy import check_answers, check_books, full_tenant, questions_from
from loadtests.endurance.traffic import Plan, offer
from loadtests.load import send_load

MEASURING_SECONDS = 3
MEASURING_CONNECTIONS = 64
MAX_CONNECTIONS = 8000
EASY_SHARE = 0.2
EASY_SECONDS = 2
GOAL_SHED_MS = 100
GOAL_ANSWER_MS = 500
GOAL_JOURNAL_MB = 64


def overload(deployment, findings, *, factor, seconds):
    """Measure the sustainable load, and offer a multiple of it."""
    replica, tenant = deployment.replicas[0], full_tenant(deployment)
    sustainable, measured_calls = _measure_sustainable(deployment, tenant)
    requests, journal_mb = questions_from(tenant.key), []
    seen = offer(
        Plan(replica.port, requests, factor * sustainable, seconds, MAX_CONNECTIONS),
        lambda: journal_mb.append(backlog_bytes(replica.journal_dir) / MEGABYTE),
        every_seconds=0.25,
    )
    easy = offer(Plan(replica.port, requests, EASY_SHARE * sustainable, EASY_SECONDS))

    offered = (seen.total - seen.count("unsent")) / seen.sending_seconds
    goodput = seen.count("answered") / seen.elapsed_seconds
    findings.note(f"sustainable: {sustainable:,.0f} calls/s")
    findings.note(f"offered: {offered:,.0f} calls/s, {offered / sustainable:.1f} times that")
    findings.note(f"answered: {goodput:,.0f} calls/s, {goodput / sustainable:.0%} of it")
    findings.note(seen.outcomes())
    for outcome in ("answered", "shed"):
        findings.note(f"{outcome}: {seen.percentiles(outcome)}")
    findings.note(f"the journal's peak: {max(journal_mb):.0f} MB")
    findings.note(f"then, at {EASY_SHARE:.0%}: {easy.outcomes()}; {easy.percentiles('answered')}")
    findings.check_none(
        "each call was answered, or got a 503 with Retry-After",
        sorted(seen.waits.keys() - {"answered", "shed", "unsent"}),
    )
    check_answers(easy, findings, "afterwards, every call")
    check_books(deployment, [tenant], measured_calls + seen.dispatched + easy.dispatched, findings)
    findings.goals |= {
        f"{factor:g} times the load was offered": offered > 0.9 * factor * sustainable,
        "at least half of the sustainable load is answered": goodput >= sustainable / 2,
        f"an answer within {GOAL_ANSWER_MS} ms at p90": (
            seen.wait_ms("answered", 0.9) < GOAL_ANSWER_MS
        ),
        f"the journal stays under {GOAL_JOURNAL_MB} MB": max(journal_mb) < GOAL_JOURNAL_MB,
    }
    if seen.count("shed"):
        is_quick = seen.wait_ms("shed", 0.9) < GOAL_SHED_MS
        findings.goals[f"a 503 within {GOAL_SHED_MS} ms at p90"] = is_quick


def _measure_sustainable(deployment, tenant):
    """Calls a second in a closed loop, after a warm-up; and how many calls it all took."""
    replica = deployment.replicas[0]
    bodies_path = replica.folder / "bodies"
    bodies_path.write_bytes(b"\n".join(gemini_body(chat, streamed=False) for chat in questions()))
    target = replica.url + GENERATE_PATH, {"x-goog-api-key": tenant.key}, bodies_path
    warming, load = (
        send_load(*target, label=label, connections=MEASURING_CONNECTIONS, seconds=seconds)
        for label, seconds in enumerate((1, MEASURING_SECONDS))
    )
    deployment.wait_until_drained()
    return load.ok / load.elapsed_seconds, warming.ok + load.ok
