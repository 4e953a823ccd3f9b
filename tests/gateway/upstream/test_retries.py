from datetime import datetime

import pytest

from gateway.upstream.retries import asked_wait_seconds, backoff_seconds, daily_quota_reset_seconds
from wire.errors import GoogleError

NOW = datetime.fromisoformat("2027-01-02T10:00:00Z").timestamp()
ERROR = GoogleError(429, retry_delay_seconds=34.4)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("7", 7),
        (" 0 ", 0),
        ("1.5", 1.5),
        ("Sat, 02 Jan 2027 10:00:30 GMT", 30),
        ("Saturday, 02-Jan-27 10:00:30 GMT", 30),
        ("Sat Jan  2 10:00:30 2027", 30),
    ],
)
def test_the_header_wins_over_the_body(header, seconds):
    assert asked_wait_seconds(header, ERROR, NOW) == seconds


@pytest.mark.parametrize(
    "header",
    [None, "", " ", "soon", "-1", "nan", "inf", "9" * 400, "Sat, 02 Jan 2027 09:00:00 GMT"],
    ids=lambda header: repr(header)[:12],
)
def test_a_useless_header_leaves_the_body_to_speak(header):
    assert asked_wait_seconds(header, ERROR, NOW) == 34.4
    assert asked_wait_seconds(header, None, NOW) is None


def test_backoff_doubles_and_jitter_spreads_it():
    waits = [backoff_seconds(attempt, jitter) for attempt in (1, 2) for jitter in (0, 0.5)]
    assert waits == [0.25, 0.375, 0.5, 0.75]


@pytest.mark.parametrize(
    ("moment", "hours"),
    [
        ("2027-01-02T07:00:00Z", 1),
        ("2027-01-02T08:00:00Z", 24),
        ("2027-07-01T06:00:00Z", 1),
        ("2027-03-14T08:00:00Z", 23),
        ("2027-11-07T07:00:00Z", 25),
    ],
)
def test_daily_quotas_reset_at_midnight_pacific_in_any_season(moment, hours):
    assert daily_quota_reset_seconds(datetime.fromisoformat(moment).timestamp()) == hours * 3600
