"""A withdrawal's row is both its tombstone and the job of erasing what it names, in batches."""

from typing import Any

from sqlalchemy import Connection, Row, insert, select, update

from learning.evidence.chunks import erase_withdrawn_uploads
from learning.evidence.erasure import BATCH_MEMBERS, erase_feedback, erase_members, forget_runs
from learning.evidence.images import erase_withdrawn_images
from learning.evidence.members import EvidenceRow, decode_facts, find_rows
from learning.evidence.stores import Store, lock_store, save_stores
from learning.evidence.tables import evidence, feedback, logical_ids, stores, withdrawals
from learning.evidence.tombstones import Scope
from learning.policies.tables import consents
from ledger.accounts.tables import endpoints
from ledger.clock import now_ms
from ledger.database.rows import new_id
from ledger.replies.store import erase_replies
from ledger.replies.tables import replies
from ledger.runs.ids import lowest_id_at

# Sessions have no index, which would slow every request down, so a withdrawal searches for them.
SESSION_SEARCH_MEMBERS = 20_000

Job = Row[*tuple[Any, ...]]


def begin_withdrawal(
    tx: Connection, store: Store, scope: Scope, subject: str, actor_name: str
) -> str:
    """Record it and erase its first batch, unless it has begun already. The store is locked."""
    same = select(withdrawals.c.id).filter_by(store_id=store.id, scope=scope, subject=subject)
    job_id = tx.scalar(same)
    if job_id is None:
        job_id = _record(tx, store, scope, subject, actor_name)
        _advance(tx, store, job_id)
    return str(job_id)


def find_erasing_work(tx: Connection) -> tuple[str, str | None, str | None] | None:
    """An endpoint with either a withdrawal to carry on, or a withdrawn consent to begin on."""
    waiting = withdrawals.c.finished_at_ms.is_(None) & withdrawals.c.erased_at_ms.is_(None)
    jobs = select(stores.c.endpoint_id, withdrawals.c.id).where(
        waiting, stores.c.id == withdrawals.c.store_id
    )
    # The shortest first, so that one large endpoint does not hold up everybody's.
    left = withdrawals.c.end_position - withdrawals.c.next_position
    if job := tx.execute(jobs.order_by(left).limit(1)).first():
        return job.endpoint_id, job.id, None
    begun = select(withdrawals).filter_by(
        store_id=stores.c.id, scope="consent", subject=consents.c.id
    )
    # Few consents are withdrawn, so the search starts from them and not from every store.
    owners = select(consents.c.organization_id).where(consents.c.withdrawn_at_ms.is_not(None))
    theirs = select(endpoints.c.id).where(endpoints.c.organization_id.in_(owners.correlate(None)))
    withdrawn = select(stores.c.endpoint_id, consents.c.id).where(
        stores.c.endpoint_id.in_(theirs),
        consents.c.organization_id == stores.c.organization_id,
        consents.c.withdrawn_at_ms.is_not(None),
        ~begun.exists(),
    )
    found = tx.execute(withdrawn.limit(1)).first()
    return None if found is None else (found.endpoint_id, None, found.id)


def carry_on(tx: Connection, endpoint_id: str, job_id: str | None, consent_id: str | None) -> None:
    """Do one batch of what `find_erasing_work` found."""
    store = lock_store(tx, endpoint_id)
    if job_id is not None:
        _advance(tx, store, job_id)
    elif consent_id is not None:
        begin_withdrawal(tx, store, "consent", consent_id, "consent withdrawal")


def find_unscrubbed(tx: Connection) -> list[str]:
    """Withdrawals whose content is erased, though the database's log may still hold it."""
    erased = withdrawals.c.finished_at_ms.is_(None) & withdrawals.c.erased_at_ms.is_not(None)
    return list(tx.scalars(select(withdrawals.c.id).where(erased).limit(BATCH_MEMBERS)))


