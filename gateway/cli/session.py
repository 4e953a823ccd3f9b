"""What every command shares: an open installation, the operator, and one way to print."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import click
import msgspec
from sqlalchemy import Connection

from gateway.cli.options import data_dir_option, json_option, settings_for
from gateway.cli.text import printable
from gateway.installation import Installation, local_operator, open_installation
from gateway.settings import Settings
from ledger.accounts.actors import Actor

P = ParamSpec("P")
T = TypeVar("T")


class Report(msgspec.Struct, frozen=True):
    """A command's result: what `--json` prints, and what a person reads."""

    view: object
    # Lines for a terminal, or bytes to pass on as they are.
    text: str | Iterable[str] | bytes
    exit_code: int = 0


class Session:
    """Calls service functions as the operator."""

    def __init__(self, installation: Installation) -> None:
        self.settings = installation.settings
        self.keyring = installation.keyring
        self.database = installation.database
        self.actor = local_operator()

    async def read(
        self, work: Callable[Concatenate[Connection, Actor, P], T], *args: P.args, **kw: P.kwargs
    ) -> T:
        return await self.database.read(work, self.actor, *args, **kw)

    async def write(
        self, work: Callable[Concatenate[Connection, Actor, P], T], *args: P.args, **kw: P.kwargs
    ) -> T:
        return await self.database.write(work, self.actor, *args, **kw)


def with_settings(command: Callable[..., Coroutine[Any, Any, Report]]) -> Callable[..., None]:
    """Add `--json` and `--data-dir`, pass the settings first, and print the report."""

    @json_option
    @data_dir_option
    @functools.wraps(command)
    def run(data_dir: Path | None, as_json: bool, **options: object) -> None:
        report = asyncio.run(command(settings_for(data_dir), **options))
        if as_json:
            click.echo(msgspec.json.format(msgspec.json.encode(report.view)))
        elif isinstance(report.text, bytes):
            click.echo(report.text, nl=False)
        else:
            lines = [report.text] if isinstance(report.text, str) else report.text
            click.echo("\n".join(map(printable, lines)))
        click.get_current_context().exit(report.exit_code)

    return run


def with_session(command: Callable[..., Awaitable[Report]]) -> Callable[..., None]:
    """As `with_settings`, but pass a session on the open installation."""

    @functools.wraps(command)
    async def run(settings: Settings, **options: object) -> Report:
        async with open_installation(settings) as installation:
            return await command(Session(installation), **options)

    return with_settings(run)
