"""Transactions on SQLite or PostgreSQL.

A unit of work is a plain function whose first argument is the connection. On SQLite all of it
runs in a thread, so the write lock is never held across a trip through the event loop. On
PostgreSQL SQLAlchemy drives asyncpg from the same function.
"""

import asyncio
import contextlib
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import URL, Connection, create_engine, event, exc, make_url

from ledger.database.precedence import Precedence
from ledger.errors import SetupError, UnavailableError

P = ParamSpec("P")
T = TypeVar("T")

LOCK_WAIT_SECONDS = 15
CONNECT_SECONDS = 5
STATEMENT_SECONDS = 120
# A host that vanishes in a transaction would keep its locks until TCP noticed, hours later.
SILENT_TRANSACTION_SECONDS = 30
POOL_SIZE = 8
SCRUB_WAIT_SECONDS = 0.25
# PostgreSQL's errors of connection, read-only state, sign-in, a missing database, rollback,
# resources and shutdown can pass. The rest are our faults.
_PASSING_ERROR_CLASSES = frozenset({"08", "25", "28", "3D", "40", "53", "57"})


class Database(ABC):
    async def read(
        self, work: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `work` against one consistent view of the database."""
        return await self._run(lambda tx: work(tx, *args, **kwargs), writes=False)

    async def write(
        self, work: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `work` in one transaction, committed unless it raises."""
        return await self._run(lambda tx: work(tx, *args, **kwargs), writes=True)

    def give_way(self) -> None:  # noqa: B027
        """From now on, let other processes' writes go first, where all share one lock."""

    @abstractmethod
    async def scrub(self) -> bool:
        """Clear erased rows out of the write-ahead log, where we can. False means try again."""

    @abstractmethod
    async def _run(self, work: Callable[[Connection], T], *, writes: bool) -> T: ...

    @abstractmethod
    async def close(self) -> None: ...


def open_database(url: str) -> Database:
    try:
        parsed = make_url(url)
    except (exc.ArgumentError, ValueError):
        parsed = None
    if parsed and parsed.get_backend_name() in ("postgresql", "postgres"):
        return Postgres(parsed)
    if parsed and parsed.get_backend_name() == "sqlite" and parsed.database:
        return Sqlite(Path(parsed.database))
    raise SetupError("A database URL looks like postgresql://user:password@host/name.")


class Sqlite(Database):
    def __init__(self, path: Path) -> None:
        # SQLite gives its write-ahead log the mode of the main file.
        path.touch(mode=0o600)
        self._path = path
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": LOCK_WAIT_SECONDS, "isolation_level": None},
            pool_size=POOL_SIZE + 1,
            # A connection keeps its cache of pages only until another one writes.
            pool_use_lifo=True,
            hide_parameters=True,
        )
        event.listen(self._engine, "connect", _configure_sqlite)
        self._readers = ThreadPoolExecutor(POOL_SIZE, "sqlite-read")
        # Writers queue here, in order, rather than poll for SQLite's lock.
        self._writer = ThreadPoolExecutor(1, "sqlite-write")
        self._precedence = Precedence(path.parent)

    def give_way(self) -> None:
        self._precedence.defers = True

    async def _run(self, work: Callable[[Connection], T], *, writes: bool) -> T:
        threads = self._writer if writes else self._readers
        return await asyncio.get_running_loop().run_in_executor(
            threads, self._transact, work, writes
        )

    async def scrub(self) -> bool:
        return await asyncio.get_running_loop().run_in_executor(self._writer, self._empty_log)

    def _empty_log(self) -> bool:
        # It keeps writers out while it waits for readers, so it waits only a moment.
        with contextlib.closing(sqlite3.connect(self._path, SCRUB_WAIT_SECONDS)) as connection:
            busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        return not busy

    def _transact(self, work: Callable[[Connection], T], writes: bool) -> T:
        try:
            with self._engine.begin() as tx:
                with self._precedence.waiting() if writes else contextlib.nullcontext():
                    tx.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
                return work(tx)
        except exc.OperationalError as error:
            raise UnavailableError(f"The database is unavailable: {error.orig}.") from error

    async def close(self) -> None:
        self._readers.shutdown()
        self._writer.shutdown()
        self._precedence.close()
        self._engine.dispose()


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    # A page holds several requests' evidence; at the default size most of each page is empty.
    connection.execute("PRAGMA page_size = 16384")
    connection.execute("PRAGMA journal_mode = WAL")
    # Room for a drained batch, and for the content groups of a million requests.
    connection.execute("PRAGMA cache_size = -32768")
    # A journal is deleted once it is drained, so a commit must survive a power cut.
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")
    # Erased content must not linger in free pages.
    connection.execute("PRAGMA secure_delete = ON")


class Postgres(Database):
    def __init__(self, url: URL) -> None:
        # Imported here, so that commands on an embedded installation start sooner.
        import asyncpg
        from sqlalchemy.ext.asyncio import create_async_engine

        # asyncpg reads the URL itself, so libpq's options, such as sslmode, work as written.
        dsn = url.set(drivername="postgresql").render_as_string(hide_password=False)

        async def connect() -> object:
            connection = await asyncpg.connect(
                dsn, timeout=CONNECT_SECONDS, command_timeout=STATEMENT_SECONDS
            )
            await connection.execute(
                f"SET idle_in_transaction_session_timeout = '{SILENT_TRANSACTION_SECONDS}s'"
            )
            return connection

        self._engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=connect,
            pool_size=POOL_SIZE,
            max_overflow=0,
            pool_timeout=LOCK_WAIT_SECONDS,
            pool_pre_ping=True,
            hide_parameters=True,
        )
        self._reader = self._engine.execution_options(isolation_level="REPEATABLE READ")
        self._connection_errors = (
            OSError,
            exc.TimeoutError,
            asyncpg.PostgresError,
            asyncpg.InterfaceError,
        )

    async def _run(self, work: Callable[[Connection], T], *, writes: bool) -> T:
        try:
            async with (self._engine if writes else self._reader).begin() as connection:
                return await connection.run_sync(work)
        except self._connection_errors as error:
            raise _unavailable(error) from error
        except exc.DBAPIError as error:
            state = getattr(error.orig, "sqlstate", None) or "08"
            if error.connection_invalidated or state[:2] in _PASSING_ERROR_CLASSES:
                raise _unavailable(error.orig or error) from error
            raise

    async def scrub(self) -> bool:
        """Its log and its dead rows are the server's to clear."""
        return True

    async def close(self) -> None:
        await self._engine.dispose()


def _unavailable(cause: BaseException) -> UnavailableError:
    return UnavailableError(f"The database is unavailable: {str(cause) or 'it timed out'}.")
