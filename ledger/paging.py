"""What paged lists share: the limits on a page's size, and the reading of cursors."""

from typing import Any, TypeVar

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, tuple_

from ledger.errors import InvalidError

T = TypeVar("T")

MAX_PAGE_SIZE = 500
# For lists whose rows are large, or must each be decrypted.
MAX_SHORT_PAGE_SIZE = 100


class ForeignCursorError(InvalidError):
    def __init__(self) -> None:
        super().__init__("The cursor is not one that this list gave.", code="invalid_cursor")


def check_page_size(limit: int, most: int = MAX_PAGE_SIZE) -> None:
    if not 1 <= limit <= most:
        raise InvalidError(f"A page holds 1 to {most} rows.")


def is_number(text: str) -> bool:
    """Whether it is a whole number that a 64-bit column can be compared with."""
    return text.isascii() and text.isdecimal() and len(text) < 19


def number_in(cursor: str) -> int:
    if not is_number(cursor):
        raise ForeignCursorError
    return int(cursor)


def newest_page(
    tx: Connection,
    query: Select[*tuple[Any, ...]],
    time: ColumnElement[int],
    kind: type[T],
    limit: int,
    cursor: str | None,
) -> tuple[list[T], str | None]:
    """A page of the query's rows, newest first, and the next page's cursor: its last row's `id`."""
    row_id = query.selected_columns.id
    if cursor is not None:
        at_ms = tx.scalar(query.with_only_columns(time).where(row_id == cursor))
        if at_ms is None:
            raise ForeignCursorError
        query = query.where(tuple_(time, row_id) < (at_ms, cursor))
    rows = tx.execute(query.order_by(time.desc(), row_id.desc()).limit(limit + 1)).all()
    page = [msgspec.convert(row, kind, from_attributes=True) for row in rows[:limit]]
    return page, rows[limit - 1].id if rows[limit:] else None
