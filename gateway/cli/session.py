"""What every command shares: an open installation, the operator, and one way to print."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import click
import msgspec
from sqlalchemy import Connection

from gateway.cli.choices import choose_endpoint, choose_organization, choose_policy
from gateway.cli.options import (
    Command,
    data_dir_option,
    endpoint_option,
    json_option,
    org_option,
    settings_for,
)
from gateway.cli.text import json_text, printable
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


def with_settings(command: Callable[..., Coroutine[Any, Any, Report]]) -> Command:
    """Add `--json` and `--data-dir`, pass the settings first, and print the report."""

    @json_option
    @data_dir_option
    @functools.wraps(command)
    def run(data_dir: Path | None, as_json: bool, **options: object) -> None:
        report = asyncio.run(command(settings_for(data_dir), **options))
        if as_json:
            click.echo(json_text(report.view), nl=False)
        elif isinstance(report.text, bytes):
            click.echo(report.text, nl=False)
        else:
            lines = [report.text] if isinstance(report.text, str) else report.text
            click.echo("\n".join(map(printable, lines)))
        click.get_current_context().exit(report.exit_code)

    return run


def with_session(command: Callable[..., Awaitable[Report]]) -> Command:
    """As `with_settings`, but pass a session on the open installation."""

    @functools.wraps(command)
    async def run(settings: Settings, **options: object) -> Report:
        async with open_installation(settings) as installation:
            return await command(Session(installation), **options)

    return with_settings(run)


def with_organization(command: Callable[..., Awaitable[Report]]) -> Command:
    """As `with_session`, and add `--org`. The Organization is passed after the session."""

    @functools.wraps(command)
    async def run(session: Session, org: str | None, **options: object) -> Report:
        return await command(session, await session.read(choose_organization, org), **options)

    return org_option(with_session(run))


def with_endpoint(command: Callable[..., Awaitable[Report]]) -> Command:
    """As `with_session`, and add `--org` and `--endpoint`. The Endpoint is passed second."""
    return _with_endpoint_options(command, choose_endpoint)


def with_policy(command: Callable[..., Awaitable[Report]]) -> Command:
    """As `with_endpoint`, but pass the endpoint's learning Policy."""
    return _with_endpoint_options(command, choose_policy)


def _with_endpoint_options(
    command: Callable[..., Awaitable[Report]],
    choose: Callable[[Connection, Actor, str | None, str | None], object],
) -> Command:
    @functools.wraps(command)
    async def run(
        session: Session, org: str | None, endpoint: str | None, **options: object
    ) -> Report:
        return await command(session, await session.read(choose, org, endpoint), **options)

    return org_option(endpoint_option(with_session(run)))
