"""Settings, from `DHARMA_*` variables. docs/configuration.md describes each."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from ledger.accounts.google_secrets import GOOGLE_TOKEN_URL
from ledger.errors import SetupError

MEGABYTE = 1024 * 1024

_Positive = Annotated[int, Meta(ge=1)]
_URL = re.compile(r"https?://[^\s/?#]+(/[^\s?#]*)?")
_MAY_COME_FROM_FILES = (
    "DHARMA_DATABASE_URL",
    "DHARMA_MASTER_KEY",
    "DHARMA_REDIS_URL",
    "DHARMA_SIGNING_KEY",
    "DHARMA_TRUSTED_KEYS",
    "GEMINI_API_KEY",
)


# Read by `serve` itself, by single commands, or by applications that share the environment.
_OTHER_VARIABLES = (
    "DHARMA_ADMIN_PORT",
    "DHARMA_HOST",
    "DHARMA_PORT",
    "DHARMA_TARGET_DATABASE_URL",
    "DHARMA_TOKEN",
    "DHARMA_WORKERS",
)


def _variable(field: str) -> str:
    return field.upper() if field == "gemini_api_key" else f"DHARMA_{field.upper()}"


class Settings(msgspec.Struct, frozen=True, kw_only=True, rename=_variable):
    data_dir: Path
    database_url: str | None = None
    redis_url: str | None = None
    master_key: str | None = None
    signing_key: str | None = None
    trusted_keys: str | None = None
    public_url: str | None = None

    gemini_api_key: str | None = None
    gemini_url: str | None = None
    token_url: str = GOOGLE_TOKEN_URL
    ca_file: Path | None = None

    log_runs: bool = True
    traces_url: str | None = None
    pair_threads: bool = True
    journal_limit_mb: _Positive = 4096
    body_memory_mb: Annotated[int, Meta(ge=8)] = 512
    max_open_calls: _Positive = 20_000
    learning_calls_per_minute: _Positive = 30_000
    stall_seconds: _Positive = 10
    slow_reader_seconds: _Positive = 60
    shutdown_seconds: _Positive = 600
    lost_after_seconds: Annotated[int, Meta(ge=5)] = 600
    run_retention_days: Annotated[int, Meta(ge=35)] = 400
    storage_microusd_per_gib_day: Annotated[int, Meta(ge=0, le=10**9)] = 0

    def __post_init__(self) -> None:
        for field in ("public_url", "gemini_url", "token_url", "traces_url"):
            if (url := getattr(self, field)) and not _URL.fullmatch(url):
                raise SetupError(f"{_variable(field)} must be a URL that starts with http(s)://.")

    def __repr__(self) -> str:
        return f"Settings(data_dir={self.data_dir})"

    @property
    def embedded(self) -> bool:
        return self.database_url is None or self.database_url.startswith("sqlite")

    @property
    def sqlite_path(self) -> Path:
        return self.data_dir / "dharma.db"

    @property
    def journal_dir(self) -> Path:
        return self.data_dir / "journal"


def load_settings(environment: Mapping[str, str] = os.environ) -> Settings:
    """A variable that is set but empty counts as unset, as Compose and shells leave them."""
    values = {name: value.strip() for name, value in environment.items() if value.strip()}
    for name in _MAY_COME_FROM_FILES:
        if path := values.get(f"{name}_FILE"):
            if name in values:
                raise SetupError(f"Set {name} or {name}_FILE, not both.")
            values[name] = read_secret_file(Path(path))
    data_home = values.get("XDG_DATA_HOME", "~/.local/share")
    values.setdefault("DHARMA_DATA_DIR", f"{data_home}/dharma-gateway")
    try:
        return msgspec.convert(values, Settings, strict=False, dec_hook=_path)
    except msgspec.ValidationError as error:
        raise SetupError(f"A setting is not valid: {str(error).replace('$.', '')}.") from None


def misspelt_variables(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each name that is nearly a setting's, with that setting."""
    from_files = (f"{name}_FILE" for name in _MAY_COME_FROM_FILES)
    known = {*Settings.__struct_encode_fields__, *from_files, *_OTHER_VARIABLES}
    by_suffix = {name.removeprefix("DHARMA_"): name for name in known}
    for name in names:
        if name not in known and name.upper().startswith("DHARMA_"):
            suffix = name.upper().removeprefix("DHARMA_")
            for near in difflib.get_close_matches(suffix, by_suffix, n=1, cutoff=0.8):
                yield name, by_suffix[near]


def read_secret_file(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path} is not UTF-8 text.") from None
    if not text:
        raise SetupError(f"{path} is empty.")
    return text


def _path(_kind: type, value: str) -> Path:
    try:
        return Path(value).expanduser().absolute()
    except RuntimeError:
        raise ValueError("Its ~ names no home folder") from None
