"""What the control API sends and receives."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

CONTROL_PREFIX = "/_simulator/"
TOKEN_PATH = "/token"

Seconds = Annotated[float, Meta(ge=0)]
Count = Annotated[int, Meta(ge=0)]
HeaderName = Annotated[str, Meta(pattern=r"\A[\w-]+\Z")]
HeaderValue = Annotated[str, Meta(pattern=r"\A[^\x00-\x1f\x7f]*\Z")]

ErrorName = Literal[
    "bad_key",
    "bad_region",
    "unauthenticated",
    "credits_depleted",
    "service_disabled",
    "permission_denied",
    "suspended",
    "request_timeout",
    "quota_per_minute",
    "quota_per_day",
    "no_allowance",
    "capacity",
    "quota_older_form",
    "cancelled",
    "internal",
    "unavailable",
    "deadline_exceeded",
]
FaultName = Literal[
    ErrorName,
    "not_found_html",
    "bad_gateway",
    "list_wrapped",
    "redirect",
    "blocked_prompt",
    "stream_error_bare",
    "stream_error_event",
    "stream_unfinished",
    "stream_cut",
    "reset",
    "hang",
]


class _Step(Struct, kw_only=True, frozen=True, tag=True, forbid_unknown_fields=True):
    """What any step can say. A delay left as None comes from the settings."""

    headers: dict[HeaderName, HeaderValue] = {}
    delay_seconds: Seconds | None = None
    chunk_delay_seconds: Seconds | None = None


class Fault(_Step, frozen=True):
    """One of the ways in which Google fails."""

    name: FaultName
    retry_delay: str = "1s"  # RetryInfo, in the quota errors that carry it.
    after_events: Count = 1  # Whole events sent before a stream breaks.
    error: ErrorName = "unavailable"  # What a list or a broken stream carries.


class Verbatim(_Step, frozen=True):
    """These very bytes, each chunk flushed by itself."""

    chunks: list[bytes] = []
    status: Annotated[int, Meta(ge=200, le=599)] = 200
    cut: bool = False  # Close the connection without ending the body.


class Answer(_Step, frozen=True):
    """The ordinary reply, or one in which the model says `text`."""

    text: str | None = None


Step = Fault | Verbatim | Answer


class Script(Struct, forbid_unknown_fields=True):
    steps: list[Step]
    key: str | None = None


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    delay_seconds: Seconds = 0
    chunk_delay_seconds: Seconds = 0
    answer_bytes: Annotated[int, Meta(ge=1, le=2**27)] = 560
    event_count: Annotated[int, Meta(ge=1)] = 4
    thought_tokens: Count = 16
    fault_rates: dict[FaultName, Annotated[float, Meta(ge=0, le=1)]] = {}
    seed: int = 0
    background_seconds: Seconds = 1
    token_lifetime_seconds: Count = 3600
    max_body_bytes: Count = 100 * 2**20
    gzip: bool = False
    recording: bool = True
    count_labels: bool = False
    batch_seconds: Seconds = 0

    def __post_init__(self) -> None:
        if round(sum(self.fault_rates.values()), 9) > 1:
            raise ValueError("fault_rates add up to more than 1")


class Call(Struct):
    """A request as it arrived."""

    method: str
    path: str
    query: str
    headers: dict[str, str]  # Names in lower case; repeated values joined by commas.
    body: bytes
    arrived_at: float  # Unix time.
    status: int | None = None  # None until a status line is sent.


class Tokens(Struct):
    """Token counts, related as in `usageMetadata`: the prompt includes the cached part."""

    prompt: int = 0
    cached: int = 0
    candidates: int = 0
    thoughts: int = 0

    @property
    def total(self) -> int:
        return self.prompt + self.candidates + self.thoughts


class Tally(Struct):
    """Running totals. Token exchanges count in `token_exchanges` and nowhere else."""

    received: int = 0
    answered: int = 0  # Replies with status 200 that have ended, broken ones included.
    in_flight: int = 0
    peak_in_flight: int = 0
    token_exchanges: int = 0
    tokens: dict[str, Tokens] = {}  # Of whole answers, by the model that served them.
    labels: dict[str, int] = {}  # Calls received per `labels.call`, with `count_labels` on.
