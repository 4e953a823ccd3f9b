"""An installation: its settings, keys and database, opened and checked together."""

import asyncio
import contextlib
import getpass
from collections.abc import AsyncIterator, Iterator

import msgspec
from sqlalchemy import Connection

from gateway.keyring import Keyring
from gateway.settings import Settings
from gateway.thread_switching import ThreadSwitching
from learning.history.admission import RetrievalSlots
from ledger.accounts.actors import Actor
from ledger.accounts.onboarding import NewInstallation, initialize
from ledger.accounts.revision import current_revision
from ledger.accounts.vault import load_cipher
from ledger.database.engine import Database, Sqlite, open_database
from ledger.database.migrate import is_current, migrate
from ledger.errors import SetupError

# Each holds several copies of a body of megabytes.
INTAKES_AT_ONCE = 2


class NotSetUpError(SetupError):
    """Nobody has run `init` yet."""


class Installation(msgspec.Struct, frozen=True):
    settings: Settings
    keyring: Keyring
    database: Database
    retrievals: RetrievalSlots = msgspec.field(default_factory=RetrievalSlots)
    intakes: asyncio.Semaphore = msgspec.field(
        default_factory=lambda: asyncio.Semaphore(INTAKES_AT_ONCE)
    )
    switching: ThreadSwitching = msgspec.field(default_factory=ThreadSwitching)


def local_operator() -> Actor:
    """Whoever can run a command has the database and the keys, and so is the operator."""
    try:
        return Actor(f"cli:{getpass.getuser()}", "operator")
    except (KeyError, OSError):
        # A container's user may have no name.
        return Actor("cli", "operator")


@contextlib.contextmanager
def using_files() -> Iterator[None]:
    """Turns a failure to use one of the installation's files or folders into a SetupError."""
    try:
        yield
    except OSError as error:
        raise SetupError(f"Cannot use {error.filename}: {error.strerror}.") from None


async def set_up(settings: Settings) -> NewInstallation | None:
    """Set up an empty installation, and return its first tokens. None if it was set up before."""
    async with _connect(settings) as installation:
        if await installation.database.read(current_revision) is not None:
            return None
        with using_files():
            installation.keyring.create_missing()
        # A key that is malformed must stop us before the first tokens are made.
        installation.keyring.signer()
        keys = installation.keyring.master_keys()
        return await installation.database.write(initialize, local_operator(), keys)


@contextlib.asynccontextmanager
async def open_installation(settings: Settings) -> AsyncIterator[Installation]:
    """Raises SetupError unless it has been set up, and the master key is the right one."""
    if settings.database_url is None and not settings.sqlite_path.exists():
        raise _not_set_up(settings)
    async with _connect(settings) as installation:
        await installation.database.read(_check, installation)
        yield installation


@contextlib.asynccontextmanager
async def _connect(settings: Settings) -> AsyncIterator[Installation]:
    with using_files():
        if settings.database_url is None:
            settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            database: Database = Sqlite(settings.sqlite_path)
        else:
            database = open_database(settings.database_url)
    try:
        if not await database.read(is_current):
            await database.write(migrate)
        yield Installation(settings, Keyring(settings), database)
    finally:
        await database.close()


def _check(tx: Connection, installation: Installation) -> None:
    if current_revision(tx) is None:
        raise _not_set_up(installation.settings)
    load_cipher(tx, installation.keyring.master_keys(), None)


def _not_set_up(settings: Settings) -> NotSetUpError:
    if not settings.embedded:
        return NotSetUpError("The database has not been set up. Run `dharma-gateway init`.")
    return NotSetUpError(
        f"There is no installation in {settings.data_dir}. "
        "Run `dharma-gateway init`, or set DHARMA_DATA_DIR."
    )
