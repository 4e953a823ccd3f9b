"""A tenant with everything switched on, its usual calls, and the check of its books."""

import itertools

from sqlalchemy import select

from ledger.runs import tables
from ledger.runs.run import decode_run
from loadtests.bodies import GENERATE_PATH, MODEL, gemini_body, questions
from loadtests.drills.audit import charged_microusd, check_verification
from loadtests.endurance.traffic import prepare
from loadtests.tenants import DAILY_CAP_MICROUSD, SKILL


def full_tenant(deployment, model=MODEL, funding="managed"):
    """It has a cap, a skill and capture."""
    tenant = deployment.new_tenant(model, funding)
    # A call on the tenant's own key is priced from the installation's table.
    deployment.set_price(model, None)
    deployment.set_cap(tenant, DAILY_CAP_MICROUSD)
    deployment.replicas[0].publish_skill(SKILL, "--org", tenant.id)
    deployment.enable_learning(tenant)
    deployment.spread_changes()
    return tenant


def questions_from(key, path=GENERATE_PATH, count=200, headers=(), **manner):
    headers = {"x-goog-api-key": key, **dict(headers)}
    chats = itertools.islice(questions(), count)
    return [prepare(path, headers, gemini_body(chat, False), **manner) for chat in chats]


def check_answers(seen, findings, which="every call"):
    findings.check(
        f"{which} got a whole answer, with a skill and captured",
        seen.total == seen.count("answered") == seen.enrolled,
    )


def stored_runs(deployment):
    return map(decode_run, deployment.read(select(tables.runs.c.record)))


def check_books(deployment, tenants, dispatched, findings):
    """Nothing but these tenants' calls may have reached the simulator."""
    charged = sum(charged_microusd(deployment, tenant) for tenant in tenants)
    deployment.wait_until_drained()
    runs = attempts = settled = uncertain = 0
    for run in stored_runs(deployment):
        runs += 1
        attempts += len(run.attempts)
        settled += run.settled_microusd
        uncertain += run.uncertain_microusd > 0
    received = deployment.google.tally().received
    findings.note(f"runs: {dispatched:,} seen by clients, {runs:,} stored, {uncertain:,} uncertain")
    findings.note(f"attempts: {received:,} reached the simulator, {attempts:,} stored")
    findings.note(f"micro-USD: {charged:,} charged by the simulator, {settled:,} settled")
    findings.check("the ledger has each run that a client saw, and no other", runs == dispatched)
    findings.check("the ledger has each attempt that the simulator saw", attempts == received)
    findings.check("the ledger settled exactly what the simulator charged", settled == charged)
    check_verification(deployment, findings)
