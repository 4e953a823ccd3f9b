"""Time as the ledger counts it: epoch milliseconds, and UTC days since the epoch."""

import time
from datetime import date, timedelta

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
_EPOCH = date(1970, 1, 1)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def day_of(at_ms: int) -> int:
    return at_ms // DAY_MS


def date_of(day: int) -> date:
    return _EPOCH + timedelta(days=day)


def day_number(on: date) -> int:
    return (on - _EPOCH).days
