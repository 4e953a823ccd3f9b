"""What jobs are waiting for, as a reader is told, and ending the waits that were reconciled."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from learning.calls.leases import wake
from learning.calls.tables import jobs
from ledger.clock import now_ms
from ledger.database.engine import Database
from ledger.database.rows import View
from ledger.runs.tables import unresolved

# It waits on uncertain calls and has none left. Such a job's subject is the payer of its calls.
_RECONCILED = (jobs.c.waiting_code == "uncertain_call") & ~(
    select(unresolved).filter_by(key_id=jobs.c.subject_id).exists()
)


class Problem(View, frozen=True):
    """Why work is waiting, was refused, or failed."""

    code: str
    message: str


def read_blockers(tx: Connection, kind: str, subject_ids: Collection[str]) -> dict[str, Problem]:
    """By subject. A job that is due or in hand has none: what it last waited for may be over."""
    resting = select(jobs).filter_by(kind=kind, lease_id=None).where(jobs.c.due_at_ms > now_ms())
    waiting = resting.where(jobs.c.waiting_code.is_not(None), ~_RECONCILED)
    rows = tx.execute(waiting.where(jobs.c.subject_id.in_(subject_ids)))
    return {row.subject_id: Problem(row.waiting_code, row.waiting_message) for row in rows}


async def wake_reconciled(database: Database, kinds: Collection[str], at_ms: int) -> None:
    resting = select(jobs.c.kind, jobs.c.subject_id).filter_by(lease_id=None)
    freed = resting.where(jobs.c.kind.in_(kinds), jobs.c.due_at_ms > at_ms, _RECONCILED)
    for kind, subject_id in await database.read(lambda tx: tx.execute(freed).all()):
        await database.write(wake, kind, subject_id, at_ms)
