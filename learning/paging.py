"""The refusals that every paged list shares."""

from ledger.errors import InvalidError


class ForeignCursorError(InvalidError):
    def __init__(self) -> None:
        super().__init__("The cursor is not one that this list gave.", code="invalid_cursor")


def check_page_size(limit: int, most: int) -> None:
    if not 1 <= limit <= most:
        raise InvalidError(f"A page holds 1 to {most} rows.")
