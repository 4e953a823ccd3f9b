"""`python -m loadtests.endurance`. loadtests/README.md describes each test."""

import click
import msgspec

from gateway.open_files import allow_many_connections
from loadtests.drills.deployment import MODES, deploy
from loadtests.drills.findings import investigation
from loadtests.endurance.busy import busy
from loadtests.endurance.overload import overload
from loadtests.endurance.soak import soak
from loadtests.endurance.streams import GOAL_STREAMS, streams
from loadtests.script import run_script

# The drills shorten this, and these tests run on the defaults.
DEFAULTS = {"DHARMA_LOST_AFTER_SECONDS": ""}


@click.group()
def main():
    """The exit status is 1 if a check misses. A missed goal is only reported."""
    allow_many_connections()


def _add_command(test, *options):
    @main.command(test.__name__, params=list(options), help=test.__doc__)
    @click.option("--mode", type=click.Choice(MODES), default="embedded")
    @click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
    def command(mode, as_json, **sizes):
        with (
            investigation() as (folder, findings),
            deploy(mode, folder, variables=DEFAULTS) as deployment,
        ):
            test(deployment, findings, **sizes)
        click.echo(msgspec.json.encode(findings) if as_json else "\n".join(findings.lines()))
        raise SystemExit(1 if findings.missed else 0)


def _option(name, default, least, most, meaning):
    kind = click.FloatRange if isinstance(least, float) else click.IntRange
    return click.Option([name], type=kind(least, most), default=default, help=meaning)


_add_command(
    streams,
    _option("--count", GOAL_STREAMS, 100, 20_000, "Streams to open."),
    _option("--seconds", 20, 1, 300, "How long each lasts."),
)
_add_command(
    busy,
    _option("--rate", 2000, 320, 20_000, "Calls a second."),
    _option("--seconds", 10, 2, 120, "The length of each of the three runs."),
)
_add_command(
    overload,
    _option("--factor", 3, 1.0, 10, "Times the sustainable load."),
    _option("--seconds", 20, 2, 300, "How long to offer it for."),
)
_add_command(
    soak,
    _option("--minutes", 30, 0.1, 1440, "How long to send for."),
    _option("--rate", 100, 1, 2000, "Calls a second."),
)

if __name__ == "__main__":
    run_script(main)
