"""The drills at a small size, and proof that their audit can miss."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from loadtests.drills.audit import audit, begin
from loadtests.drills.calls import send
from loadtests.drills.findings import QUICK, Findings
from loadtests.drills.full_disk import unshare_command
from loadtests.drills.kills import kills
from loadtests.drills.losses import lost_replica, torn_tail
from loadtests.drills.outages import hang, outages
from loadtests.drills.race import race


@pytest.fixture(scope="module", autouse=True)
def full_disk_run():
    """It has a gateway of its own and mostly waits, so it runs beside the other drills."""
    command = [sys.executable, "-m", "loadtests.drills", "full-disk", "--mode=embedded", "--quick"]
    with ThreadPoolExecutor(1) as thread:
        yield thread.submit(subprocess.run, command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("drill", [race, kills, outages, hang, torn_tail, lost_replica])
def test_the_fleet_passes(fleet, drill):
    findings = Findings()

    drill(fleet, QUICK, findings)

    assert not findings.missed, "\n".join(findings.lines())
    assert findings.passed


def test_the_command_passes_an_embedded_gateway_on_a_full_disk(full_disk_run):
    probe = ["sh", "-c", '"$@" true', "sh", *unshare_command()]
    if subprocess.run(probe, capture_output=True, check=False).returncode:
        pytest.skip("This machine allows no mount namespace.")

    done = full_disk_run.result()

    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "1 of 1 drills passed."), done


def test_the_audit_misses_when_a_call_is_not_in_the_ledger(fleet):
    audited, other, findings = fleet.new_tenant(), fleet.new_tenant(), Findings()
    begin(fleet)
    calls = [send(fleet.replicas[0], tenant, n) for n, tenant in enumerate([audited, other])]

    audit(fleet, [audited], calls, findings)

    assert [claim.split(" (but")[0] for claim in findings.missed] == [
        "each call that reached the simulator did so once, and is in the ledger once",
        "each whole answer is settled at the price of its tokens",
        "settled <= charged <= settled + uncertain",
    ]
