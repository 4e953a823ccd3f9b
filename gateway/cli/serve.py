"""`serve` and `worker`: the commands that keep running."""

import asyncio
import functools
import logging
import os
import signal
import socket
import sys
from pathlib import Path

import click
import msgspec
import uvloop
from sqlalchemy import select

from gateway.cli.options import data_dir_option, settings_for
from gateway.cli.welcome import welcome
from gateway.installation import NotSetUpError, open_installation, set_up, using_files
from gateway.keyring import Keyring
from gateway.limits.shared import SharedLimits
from gateway.process.background import work_alone
from gateway.process.child import run_until_stopped, watch_supervisor
from gateway.process.logs import DirectLog
from gateway.process.supervisor import Child, listen, supervise
from gateway.proxy.snapshot_builder import configured_credential
from gateway.settings import Settings, misspelt_variables
from gateway.upstream.authorities import read_authorities
from ledger.accounts.tables import credentials
from ledger.errors import SetupError

logger = logging.getLogger(__name__)

_PORT = click.IntRange(0, 65535)
_SIMULATED = (
    "Answers come from the built-in simulator, not from Google. Its runs are priced and recorded\n"
    "like real ones, so keep them out of a data folder that you bill from."
)
_NO_KEY = (
    "There is no Google key yet, so calls will be refused. Set GEMINI_API_KEY and restart, run\n"
    "`dharma-gateway binding add`, or try it with --simulate."
)


@click.command()
@click.option(
    "--host",
    envvar="DHARMA_HOST",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. 0.0.0.0 is every interface.",
)
@click.option(
    "--port",
    envvar="DHARMA_PORT",
    type=_PORT,
    default=8080,
    show_default=True,
    help="0 picks a free one.",
)
@click.option(
    "--admin-port",
    envvar="DHARMA_ADMIN_PORT",
    type=_PORT,
    help="Move the admin API, MCP, the console and /metrics to this port.",
)
@click.option(
    "--workers",
    envvar="DHARMA_WORKERS",
    type=click.IntRange(1, 256),
    default=1,
    help="Serving processes. More than one needs DHARMA_REDIS_URL.",
)
@click.option("--simulate", is_flag=True, help="Answer from the built-in simulator, not Google.")
@data_dir_option
def serve(
    host: str,
    port: int,
    admin_port: int | None,
    workers: int,
    simulate: bool,
    data_dir: Path | None,
) -> None:
    """Run the gateway."""
    _start_process()
    settings = settings_for(data_dir)
    if workers > 1 and settings.redis_url is None:
        raise SetupError("Set DHARMA_REDIS_URL: without it each worker would have its own limits.")
    sockets = [listen(host, each) for each in (port, admin_port) if each is not None]
    companions = []
    if simulate:
        settings, simulator = _with_simulator(settings, sockets)
        companions.append(simulator)
    has_key = configured_credential(settings) is not None
    # Before setting up, whose keys would be lost if we stopped without showing them.
    asyncio.run(_check_settings(settings))
    first = asyncio.run(set_up(settings)) if settings.embedded else None
    has_key |= asyncio.run(_check_installation(settings))

    port = sockets[0].getsockname()[1]
    admin_port = None if admin_port is None else sockets[1].getsockname()[1]
    notes = [_SIMULATED] if simulate else [] if has_key else [_NO_KEY]
    click.echo(welcome(settings, host, port, admin_port, first, notes))
    supervise(settings, sockets, admin_port, workers, companions)


@click.command()
@data_dir_option
def worker(data_dir: Path | None) -> None:
    """Run background work alone, with no serving."""
    _start_process()
    settings = settings_for(data_dir)
    asyncio.run(_check_settings(settings))
    asyncio.run(_check_installation(settings))
    run_until_stopped(lambda _, stopping: work_alone(settings, stopping))


def _start_process() -> None:
    # A container's first process ignores SIGTERM unless it has a handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    logging.basicConfig(handlers=[DirectLog()], level=logging.WARNING)
    logging.getLogger("gateway").setLevel(logging.INFO)
    for written, meant in misspelt_variables(os.environ):
        logger.warning("%s is not a setting, and is ignored. Did you mean %s?", written, meant)


async def _check_settings(settings: Settings) -> None:
    """Fail now on any setting that would stop a child process."""
    if not settings.embedded:
        Keyring(settings).master_keys()
    await SharedLimits(settings.redis_url, "check").close()
    read_authorities(settings.ca_file)
    with using_files():
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        settings.journal_dir.mkdir(mode=0o700, exist_ok=True)


async def _check_installation(settings: Settings) -> bool:
    """Check its keys, and say whether it stores a Google credential. A fleet waits for `init`."""
    announced, stored = False, select(credentials.c.id).limit(1)
    while True:
        try:
            async with open_installation(settings) as installation:
                installation.keyring.signer()
                return await installation.database.read(lambda tx: bool(tx.scalar(stored)))
        except NotSetUpError:
            # A fleet's replicas usually start before anybody has had the chance to set it up.
            if settings.embedded:
                raise
            if not announced:
                logger.warning("Waiting for `dharma-gateway init` to set up the database.")
            announced = True
            await asyncio.sleep(0.5)


def _with_simulator(settings: Settings, ours: list[socket.socket]) -> tuple[Settings, Child]:
    """To the rest of the gateway, the simulator is just the address that the operator gave."""
    sock = listen("127.0.0.1", 0)
    url = f"http://127.0.0.1:{sock.getsockname()[1]}"
    for name in ("NO_PROXY", "no_proxy"):
        # To the upstream client, `*` means every name but no address.
        os.environ[name] = "*,127.0.0.1"
    simulated = msgspec.structs.replace(
        settings, gemini_url=url, token_url=f"{url}/token", gemini_api_key="simulator-key-0000"
    )
    return simulated, Child("simulator", functools.partial(_simulate, sock, ours, os.getpid()))


def _simulate(sock: socket.socket, inherited: list[socket.socket], supervisor_pid: int) -> None:
    from gateway.simulator import messages, server

    for each in inherited:
        each.close()

    async def run() -> None:
        watch_supervisor(supervisor_pid, lambda: os._exit(0))
        await server.serve(sock, messages.Settings(recording=False))

    # SIGINT stays blocked: after Ctrl-C, the calls that are under way still need their answers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    uvloop.run(run())
