"""Moving rows in and out, the same way on both databases."""

import functools
import uuid
from collections.abc import Collection, Sequence
from typing import Any, TypeVar

import msgspec
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Dialect,
    Executable,
    Insert,
    Result,
    Select,
    Table,
    Update,
    any_,
    bindparam,
    cast,
    func,
    select,
)
from sqlalchemy.dialects import postgresql, sqlite

T = TypeVar("T")


class View(msgspec.Struct, rename="camel", frozen=True):
    """What a service function returns. Its JSON form is what the API and `--json` show."""


def new_id() -> str:
    return str(uuid.uuid4())


def fetch_all(tx: Connection, query: Executable, kind: type[T]) -> list[T]:
    return [msgspec.convert(row, kind, from_attributes=True) for row in tx.execute(query)]


def fetch_one(tx: Connection, query: Executable, kind: type[T]) -> T | None:
    row = tx.execute(query).first()
    return None if row is None else msgspec.convert(row, kind, from_attributes=True)


def total(amount: ColumnElement[int]) -> ColumnElement[int]:
    """A sum that is an integer on both databases, and zero over no rows."""
    return cast(func.coalesce(func.sum(amount), 0), BigInteger)


def upsert(tx: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes an ON CONFLICT clause."""
    return upsert_for(tx.dialect, table)


def upsert_for(dialect: Dialect, table: Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if dialect.name == "sqlite" else postgresql.insert(table)


def insert_many(tx: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert tuples of plain values, in column order."""
    execute_many(tx, _insertion(table), rows)


def execute_many(
    tx: Connection, statement: Insert | Update, rows: Sequence[tuple[Any, ...]]
) -> None:
    """Run a statement that was built once for each row, without SQLAlchemy's work per row.

    A row has plain values, in the order in which their parameters appear in the SQL.
    """
    if rows:
        tx.exec_driver_sql(_compiled(statement, tx.dialect), list(rows))


def select_among(
    tx: Connection, query: Select[*tuple[Any, ...]], keys: Collection[int] | Collection[str]
) -> Result[*tuple[Any, ...]]:
    """Run a query that was built once, for the rows whose first column is one of the keys."""
    return tx.execute(_narrowed(query, tx.dialect.name), bind_list(tx, keys))


def listed(dialect_name: str) -> ColumnElement[int]:
    """A column of the integers given to `bind_list`."""
    if dialect_name == "sqlite":
        return func.json_each(bindparam("list")).table_valued("value").c.value
    return func.unnest(bindparam("list", type_=postgresql.ARRAY(BigInteger))).column_valued()


def bind_list(tx: Connection, values: Collection[int] | Collection[str]) -> dict[str, object]:
    """Thousands of values travel as one parameter, so the statement's text never changes."""
    as_text = tx.dialect.name == "sqlite"
    return {"list": msgspec.json.encode(list(values)).decode() if as_text else list(values)}


@functools.lru_cache(maxsize=64)
def _insertion(table: Table) -> Insert:
    return table.insert()


@functools.lru_cache(maxsize=128)
def _compiled(statement: Insert | Update, dialect: Dialect) -> str:
    return str(statement.compile(dialect=dialect))


@functools.lru_cache(maxsize=64)
def _narrowed(query: Select[*tuple[Any, ...]], dialect_name: str) -> Executable:
    key = query.selected_columns[0]
    if dialect_name == "sqlite":
        return query.where(key.in_(select(listed(dialect_name))))
    return query.where(key == any_(bindparam("list", type_=postgresql.ARRAY(key.type))))
