"""Resumable uploads under way. They are in the database, so any replica can take the next chunk."""

import msgspec
from sqlalchemy import Connection, delete, insert, select, update

from ledger.accounts.tables import tokens
from ledger.clock import DAY_MS
from ledger.database.rows import fetch_one
from ledger.resources.tables import upload_sessions

LIFETIME_MS = DAY_MS


class Session(msgspec.Struct, frozen=True):
    # Of the gateway key that began it.
    digest: bytes
    sealed: bytes


def open_session(
    tx: Connection, session_id: str, key_id: str, sealed: bytes, progress: bytes, now_ms: int
) -> None:
    row = (session_id, key_id, now_ms + LIFETIME_MS, sealed, 0, progress)
    tx.execute(insert(upload_sessions).values(row))


def find_session(tx: Connection, session_id: str, now_ms: int) -> Session | None:
    query = select(tokens.c.digest, upload_sessions.c.sealed).where(
        upload_sessions.c.id == session_id,
        upload_sessions.c.expires_at_ms > now_ms,
        upload_sessions.c.key_id == tokens.c.id,
    )
    return fetch_one(tx, query, Session)


def begin_chunk(tx: Connection, session_id: str) -> tuple[int, bytes | None]:
    """Number the chunk, and take out what has been read of the file so far.

    `end_chunk` puts that back, unless the chunk broke off or overlapped another. Nobody knows then
    which bytes Google kept, so nothing that was read of them can be trusted.
    """
    query = select(*upload_sessions.c["turn", "progress"]).filter_by(id=session_id)
    row = tx.execute(query.with_for_update()).first()
    if row is None:
        return 0, None
    taken = update(upload_sessions).filter_by(id=session_id)
    tx.execute(taken.values(turn=row.turn + 1, progress=None))
    return row.turn + 1, row.progress


def end_chunk(tx: Connection, session_id: str, number: int, progress: bytes) -> None:
    ours = update(upload_sessions).filter_by(id=session_id, turn=number)
    tx.execute(ours.values(progress=progress))


def close_session(tx: Connection, session_id: str) -> int | None:
    """The number of its last chunk, or None if it was closed already."""
    closing = delete(upload_sessions).filter_by(id=session_id)
    number: int | None = tx.scalar(closing.returning(upload_sessions.c.turn))
    return number


def expire_sessions(tx: Connection, now_ms: int) -> None:
    tx.execute(delete(upload_sessions).where(upload_sessions.c.expires_at_ms <= now_ms))
