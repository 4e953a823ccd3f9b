"""Moving an embedded installation's records to PostgreSQL."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, NullPool, Table, create_engine, exc, func, inspect, select

from ledger.database.migrate import is_current
from ledger.database.rows import View
from ledger.database.schema import metadata
from ledger.errors import ConflictError, InvalidError, SetupError

BATCH_ROWS = 1_000
BATCH_BYTES = 8 * 1024 * 1024


class Transfer(View, frozen=True):
    rows_by_table: dict[str, int]


def transfer_database(tx: Connection, sqlite_path: Path) -> Transfer:
    """Copy every table into the empty, migrated database of `tx`. The source is left as it is.

    Stop the gateway first: what it wrote afterwards would stay behind.
    """
    if tx.dialect.name != "postgresql":
        raise InvalidError("The target must be a PostgreSQL database.")
    if not sqlite_path.is_file():
        raise SetupError(f"There is no database at {sqlite_path}.")
    engine = create_engine(
        URL.create("sqlite", database=str(sqlite_path)),
        connect_args={"isolation_level": None},
        poolclass=NullPool,
        hide_parameters=True,
    )
    with engine.connect() as source:
        try:
            source.exec_driver_sql("BEGIN IMMEDIATE")
        except exc.DatabaseError as error:
            raise SetupError(f"Cannot use {sqlite_path}: {error.orig}.") from None
        _check_both(source, tx)
        return Transfer({table.name: _copy(source, tx, table) for table in metadata.sorted_tables})


def _check_both(source: Connection, target: Connection) -> None:
    if not (is_current(source) and is_current(target)):
        raise SetupError("Both databases must be migrated to this release first.")
    if unknown := set(inspect(source).get_table_names()) - {*metadata.tables, "alembic_version"}:
        raise SetupError(f"The table {min(unknown)} is not one of ours, and would stay behind.")
    for table in metadata.sorted_tables:
        if target.scalar(select(select(table).exists())):
            raise ConflictError(
                f"The target database is in use: its table {table.name} has rows. "
                "Give an empty one."
            )


def _copy(source: Connection, target: Connection, table: Table) -> int:
    for batch in _batches(source, table):
        target.execute(table.insert(), batch)
    if (serial := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, serial.name)
        target.execute(select(func.setval(sequence, func.max(serial))))
    count = select(func.count()).select_from(table)
    wanted, copied = source.scalars(count).one(), target.scalars(count).one()
    if copied != wanted:
        raise ConflictError(f"{table.name} has {wanted} rows, but {copied} in the target.")
    return copied


def _batches(source: Connection, table: Table) -> Iterator[list[dict[str, Any]]]:
    batch, size_bytes = [], 0
    for row in source.execute(select(table)):
        batch.append(row._asdict())
        size_bytes += sum(len(value) for value in row if isinstance(value, bytes | str))
        if len(batch) == BATCH_ROWS or size_bytes >= BATCH_BYTES:
            yield batch
            batch, size_bytes = [], 0
    if batch:
        yield batch
