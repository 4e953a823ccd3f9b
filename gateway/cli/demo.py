"""`demo`: the learning loop from first request to rollback, offline."""

import asyncio
import contextlib
import signal
import tempfile
import time
from pathlib import Path

import click
import msgspec

from gateway.cli.init import tenant_lines
from gateway.cli.options import json_option
from gateway.cli.text import json_text, printable
from gateway.console.sections import ROOT
from gateway.demo.campaign import run_campaign
from gateway.demo.local_gateway import LocalGateway, start_gateway
from gateway.demo.tour import Summary, take_tour
from learning.evaluations.campaigns.package import package_template
from ledger.accounts.names import DEFAULT_NAME

_SIMULATED = (
    "The model is simulated: nothing reaches Google, and nothing is charged. The gateway,\n"
    "Google's SDK and the learning loop are the real ones. This takes about a minute.\n"
)


@click.command()
@click.option("--seed", default=0, show_default=True, help="Draws the fault and the traffic.")
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="A new folder to keep its records in.  [default: a temporary one]",
)
@click.option("--stay", is_flag=True, help="Keep the gateway up, to see the run in its console.")
@json_option
def demo(seed: int, data_dir: Path | None, stay: bool, as_json: bool) -> None:
    """Watch a skill be learned, released and rolled back, on a simulated model."""
    with tempfile.TemporaryDirectory(prefix="dharma-demo-") as temporary:
        try:
            asyncio.run(_run(seed, data_dir or Path(temporary), stay, as_json))
        except asyncio.CancelledError:
            raise click.Abort from None


async def _run(seed: int, folder: Path, stay: bool, as_json: bool) -> None:
    began_at, task = time.monotonic(), asyncio.current_task()
    assert task is not None
    # Like Ctrl-C, these must stop the gateway and remove the temporary folder.
    for number in (signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)

    def say(line: str) -> None:
        click.echo(f"{time.monotonic() - began_at:4.0f} s  {printable(line)}", err=as_json)

    async with start_gateway(folder) as gateway:
        click.echo(_SIMULATED, err=as_json)
        summary = await take_tour(gateway, seed, say)
        if stay:
            await run_campaign(gateway, package_template(), say)
        staying = gateway if stay else None
        click.echo(_json(summary, staying) if as_json else _text(summary, staying), nl=not as_json)
        if stay:
            with contextlib.suppress(asyncio.CancelledError):
                await gateway.process.wait()
                gateway.require_running()


def _json(summary: Summary, staying: LocalGateway | None) -> bytes:
    view = msgspec.to_builtins(summary)
    if staying:
        place = {"baseUrl": staying.base_url, "dataDir": str(staying.data_dir)}
        place["consoleUrl"] = _console_url(staying)
        view |= place | msgspec.to_builtins(staying.first)
    return json_text(view)


def _text(summary: Summary, staying: LocalGateway | None) -> str:
    lines = [
        "",
        f"On the simulated model, the skill took accuracy from {summary.accuracy_before:.0%} to "
        f"{summary.accuracy_after:.0%}. On changed traffic",
        f"it scored {summary.accuracy_before_rollback:.0%}, so the loop rolled it back, which gave "
        f"{summary.accuracy_after_rollback:.0%}.",
    ]
    if staying:
        lines += [
            "",
            f"The gateway is still serving at {staying.base_url}. Ctrl-C stops it.",
            f"For other commands, set DHARMA_DATA_DIR={staying.data_dir}",
            f"and add `--endpoint {DEFAULT_NAME}` where one asks.",
            *tenant_lines(staying.first),
            "",
            "To see this run in the console, open this and sign in with the operator token:",
            _console_url(staying),
        ]
    return "\n".join(lines)


def _console_url(gateway: LocalGateway) -> str:
    return f"{gateway.base_url}{ROOT}/orgs/{gateway.first.organization_id}/learning"
