"""The names that people give to organizations, endpoints, bindings, pools and tokens."""

from sqlalchemy import ColumnElement, Connection, Table, select

from ledger.errors import ConflictError, InvalidError

MAX_NAME_LENGTH = 100
DEFAULT_NAME = "default"


def checked_name(name: str) -> str:
    name = name.strip()
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise InvalidError(f"A name is 1 to {MAX_NAME_LENGTH} printable characters.")
    return name


def unused_name(tx: Connection, table: Table, name: str, *among: ColumnElement[bool]) -> str:
    name = checked_name(name)
    if tx.scalar(select(table.c.id).where(table.c.name == name, *among)):
        raise ConflictError(f"The name {name!r} is taken among {table.name}.", code="name_taken")
    return name
