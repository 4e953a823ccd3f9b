"""The options that several commands share, and the kinds of value that they take."""

import functools
import os
import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

import click
from msgspec import UNSET

from gateway.settings import Settings, load_settings
from ledger.errors import InvalidError
from ledger.money import parse_usd

Command = Callable[..., None]
Option = Callable[[Command], Command]

data_dir_option = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="The data folder.  [default: DHARMA_DATA_DIR, or ~/.local/share/dharma-gateway]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
org_option = click.option("--org", help="An organization's id or name, if there are several.")
org_filter_option = click.option("--org", help="Only this organization, given its id or name.")
endpoint_option = click.option("--endpoint", help="An endpoint's id or name, if there are several.")


def together(*options: Option) -> Option:
    """Several options as one decorator. `--help` lists them in this order."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def page_options(default: int, most: int, *also_called: str) -> Option:
    """Passes `limit` and `cursor`. `also_called` gives other names of `--cursor`."""
    return together(
        click.option(
            "--limit",
            type=click.IntRange(1, most),
            default=default,
            show_default=True,
            help="How many rows a page holds.",
        ),
        click.option(
            "--cursor", *also_called, "cursor", help="Go on from where the last page ended."
        ),
    )


def funding_options(command: Command) -> Command:
    """Passes `funding` and `pool`."""

    @click.option("--managed", is_flag=True, help="Calls go out on the operator's credentials.")
    @click.option("--byok", is_flag=True, help="Calls go out on the organization's own.")
    @click.option("--pool", help="Which of the operator's pools.  [default: default]")
    @functools.wraps(command)
    def run(managed: bool, byok: bool, **options: object) -> None:
        if managed == byok:
            raise click.UsageError("Give one of --managed and --byok.")
        command(funding="managed" if managed else "byok", **options)

    return run


def settings_for(data_dir: Path | None) -> Settings:
    flags = {} if data_dir is None else {"DHARMA_DATA_DIR": str(data_dir)}
    return load_settings({**os.environ, **flags})


class Parsed(click.ParamType[Any]):
    """A value that `parse` reads, or refuses with an InvalidError."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self.parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value) if isinstance(value, str) else value
        except InvalidError as error:
            raise InvalidError(f"{param.opts[0] if param else self.name}: {error}") from None


def clearable_option(name: str, kind: Parsed, help: str) -> Option:
    """An option whose value is UNSET when it is left out, and None when it is given as `none`."""

    def parse(text: str) -> object:
        return None if text.strip().lower() == "none" else kind.parse(text)

    return click.option(name, type=Parsed(f"{kind.name}|none", parse), default=UNSET, help=help)


def parse_markup(percent: str) -> int:
    """A markup in basis points."""
    number = re.fullmatch(r"([+-]?\d{1,5}(?:\.\d{1,2})?) ?%?", percent.strip(), re.ASCII)
    if number is None or not -100 <= Decimal(number[1]) <= 10_000:
        raise InvalidError(
            f"{percent!r} is not a markup. Write a percentage from -100 to 10000, like 12.75."
        )
    return int(Decimal(number[1]) * 100)


def _parse_count(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise InvalidError(f"{text!r} is not a whole number.") from None


def _parse_day(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise InvalidError(f"{text!r} is not a day. Write it like 2026-01-31.") from None


DAY = Parsed("yyyy-mm-dd", _parse_day)
USD = Parsed("usd", parse_usd)
COUNT = Parsed("n", _parse_count)
