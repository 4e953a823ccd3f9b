"""A reply that is kept for an Idempotency-Key is content too, and a withdrawal reaches it."""

from sqlalchemy import Connection

from learning.evidence.members import decode_facts, find_rows
from learning.evidence.stores import read_store
from learning.evidence.tombstones import Subject, is_withdrawn
from ledger.replies.store import Claim
from ledger.runs.ids import issued_at_ms


def is_reply_withdrawn(tx: Connection, organization_id: str, claim: Claim) -> bool:
    """True from the moment of the withdrawal, however far its erasure has come."""
    store = read_store(tx, organization_id, claim.endpoint_id)
    rows = find_rows(tx, store, [claim.run_id])
    if any(row.position < store.withdrawn_before_position for row in rows):
        return True
    consent_id = decode_facts(rows[0].facts).terms.consent_id if rows else None
    subject = Subject(claim.run_id, session_key=claim.session_key)
    issued_ms = issued_at_ms(claim.run_id, organization_id) or 0
    return is_withdrawn(tx, store, subject, consent_id, issued_ms)
