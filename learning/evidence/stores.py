"""An endpoint's store: its lock, its counters and the batches that it is filling."""

from collections.abc import Collection, Iterable

import msgspec
from sqlalchemy import Connection, bindparam, literal, select, update

from learning.evidence.tables import stores
from ledger.accounts.tables import endpoints
from ledger.database.rows import execute_many, select_among, upsert

# A store's members and sheets each have a range of keys, so that they lie together and in order.
RANGE_BITS = 40


class Batch(msgspec.Struct, array_like=True):
    """The learning-lane requests that are waiting to become a window."""

    policy_version: int
    first_position: int = 0
    member_ids: list[str] = []


class Store(msgspec.Struct, array_like=True):
    """Stored as a MessagePack array. Add a field only at the end, and with a default."""

    id: int
    endpoint_id: str
    organization_id: str
    members: int = 0
    written_bytes: int = 0
    kept_bytes: int = 0
    # These two are by policy.
    batches: dict[str, Batch] = {}
    windows: dict[str, int] = {}
    lanes: dict[str, int] = {}
    repeated_groups: int = 0
    # Each by its reason.
    not_replayable: dict[str, int] = {}
    not_stored: dict[str, int] = {}
    erased: dict[str, int] = {}
    # Whether any run, logical request or session has been withdrawn, or any feedback given.
    has_withdrawals: bool = False
    has_feedback: bool = False
    # The last withdrawal of the whole endpoint: when it was, and how far the store had come.
    withdrawn_at_ms: int = -1
    withdrawn_before_position: int = 0
    # By policy.
    expired_windows: dict[str, int] = {}

    @property
    def first_position(self) -> int:
        return self.id << RANGE_BITS

    @property
    def next_position(self) -> int:
        return self.first_position + self.members


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Store).decode
_READ = select(stores.c.endpoint_id, stores.c.id, stores.c.organization_id, stores.c.state)
_LOCK = _READ.order_by(stores.c.id).with_for_update()
_SAVE = (
    update(stores)
    .values({name: bindparam(name) for name in ("members", "kept_bytes", "state")})
    .filter_by(id=bindparam("store"))
)


def lock_stores(tx: Connection, endpoint_ids: Collection[str]) -> dict[str, Store]:
    """By endpoint. Positions are given out under this lock, so they are in the order of commit."""
    rows = select_among(tx, _LOCK, endpoint_ids).all()
    if missing := set(endpoint_ids) - {row[0] for row in rows}:
        empty = select(endpoints.c.id, endpoints.c.organization_id, literal(0), literal(0))
        new = upsert(tx, stores).from_select(
            ["endpoint_id", "organization_id", "members", "kept_bytes"],
            empty.where(endpoints.c.id.in_(missing)).order_by(endpoints.c.id),
        )
        tx.execute(new.on_conflict_do_nothing())
        rows = select_among(tx, _LOCK, endpoint_ids).all()
    return {row[0]: _store(*row) for row in rows}


def lock_store(tx: Connection, endpoint_id: str) -> Store:
    return lock_stores(tx, [endpoint_id])[endpoint_id]


def read_store(tx: Connection, organization_id: str, endpoint_id: str) -> Store:
    """An endpoint that has kept nothing has an empty store, with no row."""
    query = _READ.filter_by(endpoint_id=endpoint_id, organization_id=organization_id)
    row = tx.execute(query).first()
    return _store(*row) if row else Store(0, endpoint_id, organization_id)


def save_stores(tx: Connection, changed: Iterable[Store]) -> None:
    execute_many(tx, _SAVE, [(s.members, s.kept_bytes, _encode(s), s.id) for s in changed])


def count(counter: dict[str, int], name: str, amount: int = 1) -> None:
    counter[name] = counter.get(name, 0) + amount


def _store(endpoint_id: str, store_id: int, organization_id: str, state: bytes | None) -> Store:
    return _decode(state) if state else Store(store_id, endpoint_id, organization_id)
