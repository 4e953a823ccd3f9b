"""Values as a person reads them. Nothing that a user wrote can drive the terminal."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal

NOTHING = "-"
SHOWN_ONCE = "Secrets are shown only this once: store them now."
# Control characters but the tab, those that break or reorder a line, and lone surrogates.
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line, with control characters spelled out as Python would."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def json_text(view: object) -> bytes:
    """Indented, with a line end after it."""
    # `--help` imports this module, and needs neither msgspec nor rich.
    from msgspec import json

    return json.format(json.encode(view)) + b"\n"


def moment(at_ms: int | None) -> str | None:
    if at_ms is None:
        return None
    return datetime.fromtimestamp(at_ms // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def percent(basis_points: int) -> str:
    return f"{Decimal(basis_points) / 100}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def more(cursor: str | None) -> list[str]:
    """The line under a page that is not the last."""
    return [f"There are more: --cursor {cursor}"] if cursor else []


def table(header: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "") -> list[str]:
    body = list(rows)
    return aligned([[name.upper() for name in header], *body]) if body else [empty]


def aligned(rows: Iterable[Sequence[object]]) -> list[str]:
    """Columns that are never wrapped or cut short, so that an id can be copied or piped."""
    from rich.cells import cell_len, set_cell_size

    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells]


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return NOTHING if value is None else printable(str(value))