def finish_withdrawals(tx: Connection, withdrawal_ids: list[str]) -> None:
    done = update(withdrawals).where(withdrawals.c.id.in_(withdrawal_ids))
    tx.execute(done.values(finished_at_ms=now_ms()))


def _record(tx: Connection, store: Store, scope: Scope, subject: str, actor_name: str) -> str:
    job_id, at_ms = new_id(), now_ms()
    first, end = store.first_position, store.next_position
    if scope == "endpoint":
        store.withdrawn_at_ms, store.withdrawn_before_position = at_ms, end
        for batch in store.batches.values():
            batch.member_ids = []
    elif scope != "consent":
        store.has_withdrawals = True
    if scope in ("run", "logical_request"):
        named = select(logical_ids.c.member_id).filter_by(store_id=store.id, logical_id=subject)
        member_id = subject if scope == "run" else tx.scalar(named)
        rows = find_rows(tx, store, [member_id]) if member_id else []
        first, end = (rows[0].position, rows[0].position + 1) if rows else (end, end)
    tx.execute(
        insert(withdrawals).values(
            (job_id, store.id, scope, subject, first, end, 0, actor_name, at_ms, None, None)
        )
    )
    return job_id


def _advance(tx: Connection, store: Store, job_id: str) -> None:
    job = tx.execute(select(withdrawals).filter_by(id=job_id)).one()
    more_beside = _erase_beside_evidence(tx, store, job)
    rows, position = _search(tx, job)
    kept = [row for row in rows if row.expires_at_ms is not None]
    erased = erase_members(tx, store, kept, "withdrawn")
    if erased < len(kept):
        position = kept[erased].position
    # A request that was evicted can still have a kept reply.
    forget_runs(tx, store, [row.id for row in rows if row.expires_at_ms is None])
    done = position >= job.end_position and not more_beside
    tx.execute(
        update(withdrawals).filter_by(id=job_id),
        {
            "next_position": position,
            "erased_members": job.erased_members + erased,
            "erased_at_ms": now_ms() if done else None,
        },
    )
    save_stores(tx, [store])


def _search(tx: Connection, job: Job) -> tuple[list[EvidenceRow], int]:
    """The withdrawn requests among the next few, and the position that the search came to."""
    width = SESSION_SEARCH_MEMBERS if job.scope == "session" else BATCH_MEMBERS
    end = min(job.next_position + width, job.end_position)
    query = select(evidence).where(evidence.c.position.between(job.next_position, end - 1))
    if job.scope == "session":
        query = query.filter_by(session_key=int(job.subject))
    rows = list(tx.execute(query.order_by(evidence.c.position).limit(BATCH_MEMBERS)))
    if len(rows) == BATCH_MEMBERS:
        end = rows[-1].position + 1
    if job.scope == "consent":
        rows = [row for row in rows if decode_facts(row.facts).terms.consent_id == job.subject]
    return rows, end


def _erase_beside_evidence(tx: Connection, store: Store, job: Job) -> bool:
    """Erase a batch of what is kept with no evidence to find it by. True if more may be left."""
    if erase_withdrawn_uploads(tx, store, job.scope, job.subject, job.requested_at_ms):
        return True
    if erase_withdrawn_images(tx, store, job.scope, job.subject, job.requested_at_ms):
        return True
    if job.scope == "run":
        forget_runs(tx, store, [job.subject])
    elif job.scope == "session":
        of_session = replies.c.session_key == int(job.subject)
        return erase_replies(tx, store.endpoint_id, of_session, BATCH_MEMBERS) > 0
    elif job.scope == "consent":
        return erase_feedback(tx, store, feedback.c.consent_id == job.subject) > 0
    elif job.scope == "endpoint":
        before = lowest_id_at(job.requested_at_ms + 1)
        erased = erase_replies(tx, store.endpoint_id, replies.c.run_id < before, BATCH_MEMBERS)
        return erased + erase_feedback(tx, store, feedback.c.run_id < before) > 0
    return False
