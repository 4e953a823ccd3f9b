"""A data folder on a small file system, which another program fills to the last block.

The file system is a tmpfs in a mount namespace of the drill's own, so the drill runs in a child
process, and nothing else on the machine sees the mount or loses space to it.
"""

import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx
import msgspec

from loadtests.drills.audit import audit, begin
from loadtests.drills.calls import TRACED_OUTPUT_TOKENS, SteadyLoad, outcomes, send
from loadtests.drills.deployment import deploy
from loadtests.drills.findings import Findings, Size
from loadtests.errors import LoadTestError
from loadtests.server import wait_for
from loadtests.tools import PROJECT_ROOT

# Evidence is kept only while 64 MiB are free.
DISK_MEGABYTES = 96


def unshare_command():
    # Root needs no user namespace, and could not start PostgreSQL as another user from inside one.
    as_user = ["--user", "--map-current-user", "--keep-caps"] if os.geteuid() else []
    return ["unshare", "--mount", *as_user]


def run_in_namespace(mode, folder, size):
    disk = folder / "disk"
    disk.mkdir()
    mount_then_run = f'mount -t tmpfs -o size={DISK_MEGABYTES}m,mode=700 drill "$0" && exec "$@"'
    drill = sys.executable, "-m", __name__, mode, folder, msgspec.json.encode(size)
    command = [*unshare_command(), "sh", "-c", mount_then_run, disk, *drill]
    try:
        done = subprocess.run(command, cwd=PROJECT_ROOT, capture_output=True, check=False)
    except FileNotFoundError:
        raise LoadTestError("This drill needs Linux, and `unshare` from util-linux.") from None
    if done.returncode != 0:
        raise LoadTestError(f"The drill failed in its namespace:\n{done.stderr.decode()}")
    return msgspec.json.decode(done.stdout, type=Findings)


def _full_disk(deployment, disk, size, findings):
    tenant, replica = deployment.new_tenant(), deployment.replicas[0]
    deployment.enable_learning(tenant)
    begin(deployment, delay_seconds=0.3)
    ballast = disk / "ballast"
    with SteadyLoad([replica], [tenant], 4 * size.calls_per_second, traced=True) as load:
        time.sleep(0.5)
        # It takes each block that the drain frees, too.
        wait_for(lambda: _fill(ballast) and _refuses(load), "the journal to run out of room")
        ends_at = time.monotonic() + min(size.outage_seconds, 10)
        wait_for(lambda: _fill(ballast) and time.monotonic() > ends_at, "the time to pass")
        ready = httpx.get(f"{replica.url}/readyz", trust_env=False).status_code
    ballast.unlink()
    freed_at = time.monotonic()
    after = send(replica, tenant, len(load.calls), TRACED_OUTPUT_TOKENS + len(load.calls))
    findings.note(f"{outcomes(load.calls)}; /readyz gave {ready} while the disk was full")
    findings.check("calls resume when there is room, with no restart", after.answered)
    deployment.wait_until_drained()
    findings.note(f"the journal was empty {time.monotonic() - freed_at:.1f} s after that")
    runs = audit(deployment, [tenant], [*load.calls, after], findings, disk_filled=True)
    findings.check("the replica said that it was not ready", ready == 503)
    findings.check_none(
        "each call was answered or refused before dispatch",
        [call for call in load.calls if call.outcome not in ("200", "503 JOURNAL_FULL")],
    )
    findings.check_none(
        "nothing is left uncertain", [run["runId"] for run in runs if run["uncertainMicrousd"]]
    )


def _fill(ballast):
    with ballast.open("ab", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1024 * 1024))
        except OSError as error:
            return error.errno == errno.ENOSPC


def _refuses(load):
    return any(call.status == 503 for call in load.calls[-20:])


def _main(mode, folder, size):
    findings, disk = Findings(), Path(folder) / "disk"
    if not disk.is_mount():
        raise LoadTestError(f"{disk} is no file system of its own, so it will not be filled.")
    with deploy(mode, Path(folder), data_dir=disk) as deployment:
        _full_disk(deployment, disk, msgspec.json.decode(size, type=Size), findings)
    sys.stdout.buffer.write(msgspec.json.encode(findings))


if __name__ == "__main__":
    _main(*sys.argv[1:])
