"""Background work as rows: each job is due at some time, and is done by one worker at once."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec
from sqlalchemy import ColumnElement, Connection, case, delete, select, update

from learning.calls.model import WaitingError
from learning.calls.tables import jobs
from ledger.database.engine import Database
from ledger.database.rows import new_id, upsert

T = TypeVar("T")

LEASE_MS = 30_000
# These end by themselves. Any other wait needs a person.
PASSING_WAITS = frozenset({"provider_busy", "call_under_way", "worker_stopped", "budget_held"})


class Lease(msgspec.Struct, frozen=True):
    id: str
    kind: str
    subject_id: str


class LeaseLostError(Exception):
    """Another worker has taken the job over."""


class Leased(Database):
    """A database that commits nothing once the lease is lost."""

    def __init__(self, database: Database, lease: Lease) -> None:
        self._database = database
        self._lease = lease

    async def _run(self, work: Callable[[Connection], T], *, writes: bool) -> T:
        def fenced(tx: Connection) -> T:
            require_lease(tx, self._lease)
            return work(tx)

        return await (self._database.write(fenced) if writes else self._database.read(work))

    async def scrub(self) -> bool:
        return await self._database.scrub()

    async def close(self) -> None:
        """The connections are not its own."""


def wake(tx: Connection, kind: str, subject_id: str, at_ms: int) -> None:
    """Make a job, new or old, due by that time. One that is being done is done again."""
    new = upsert(tx, jobs).values(kind=kind, subject_id=subject_id, due_at_ms=at_ms, woken=False)
    leased = jobs.c.lease_id.is_not(None)
    due_at_ms = case((leased | (jobs.c.due_at_ms < at_ms), jobs.c.due_at_ms), else_=at_ms)
    sooner = {"due_at_ms": due_at_ms, "woken": leased}
    tx.execute(new.on_conflict_do_update(index_elements=["kind", "subject_id"], set_=sooner))


def any_due(tx: Connection, kinds: Sequence[str], at_ms: int) -> bool:
    return bool(tx.scalar(select(select(jobs).where(_due(kinds, at_ms)).exists())))


def claim(tx: Connection, kinds: Sequence[str], limit: int, at_ms: int) -> list[Lease]:
    """The jobs that have been due longest. One whose lease has run out is due."""
    due = select(jobs.c.kind, jobs.c.subject_id).where(_due(kinds, at_ms))
    longest = due.order_by(jobs.c.due_at_ms).limit(limit).with_for_update(skip_locked=True)
    leases = [Lease(new_id(), *row) for row in tx.execute(longest)]
    for lease in leases:
        job = update(jobs).filter_by(kind=lease.kind, subject_id=lease.subject_id)
        tx.execute(job.values(lease_id=lease.id, due_at_ms=at_ms + LEASE_MS, woken=False))
    return leases


def renew(tx: Connection, leases: Sequence[Lease], at_ms: int) -> None:
    for lease in leases:
        tx.execute(update(jobs).where(_held(lease)).values(due_at_ms=at_ms + LEASE_MS))


def require_lease(tx: Connection, lease: Lease) -> None:
    """Nobody can take the job over before the transaction ends. It can still be renewed."""
    held = select(jobs.c.kind).where(_held(lease)).with_for_update(read=True, key_share=True)
    if tx.scalar(held) is None:
        raise LeaseLostError


def put_down(
    tx: Connection, lease: Lease, at_ms: int, due_at_ms: int | None, waiting: WaitingError | None
) -> None:
    """End the lease. With no time at which it is due again, the job is over unless it was woken."""
    if due_at_ms is None:
        tx.execute(delete(jobs).where(_held(lease), ~jobs.c.woken))
    tx.execute(
        update(jobs)
        .where(_held(lease))
        .values(
            lease_id=None,
            due_at_ms=case((jobs.c.woken, at_ms), else_=due_at_ms or at_ms),
            waiting_code=waiting and waiting.code,
            waiting_message=waiting and waiting.message,
        )
    )


def is_leased(tx: Connection, kind: str, subject_id: str) -> bool:
    return bool(tx.scalar(select(jobs.c.lease_id).filter_by(kind=kind, subject_id=subject_id)))


def read_waiting(tx: Connection, kind: str, subject_id: str) -> WaitingError | None:
    """What the job was waiting for when it was last put down."""
    row = tx.execute(select(jobs).filter_by(kind=kind, subject_id=subject_id)).first()
    if row is None or row.waiting_code is None:
        return None
    return WaitingError(row.waiting_code, row.waiting_message, row.due_at_ms)


def _due(kinds: Sequence[str], at_ms: int) -> ColumnElement[bool]:
    return jobs.c.kind.in_(kinds) & (jobs.c.due_at_ms <= at_ms)


def _held(lease: Lease) -> ColumnElement[bool]:
    named = (jobs.c.kind == lease.kind) & (jobs.c.subject_id == lease.subject_id)
    return named & (jobs.c.lease_id == lease.id)
