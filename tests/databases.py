"""Migrated databases, at the least cost for each of the many tests that need one."""

import asyncio
import functools
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sqlalchemy.util import LRUCache

from ledger.database.engine import open_database
from ledger.database.migrate import known_versions, migrate

# This takes a fraction of the time of dropping a PostgreSQL database and copying another.
EMPTY_POSTGRES = f"""
DO $$ DECLARE used regclass; BEGIN
    PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND pid <> pg_backend_pid();
    -- A replica checks no foreign keys.
    SET LOCAL session_replication_role = replica;
    FOR used IN SELECT oid FROM pg_class
        WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace
    LOOP
        IF pg_relation_size(used) > 0 THEN EXECUTE format('DELETE FROM %s', used); END IF;
    END LOOP;
    PERFORM setval(oid, 1, false) FROM pg_class WHERE relkind = 'S';
    INSERT INTO alembic_version VALUES ('{known_versions()[-1]}');
END $$
"""


class CompiledStatements:
    """SQLAlchemy's cache for all engines. Its own starts empty with each, and so with each test."""

    def __init__(self):
        self._compiled = LRUCache(5_000)

    def lend(self, connection):
        connection.execution_options(compiled_cache=self)

    # A key begins with the engine's own dialect object.
    def get(self, key):
        return self._compiled.get((type(key[0]), *key[1:]))

    def __setitem__(self, key, compiled):
        self._compiled[type(key[0]), *key[1:]] = compiled


def run_apart(coroutine):
    """In a thread, so that it works in a test that has an event loop of its own."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


def migrated(url):
    async def run():
        database = open_database(url)
        await database.write(migrate)
        await database.close()

    run_apart(run())
    return url


def prepare_data_folder(settings):
    """Gives a new embedded installation a copy of a migrated database."""
    settings.data_dir.mkdir(mode=0o700, exist_ok=True)
    if settings.database_url is None and not settings.sqlite_path.exists():
        settings.sqlite_path.touch(mode=0o600)
        settings.sqlite_path.write_bytes(_migrated_sqlite())


@functools.cache
def _migrated_sqlite():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "dharma.db")
        migrated(f"sqlite:///{path}")
        return path.read_bytes()
