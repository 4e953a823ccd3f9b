"""The two objects that every phase gets: the process's parts, and the one call's state."""

import time
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from gateway.limits.limiter import Admission
from gateway.limits.shared import SharedLimits
from gateway.proxy.allowance import Allowance, Share
from gateway.proxy.cohort import Cohort
from gateway.proxy.dialect import Dialect, Outbound, Request
from gateway.proxy.downstream import Downstream
from gateway.proxy.refusal import Reply
from gateway.proxy.snapshot import Caller
from gateway.proxy.snapshot_keeper import SnapshotKeeper
from gateway.settings import Settings
from gateway.upstream.client import Upstream, UpstreamClient
from gateway.upstream.credential import Credential
from ledger.accounts.bindings import Funding
from ledger.budgets.purse import Hold, Purse
from ledger.database.engine import Database
from ledger.journal.records import Record
from ledger.prices.price import Price
from ledger.prices.table import PriceTable
from ledger.replies.claims import Claims
from ledger.runs.run import Run
from wire.reply import Reading
from wire.skill import Skill


class Journal(Protocol):
    """Where a run is recorded. `JournalWriter` says what each step promises."""

    @property
    def id(self) -> str: ...

    @property
    def has_room(self) -> bool: ...

    @property
    def has_room_for_content(self) -> bool: ...

    def open_run(self, record: Record) -> None: ...

    def continue_run(self, record: Record) -> None: ...

    def close_run_with_content(self, record: Record) -> bool: ...

    def close_run(self, record: Record) -> None: ...

    def flush(self) -> None: ...


class Gateway(msgspec.Struct, frozen=True, kw_only=True):
    settings: Settings
    database: Database
    keeper: SnapshotKeeper
    journal: Journal
    purse: Purse
    claims: Claims
    limits: SharedLimits
    client: UpstreamClient
    dialects: tuple[Dialect, ...]
    request_memory: Allowance
    reply_memory: Allowance
    open_calls: Cohort = msgspec.field(default_factory=Cohort)
    # Each endpoint and model for which Google has been seen to take no system instruction.
    instruction_refusers: set[tuple[str, str]] = msgspec.field(default_factory=set)


@dataclass(slots=True, eq=False, repr=False)
class Call:
    """Each group of fields is set by the phase named above it. A default means "not yet"."""

    downstream: Downstream
    arrived_at: float = field(default_factory=time.monotonic)

    # authenticate
    caller: Caller = field(init=False)

    # admit
    dialect: Dialect = field(init=False)
    request: Request = field(init=False)
    funding: Funding = field(init=False)
    credentials: tuple[Credential, ...] = field(init=False)
    uses_own_key: bool = False
    # Whether other organizations reach the Google projects behind those credentials.
    shared: bool = False
    upstream_headers: dict[str, str] = field(init=False)
    # On the monotonic clock.
    deadline: float = field(init=False)
    session_id: str | None = None
    synthetic: bool = False
    is_reference: bool = False
    first_interaction: str | None = None
    request_memory: Share | None = None
    admission: Admission | None = None

    # claim
    claimed_run_id: str | None = None

    # pin
    skill: Skill | None = None
    canary_revision: int | None = None
    outbound: Outbound = field(init=False)

    # reserve
    prices: PriceTable = field(init=False)
    markup_basis_points: int = field(init=False)
    price: Price | None = None
    reservation_microusd: int = 0
    hold: Hold | None = None

    # dispatch
    run: Run | None = None
    credential: Credential = field(init=False)
    private_words: list[bytes] = field(init=False)
    upstream: Upstream | None = None

    # relay
    reply_memory: Share | None = None
    reading: Reading | None = None
    # Whether the work goes on at Google, to be charged by a follow-up.
    awaits_result: bool = False
    # All of the reply's body, if it is wanted as evidence or for a repeat and could be kept.
    answer: bytes | None = None
    answer_bytes: int = 0
    # What is still to be sent: a whole reply, or the last bytes of a stream.
    reply: Reply | None = None

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def session_key(self) -> int:
        """What stands for the session in the database; 0 without one."""
        return self.caller.endpoint.keys.session_key(self.session_id) if self.session_id else 0
