"""`python -m loadtests.drills`. docs/drills.md describes each drill."""

import click

from gateway.open_files import allow_many_connections
from loadtests.drills.campaign import campaign
from loadtests.drills.deployment import MODES, deploy
from loadtests.drills.findings import FULL, QUICK, investigation
from loadtests.drills.full_disk import run_in_namespace
from loadtests.drills.kills import kills
from loadtests.drills.losses import lost_replica, torn_tail
from loadtests.drills.outages import hang, outages
from loadtests.drills.race import race
from loadtests.script import run_script

# Each drill, and the modes in which it applies. The full disk makes its own deployment.
DRILLS = {
    "race": (race, MODES),
    "kills": (kills, MODES),
    "campaign": (campaign, MODES),
    "outages": (outages, ["fleet"]),
    "hang": (hang, ["fleet"]),
    "full-disk": (None, MODES),
    "torn-tail": (torn_tail, MODES),
    "lost-replica": (lost_replica, ["fleet"]),
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(DRILLS)))
@click.option("--mode", type=click.Choice(MODES), help="By default, each that applies.")
@click.option("--quick", is_flag=True, help="A small size, to check that the drills work.")
def main(names, mode, quick):
    """Run the named drills, or all of them. The exit status is 1 if any check misses."""
    chosen = [(n, m) for n in names or DRILLS for m in DRILLS[n][1] if mode in (None, m)]
    if inapplicable := set(names) - {name for name, _ in chosen}:
        raise click.UsageError(f"{min(inapplicable)} needs --mode fleet.")
    allow_many_connections()
    passed = [_run(name, each, QUICK if quick else FULL) for name, each in chosen]
    click.echo(f"{sum(passed)} of {len(passed)} drills passed.")
    raise SystemExit(0 if all(passed) else 1)


def _run(name, mode, size):
    click.echo(f"{name} ({mode})")
    with investigation() as (folder, findings):
        if drill := DRILLS[name][0]:
            with deploy(mode, folder) as deployment:
                drill(deployment, size, findings)
        else:
            findings.add(run_in_namespace(mode, folder, size))
    click.echo("\n".join(findings.lines()))
    return not findings.missed


if __name__ == "__main__":
    run_script(main)
