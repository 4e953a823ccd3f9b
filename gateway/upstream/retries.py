"""When to try Google again. The clock and the randomness are passed in."""

import re
from datetime import UTC, datetime, time, timedelta
from email.utils import parsedate_to_datetime
from zoneinfo import ZoneInfo

from wire.errors import GoogleError

RETRYABLE_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
MAX_ATTEMPTS = 3
MAX_WAIT_SECONDS = 60
FIRST_BACKOFF_SECONDS = 0.25

_QUOTA_TIME_ZONE = "America/Los_Angeles"
_SECONDS = re.compile(r"[0-9]{1,12}(?:\.[0-9]+)?")


def asked_wait_seconds(
    retry_after: str | None, error: GoogleError | None, now: float
) -> float | None:
    """The wait that Google asked for: in `Retry-After`, or else in the body's `RetryInfo`."""
    if retry_after:
        wait_seconds = _header_wait_seconds(retry_after.strip(), now)
        if wait_seconds is not None:
            return wait_seconds
    return error.retry_delay_seconds if error else None


def backoff_seconds(attempt_number: int, jitter: float) -> float:
    """Our own wait after failed attempt `attempt_number` (from 1), for `jitter` in [0, 1)."""
    return FIRST_BACKOFF_SECONDS * 2.0 ** (attempt_number - 1) * (1 + jitter)


def daily_quota_reset_seconds(now: float) -> float:
    """The time until Google resets daily quotas, at midnight Pacific."""
    zone = ZoneInfo(_QUOTA_TIME_ZONE)
    tomorrow = datetime.fromtimestamp(now, zone).date() + timedelta(days=1)
    return datetime.combine(tomorrow, time.min, zone).timestamp() - now


def _header_wait_seconds(value: str, now: float) -> float | None:
    if _SECONDS.fullmatch(value):
        return float(value)
    try:
        moment = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return None
    # HTTP's oldest date form names no zone, and means GMT.
    wait_seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - now
    return wait_seconds if wait_seconds >= 0 else None
