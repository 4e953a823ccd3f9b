"""The options that several commands share, and the kinds of value that they take."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec import UNSET

from gateway.settings import Settings, load_settings
from ledger.errors import InvalidError
from ledger.money import parse_usd

data_dir_option = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="The data folder.  [default: DHARMA_DATA_DIR, or ~/.local/share/dharma-gateway]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
org_option = click.option("--org", help="An organization's id or name, if there are several.")
endpoint_option = click.option("--endpoint", help="An endpoint's id or name, if there are several.")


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


def clearable_option(name: str, kind: Parsed, help: str) -> Callable[..., Any]:
    """An option whose value is UNSET when it is left out, and None when it is given as `none`."""

    def parse(text: str) -> object:
        return None if text.strip().lower() == "none" else kind.parse(text)

    return click.option(name, type=Parsed(f"{kind.name}|none", parse), default=UNSET, help=help)


def given(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not UNSET}


def checked(value: object, kind: Any) -> Any:
    """Hold a value to the constraints that the API's decoder would."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidError(f"{str(error).replace('$.', '')}.") from None


USD = Parsed("usd", parse_usd)
COUNT = Parsed("n", lambda text: checked(text, int))
