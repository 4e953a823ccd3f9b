"""Claims on idempotency keys. A claim is made in the database; its reply comes by the journal."""

from collections.abc import Mapping, Sequence

import msgspec
from sqlalchemy import ColumnElement, Connection, bindparam, delete, select, update

from ledger.clock import DAY_MS
from ledger.database.rows import fetch_one, upsert
from ledger.journal.registry import register_journal
from ledger.replies.tables import has_reply, replies
from ledger.runs.tables import runs

KEPT_MS = DAY_MS
_BATCH = 500


class Claim(msgspec.Struct, frozen=True):
    endpoint_id: str
    key_digest: bytes
    request_digest: bytes
    run_id: str
    journal_id: str | None
    expires_at_ms: int
    sealed: bytes | None = None
    session_key: int = 0


def make_claim(tx: Connection, claim: Claim, now_ms: int) -> Claim | None:
    """Return the claim that stands: this one if it came first. None means ask again."""
    if claim.journal_id:
        register_journal(tx, claim.journal_id)
    columns = msgspec.structs.asdict(claim)
    new = upsert(tx, replies).values(columns)
    expired = replies.c.expires_at_ms <= now_ms
    key = ["endpoint_id", "key_digest"]
    tx.execute(new.on_conflict_do_update(index_elements=key, set_=columns, where=expired))
    return read_claim(tx, claim.endpoint_id, claim.key_digest)


def read_claim(tx: Connection, endpoint_id: str, key_digest: bytes) -> Claim | None:
    query = select(replies).filter_by(endpoint_id=endpoint_id, key_digest=key_digest)
    return fetch_one(tx, query, Claim)


def release_claims(tx: Connection, run_ids: Sequence[str]) -> None:
    """These calls never left, so their keys may be used again."""
    tx.execute(delete(replies).where(replies.c.run_id.in_(run_ids)))


def store_replies(tx: Connection, sealed_by_run: Mapping[str, bytes]) -> None:
    if sealed_by_run:
        claimed = update(replies).where(replies.c.run_id == bindparam("run"))
        tx.execute(
            claimed.values(sealed=bindparam("reply"), journal_id=None),
            [{"run": run_id, "reply": sealed} for run_id, sealed in sealed_by_run.items()],
        )


def abandon_claims(tx: Connection, journal_id: str, *, all_runs_known: bool) -> None:
    """No reply will come for these. A key is freed only if its call surely never left."""
    waiting = replies.c.journal_id == journal_id
    if all_runs_known:
        dispatched = select(runs.c.id).where(runs.c.id == replies.c.run_id).exists()
        tx.execute(delete(replies).where(waiting, ~dispatched))
    tx.execute(update(replies).where(waiting).values(sealed=b"", journal_id=None))


def find_session_keys(tx: Connection, run_ids: Sequence[str]) -> dict[str, int]:
    """By run, for those whose claims stand."""
    query = select(replies.c.run_id, replies.c.session_key)
    found: dict[str, int] = {}
    for start in range(0, len(run_ids), _BATCH):
        some = replies.c.run_id.in_(run_ids[start : start + _BATCH])
        found |= {row.run_id: row.session_key for row in tx.execute(query.where(some))}
    return found


def erase_replies(tx: Connection, endpoint_id: str, which: ColumnElement[bool], most: int) -> int:
    """Erase some of an endpoint's replies, and say how many.

    The claims stay, so a repeat is told that its reply was not kept, and is not charged again.
    """
    kept = select(replies.c.run_id).where(replies.c.endpoint_id == endpoint_id, has_reply, which)
    erasing = update(replies).where(replies.c.run_id.in_(kept.limit(most).correlate(None)))
    return tx.execute(erasing.values(sealed=b"")).rowcount


def expire_replies(tx: Connection, now_ms: int) -> int:
    """Delete one batch of expired replies, and say how many there were."""
    batch = select(replies.c.run_id).where(replies.c.expires_at_ms <= now_ms).limit(_BATCH)
    return tx.execute(delete(replies).where(replies.c.run_id.in_(batch))).rowcount
