"""Three accounts that must agree: the clients', the simulator's and the ledger's."""

from collections import defaultdict

from sqlalchemy import select

from learning.evidence.tables import evidence
from loadtests.drills.deployment import price_microusd
from loadtests.errors import LoadTestError
from loadtests.server import wait_for


def begin(deployment, **behaviour):
    """Call it when the tenants are set up, and before their first call."""
    deployment.spread_changes()
    deployment.google.reset()
    deployment.google.configure(recording=False, count_labels=True, **behaviour)


def charged_microusd(deployment, tenant):
    """What the simulator would bill."""
    wait_for(lambda: not deployment.google.tally().in_flight, "the simulator's last answers")
    tokens = deployment.google.tally().tokens.get(tenant.model)
    return price_microusd(tokens.prompt, tokens.candidates + tokens.thoughts) if tokens else 0


def audit(deployment, tenants, calls, findings, *, disk_filled=False):
    """Returns the tenants' receipts."""
    deployment.wait_until_drained()
    runs = {run["runId"]: run for tenant in tenants for run in deployment.receipts(tenant)}
    reached = {int(label): count for label, count in deployment.google.tally().labels.items()}
    runs_of = _runs_by_call(calls, runs)
    uncertain = sum(run["uncertainMicrousd"] > 0 for run in runs.values())
    findings.note(
        f"{len(reached):,} calls reached the simulator; the ledger has "
        f"{len(runs) - uncertain:,} settled and {uncertain:,} uncertain"
    )
    findings.check("calls reached the simulator", bool(reached))
    findings.check_none(
        "each call that reached the simulator did so once, and is in the ledger once",
        [number for number, count in reached.items() if (count, len(runs_of[number])) != (1, 1)],
    )
    findings.check_none(
        "no other run is settled",
        [
            run["runId"]
            for number in runs_of.keys() - reached.keys()
            for run in runs_of[number]
            if run["settledMicrousd"]
        ],
    )
    findings.check_none(
        "each whole answer is settled at the price of its tokens",
        [
            call
            for call in calls
            if call.answered and runs.get(call.run_id, {}).get("costMicrousd") != _cost(call)
        ],
    )
    for tenant in tenants:
        own = [run for run in runs.values() if run["organizationId"] == tenant.id]
        _check_money(charged_microusd(deployment, tenant), own, findings)
    # A stream's headers leave first, so if the disk then fills, its receipt has the last word.
    unkept = {run["runId"] for run in runs.values() if run["evidenceStatus"] != "enrolled"}
    shed = {call.run_id for call in calls if disk_filled and call.streamed} & unkept
    _check_evidence(deployment, calls, shed, findings)
    check_verification(deployment, findings)
    return list(runs.values())


def check_verification(deployment, findings):
    problems = []
    try:
        deployment.command("ledger", "verify")
    except LoadTestError as error:
        problems.append(error.message)
    findings.check_none("`ledger verify` passes", problems)


def _runs_by_call(calls, runs):
    """A run that no client heard of is known by its reservation, or else filed under None."""
    heard = {call.run_id: call for call in calls if call.run_id in runs}
    by_reservation = {}
    if (sample := next(iter(heard.values()), None)) and sample.max_output_tokens:
        fixed = _reserved(runs[sample.run_id]) - price_microusd(0, sample.max_output_tokens)
        by_reservation = {fixed + price_microusd(0, call.max_output_tokens): call for call in calls}
    found = defaultdict(list)
    for run_id, run in runs.items():
        call = heard.get(run_id) or by_reservation.get(_reserved(run))
        found[call.number if call else None].append(run)
    return found


def _check_money(charged, runs, findings):
    settled = sum(run["settledMicrousd"] for run in runs)
    uncertain = sum(run["uncertainMicrousd"] for run in runs)
    findings.note(f"micro-USD: {charged:,} charged, {settled:,} settled, {uncertain:,} uncertain")
    findings.check(
        "settled <= charged <= settled + uncertain", settled <= charged <= settled + uncertain
    )


def _check_evidence(deployment, calls, shed, findings):
    enrolled = [
        call
        for call in calls
        if call.answered and call.headers["x-dharma-evaluation-status"] == "enrolled"
    ]
    if enrolled:
        stored = set(deployment.read(select(evidence.c.id)))
        findings.note(f"{len(enrolled):,} whole replies were marked enrolled")
        if count := sum(call.run_id in shed for call in enrolled):
            findings.note(f"{count} of them were streams whose receipts say that it was not kept")
        findings.check_none(
            "each whole reply marked enrolled has its evidence",
            [call for call in enrolled if call.run_id not in stored and call.run_id not in shed],
        )


def _reserved(run):
    return run["attempts"][0]["reservedMicrousd"]


def _cost(call):
    usage = call.document["usageMetadata"]
    return price_microusd(
        usage["promptTokenCount"], usage["totalTokenCount"] - usage["promptTokenCount"]
    )
