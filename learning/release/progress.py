"""How far a release's work has come. It is stored as JSON, and holds no content.

A place is a position in the endpoint's stored requests, as in `traffic`.
Add a field only with a default.
"""

import msgspec

from learning.release.comparison import Comparison
from learning.release.monitoring import Monitor


class Pick(msgspec.Struct, frozen=True, array_like=True):
    """A held-out request that has been chosen for the next cohort."""

    member_id: str
    group: int
    conversation: str


class Search(msgspec.Struct, frozen=True):
    """The places from `low` to `high` have been searched, and none below `floor` will be."""

    floor: int
    low: int
    high: int
    picks: tuple[Pick, ...] = ()


class Setting(msgspec.Struct, frozen=True):
    """The instructions and model versions of some requests: how many had each keyed hash."""

    requests: int = 0
    counts: dict[str, int] = {}


class Proving(msgspec.Struct, frozen=True):
    """A validation under way. It has a cohort, or is searching for one."""

    search: Search
    cohort: tuple[str, ...] = ()
    near_misses: tuple[Comparison, ...] = ()
    # Cohorts that lost evidence, or an answer, before they had a verdict.
    abandoned: int = 0


class Validated(msgspec.Struct, frozen=True):
    """What the last validation that passed has shown."""

    comparison: Comparison
    canary_reserve_microusd: int
    # The mean cost of one answer with the skill.
    replay_microusd: float = 0


class Arms(msgspec.Struct, frozen=True):
    """A live canary's requests, by their sequence numbers."""

    start: int
    cursor: int
    deadline_ms: int
    canary: tuple[int, ...] = ()
    control: tuple[int, ...] = ()
    # How many the canary's arm held when it was last judged.
    judged: int = 0
    # Requests that were left out because their grades ended uncertain.
    ungraded: int = 0


class Lull(msgspec.Struct, frozen=True):
    """After a canary had too little traffic: what one period must bring before the next starts."""

    requests_needed: int
    start: int
    since_ms: int


class Watching(msgspec.Struct, frozen=True):
    """The monitoring of an active skill, which has seen all the places before `cursor`."""

    cursor: int
    monitor: Monitor
    # Why the budget has suspended it, if it has.
    suspension: str | None = None
    # How many requests it had seen at its last receipt.
    reported: int = 0
    drift_due_ms: int = 0
    revalidations: int = 0


class Progress(msgspec.Struct, frozen=True):
    cohorts: int = 0
    proving: Proving | None = None
    # Of its latest cohort.
    setting: Setting = msgspec.field(default_factory=Setting)
    proof: Validated | None = None
    arms: Arms | None = None
    lull: Lull | None = None
    watching: Watching | None = None
    # It showed harm, or a person rolled it back.
    blamed: bool = False
    # While it is in flight: for each new rule, one request from each conversation behind it.
    supporters: tuple[tuple[str, ...], ...] = ()
