"""A context cache: how long a call asks it to live, and what Google says of it."""

import re
from datetime import UTC, datetime

import msgspec

from wire.document import count_of, field_value, fields, model_id, parse_leniently, text_of
from wire.reply import MAX_TOKEN_COUNT
from wire.request import Body, BodyError

DEFAULT_LIFETIME_MS = 3_600_000

_DURATION = re.compile(r"([0-9]{1,11}(?:\.[0-9]{1,9})?)s")


class Cache(msgspec.Struct, frozen=True):
    name: str
    model: str
    # None if Google did not say.
    tokens: int | None
    updated_at_ms: int | None
    expires_at_ms: int


def read_cache(body: bytes) -> Cache | None:
    cache = fields(parse_leniently(body))
    name, expires_at_ms = text_of(cache.get("name")), moment_ms(cache.get("expire_time"))
    if not name or expires_at_ms is None:
        return None
    tokens = count_of(fields(cache.get("usage_metadata")).get("total_token_count"))
    return Cache(
        name,
        model_id(cache.get("model")),
        tokens if 0 < tokens <= MAX_TOKEN_COUNT else None,
        moment_ms(cache.get("update_time")),
        expires_at_ms,
    )


def asked_end_ms(body: Body, now_ms: int) -> int:
    """The latest that the cache can end if Google does as the body asks. Raises BodyError."""
    ends = []
    if (ttl := field_value(body, "ttl")) is not None:
        duration = _DURATION.fullmatch(text_of(ttl))
        if duration is None:
            raise BodyError('`ttl` must be a number of seconds, written like "300s".')
        ends.append(now_ms + int(float(duration[1]) * 1000))
    if (expiry := field_value(body, "expireTime", "expire_time")) is not None:
        if (at_ms := moment_ms(expiry)) is None:
            raise BodyError('`expireTime` must be a time, written like "2027-01-31T09:00:00Z".')
        ends.append(at_ms)
    return max(ends, default=now_ms + DEFAULT_LIFETIME_MS)


def moment_ms(timestamp: object) -> int | None:
    try:
        moment = datetime.fromisoformat(text_of(timestamp))
    except ValueError:
        return None
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
