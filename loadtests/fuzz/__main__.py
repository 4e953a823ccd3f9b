"""python -m loadtests.fuzz [TARGET ...] --seconds N"""

import importlib
import os
import subprocess
import sys
import tempfile

import click

from loadtests.fuzz import TARGETS
from loadtests.fuzz.draws import Draws
from loadtests.script import run_script
from loadtests.tools import atheris_folder


def fuzz(target, seconds):
    """Whether it found nothing. libFuzzer takes a process over, so each target has its own."""
    command = [sys.executable, "-m", "loadtests.fuzz.engine", target, str(seconds)]
    variables = os.environ | {"PYTHONPATH": str(atheris_folder())}
    with tempfile.TemporaryFile() as log:
        status = subprocess.run(command, env=variables, stderr=log, check=False).returncode
        # A crash or a hang, which only libFuzzer can report.
        if status not in (0, 3):
            log.seek(0)
            print(log.read()[-4000:].decode(errors="replace"), file=sys.stderr)
    return status == 0


@click.command()
@click.argument("targets", nargs=-1, type=click.Choice(TARGETS))
@click.option("--seconds", type=click.FloatRange(0), default=30, help="Of CPU, for each target.")
@click.option("--replay", type=click.File("rb"), help="Run one saved input.")
def main(targets, seconds, replay):
    """Fuzz the named parsers, or all of them. The exit status is 1 if a fault is found."""
    if replay is None:
        clean = [fuzz(target, seconds) for target in targets or TARGETS]
        raise SystemExit(0 if all(clean) else 1)
    if len(targets) != 1:
        raise click.UsageError("--replay needs the one target that saved the file.")
    importlib.import_module(f"loadtests.fuzz.{targets[0]}").check(Draws(replay.read()))


if __name__ == "__main__":
    run_script(main)
