"""Which lane a request takes, and the content groups that keep the lanes apart."""

import functools
import itertools
from collections.abc import Collection, Sequence
from typing import Literal

from sqlalchemy import (
    Connection,
    Executable,
    Insert,
    delete,
    func,
    insert,
    literal,
    select,
    union_all,
)

from learning.evidence.stores import Store
from learning.evidence.tables import groups, new_groups, repeated_groups
from ledger.database.rows import bind_list, insert_many, listed, select_among, upsert

# An `unused` request is kept, but its content belongs to another lane than its conversation,
# or it is a sidecar event.
# A `sealed` one is a proof's final case, which is held out and cannot be read until its freeze.
Lane = Literal["learning", "held_out", "calibration", "unused", "sealed"]

HELD_OUT_ONE_IN = 5
# Only so many earlier turns are tracked: conversations that share more are the same one.
MAX_EARLIER_TURNS = 100
# A reference that is continued in more ways than this is what many users write, such as a greeting.
MAX_CONTINUATIONS = 10

# A group's lane is stored as its index here.
_LANES: tuple[Lane, ...] = ("learning", "held_out", "calibration")
# Keys are random, so each one put straight into a large table would rewrite a page of its own.
# They gather in a small table, and a sixteenth of it is moved over now and then, in order.
_MOVE_ONE_IN = 2048
_SLICE_KEYS = 1 << 59
_REPEATED = select(repeated_groups.c.key)


def conversation_key(turn_keys: Sequence[int], roles: Sequence[str]) -> int:
    """For a request with no session: its turns up to the model's first, or else all of them."""
    return turn_keys[roles.index("model")] if "model" in roles else turn_keys[-1]


def earlier_groups(turn_keys: Sequence[int], roles: Sequence[str]) -> list[int]:
    """The groups of the requests that led to this one."""
    asked = [turn_keys[index - 1] for index, role in enumerate(roles) if index and role == "model"]
    return asked[:MAX_EARLIER_TURNS]


class Lanes:
    """The groups that one transaction meets. Their stores must be locked."""

    def __init__(self, tx: Connection, keys: Collection[int]) -> None:
        self._tx = tx
        self._lanes: dict[int, Lane] = {}
        self._repeated: set[int] = set()
        self._new: dict[Lane, list[int]] = {lane: [] for lane in _LANES}
        self._newly_repeated: list[tuple[int]] = []
        self.load(keys)

    def load(self, keys: Collection[int]) -> None:
        """Read the lanes of groups. The other methods take one that was not loaded for new."""
        if keys:
            rows = self._tx.execute(_lookup(self._tx.dialect.name), bind_list(self._tx, keys))
            found = {key: _LANES[lane] for key, lane in rows.all()}
            self._lanes |= found
            self._repeated |= find_repeated(self._tx, [k for k in found if found[k] != "learning"])

    def assign(self, store: Store, group: int, conversation: int, earlier: Sequence[int]) -> Lane:
        if "calibration" in store.lanes:
            for key, following in itertools.pairwise([*earlier, group]):
                if self._lanes.get(key) == "calibration" and self._withholds(key, following):
                    return "unused"
        drawn: Lane = "learning" if conversation % HELD_OUT_ONE_IN else "held_out"
        if self._claim(group, drawn) != drawn or group in self._repeated:
            return "unused"
        return drawn

    def expose(self, store: Store, earlier: Sequence[int]) -> None:
        """The reviewer will read these turns, so none of them can test what it proposes."""
        for key in earlier:
            if self._claim(key, "learning") == "held_out" and key not in self._repeated:
                self._repeat(key)
                store.repeated_groups += 1

    def reserve(self, group: int, lane: Lane) -> bool:
        return self._claim(group, lane) == lane

    def is_learning(self, group: int) -> bool:
        return self._lanes.get(group) == "learning"

    def is_reserved(self, group: int) -> bool:
        return self._lanes.get(group, "learning") != "learning"

    def save(self) -> None:
        tx = self._tx
        insert_many(tx, repeated_groups, self._newly_repeated)
        for lane, keys in self._new.items():
            if keys:
                tx.execute(_addition(tx.dialect.name, lane), bind_list(tx, sorted(keys)))
        for key in self._new["learning"]:
            if key % _MOVE_ONE_IN == 0:
                # One slice at most, so that two transactions cannot wait for each other's.
                _move_slice(tx, key - key % _SLICE_KEYS)
                break

    def _withholds(self, reference: int, following: int) -> bool:
        """What continues a reference is kept from reviewers and cohorts, unless that is common.

        Each continuation is noted, and takes one of the reference's places. Both are stored as
        groups, under keys made from the reference's.
        """
        if reference in self._repeated:
            return False
        noted, *places = (reference ^ n for n in (following, *range(1, MAX_CONTINUATIONS + 1)))
        self.load([noted, *places])
        if noted in self._lanes:
            return True
        free = next((each for each in places if each not in self._lanes), None)
        if free is None:
            self._repeat(reference)
            return False
        return self.reserve(noted, "calibration") and self.reserve(free, "calibration")

    def _repeat(self, group: int) -> None:
        self._repeated.add(group)
        self._newly_repeated.append((group,))

    def _claim(self, group: int, wanted: Lane) -> Lane:
        """A group keeps its first lane for good."""
        lane = self._lanes.get(group)
        if lane is None:
            lane = self._lanes[group] = wanted
            self._new[wanted].append(group)
        return lane


def find_repeated(tx: Connection, keys: Collection[int]) -> set[int]:
    return set(select_among(tx, _REPEATED, keys).scalars()) if keys else set()


@functools.cache
def _lookup(dialect: str) -> Executable:
    """One statement, so that a group that is being moved is seen in one table or the other."""
    tables = new_groups, groups
    if dialect == "sqlite":
        return union_all(*(select(t).where(t.c.key.in_(select(listed(dialect)))) for t in tables))
    # PostgreSQL keeps a plan that it made for small tables, and as a join this would scan them.
    wanted = select(listed(dialect).label("key")).subquery()
    lanes = (select(t.c.lane).where(t.c.key == wanted.c.key).scalar_subquery() for t in tables)
    found = select(wanted.c.key, func.coalesce(*lanes).label("lane")).subquery()
    return select(found).where(found.c.lane.is_not(None))


@functools.cache
def _addition(dialect: str, lane: Lane) -> Insert:
    rows = select(listed(dialect), literal(_LANES.index(lane)))
    return insert(new_groups).from_select(["key", "lane"], rows)


def _move_slice(tx: Connection, first_key: int) -> None:
    inside = new_groups.c.key.between(first_key, first_key + _SLICE_KEYS - 1)
    rows = select(new_groups).where(inside).order_by(new_groups.c.key)
    tx.execute(upsert(tx, groups).from_select(["key", "lane"], rows).on_conflict_do_nothing())
    moved = select(groups).where(groups.c.key == new_groups.c.key).exists()
    tx.execute(delete(new_groups).where(inside, moved))
