"""A real `serve --simulate`, on a new installation, for as long as the demo needs it."""

import asyncio
import contextlib
import os
import re
import sys
from asyncio.subprocess import DEVNULL, STDOUT, Process
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec

from gateway.installation import Installation, open_installation, set_up
from gateway.settings import load_settings
from ledger.accounts.onboarding import NewInstallation
from ledger.errors import SetupError, UnavailableError

LOG_NAME = "serve.log"
_BASE_URL = re.compile(r"Base URL: (\S+)\n")


class LocalGateway(msgspec.Struct, frozen=True):
    installation: Installation
    first: NewInstallation
    process: Process
    base_url: str

    @property
    def data_dir(self) -> Path:
        return self.installation.settings.data_dir

    def require_running(self) -> None:
        _require_running(self.process, self.data_dir / LOG_NAME)


@contextlib.asynccontextmanager
async def start_gateway(data_dir: Path) -> AsyncIterator[LocalGateway]:
    """The user's own settings are left out, so it cannot reach their database or Google."""
    ours = {"DHARMA_DATA_DIR": str(data_dir), "DHARMA_LOG_RUNS": "false"}
    settings = load_settings(ours)
    _require_empty(settings.data_dir)
    first = await set_up(settings)
    assert first is not None
    theirs = {k: v for k, v in os.environ.items() if not k.startswith(("DHARMA_", "GEMINI_"))}
    log_path = settings.data_dir / LOG_NAME
    with log_path.open("wb") as log:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "gateway", "serve", "--simulate", "--port", "0"),
            env=theirs | ours,
            stdin=DEVNULL,
            stdout=log,
            stderr=STDOUT,
        )
    try:
        # Its socket is listening by the time that it says so.
        while not (announced := _BASE_URL.search(log_path.read_text(errors="replace"))):
            _require_running(process, log_path)
            await asyncio.sleep(0.05)
        async with open_installation(settings) as installation:
            yield LocalGateway(installation, first, process, announced[1])
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


def _require_empty(folder: Path) -> None:
    try:
        is_used = folder.exists() and any(folder.iterdir())
    except OSError as error:
        raise SetupError(f"Cannot use {folder}: {error.strerror}.") from None
    if is_used:
        raise SetupError(
            f"{folder} is not empty. The demo records simulated runs, so give it a new folder."
        )


def _require_running(process: Process, log_path: Path) -> None:
    if process.returncode is not None:
        ending = log_path.read_text(errors="replace").strip().rpartition("\n")[2]
        raise UnavailableError(f"The demo's gateway stopped. Its log ends: {ending}")
