"""A journal that is torn, and one that is gone."""

import shutil
import time

from ledger.journal.folder import journal_folders, segment_numbers, segment_path
from ledger.journal.records import frame, read_frames
from ledger.money import format_usd
from loadtests.drills.audit import audit, begin, charged_microusd, check_verification
from loadtests.drills.calls import SteadyLoad, outcomes, send
from loadtests.drills.deployment import frozen, together
from loadtests.server import wait_for

CAP_MICROUSD = 300_000


def torn_tail(deployment, size, findings):
    """A replica dies with a backlog, in the middle of writing a record."""
    tenant, victim = deployment.new_tenant(), deployment.replicas[-1]
    deployment.enable_learning(tenant)
    begin(deployment, delay_seconds=0.15)
    load = SteadyLoad(deployment.replicas, [tenant], size.calls_per_second, traced=True)
    with frozen(victim.background()), load:
        time.sleep(min(size.outage_seconds, 3))
        victim.kill()
    waiting = _tear(victim)
    victim.start()
    findings.note(f"{waiting:,} records waited before the tear; {outcomes(load.calls)}")
    audit(deployment, [tenant], load.calls, findings)
    findings.check("the tear is logged", "torn record" in victim.server.log_path.read_text())


def lost_replica(deployment, size, findings):
    """A replica spends from its slice, and is deleted before any of that has been drained."""
    tenant, (survivor, victim) = deployment.new_tenant(), deployment.replicas
    deployment.set_cap(tenant, CAP_MICROUSD)
    begin(deployment)
    victim.wait_until_drained()
    with frozen(victim.background()):
        unrecorded = [send(victim, tenant, number) for number in range(30)]
        victim.kill()
    shutil.rmtree(victim.data_dir)
    deleted_at = time.monotonic()
    victim.start()
    [lost] = wait_for(lambda: deployment.uncertain(tenant), "the slice to be given up")
    findings.note(
        f"the deleted replica had served {outcomes(unrecorded)}; its slice of "
        f"{lost['uncertainMicrousd']:,} micro-USD was uncertain after "
        f"{time.monotonic() - deleted_at:.1f} s"
    )
    findings.check("its slice is uncertain", lost["reason"].startswith("JOURNAL_LOST"))

    def spend_the_rest(replica):
        while (call := send(replica, tenant)).answered:
            pass
        return call

    last = together(spend_the_rest, [survivor, victim] * 2)
    deployment.wait_until_drained()
    charged = charged_microusd(deployment, tenant)
    missing = charged - _settled_microusd(deployment, tenant)
    findings.note(f"micro-USD: {CAP_MICROUSD:,} cap, {charged:,} charged, {missing:,} unrecorded")
    findings.check_none(
        "calls went on to the cap", [c for c in last if c.outcome != "429 BUDGET_EXCEEDED"]
    )
    findings.check("the cap was not passed", charged <= CAP_MICROUSD)
    findings.check("the slice covers the lost runs", 0 < missing <= lost["uncertainMicrousd"])

    cost = "--cost-usd", format_usd(missing).removeprefix("$")
    deployment.command("ledger", "reconcile", lost["subjectId"], *cost, "--reason", "the bill")
    findings.check(
        "once it is reconciled, the ledger equals the bill and calls resume",
        _settled_microusd(deployment, tenant) == charged and send(survivor, tenant).answered,
    )
    check_verification(deployment, findings)


def _tear(replica):
    """Put half of a record after the last whole one. Returns how many whole ones are waiting."""
    [folder] = journal_folders(replica.journal_dir)
    waiting = []
    for number in segment_numbers(folder):
        path = segment_path(folder, number)
        records, end = read_frames(path.read_bytes())
        waiting += records
    whole = frame(waiting[-1])
    with path.open("r+b") as segment:
        segment.seek(end)
        segment.write(whole[: len(whole) // 2])
    return len(waiting)


def _settled_microusd(deployment, tenant):
    [budget] = deployment.api("GET", f"{tenant.path()}/budgets")["items"]
    return budget["settledMicrousd"]
