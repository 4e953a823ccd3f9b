"""A reply that is kept for an Idempotency-Key is content too, and a withdrawal reaches it."""

from sqlalchemy import Connection

from learning.evidence.members import decode_facts, find_rows
from learning.evidence.stores import read_store
from learning.evidence.tombstones import Tombstones
from ledger.replies.store import Claim
from ledger.runs.ids import issued_at_ms


def is_reply_withdrawn(tx: Connection, organization_id: str, claim: Claim) -> bool:
    """True from the moment of the withdrawal, however far its erasure has come."""
    store = read_store(tx, organization_id, claim.endpoint_id)
    rows = find_rows(tx, store, [claim.run_id])
    consent_ids = [decode_facts(row.facts).terms.consent_id for row in rows]
    subject = (claim.run_id, None, claim.session_key)
    tombstones = Tombstones(tx, store, consent_ids, lambda: [subject])
    return (
        (issued_at_ms(claim.run_id, organization_id) or 0) <= store.withdrawn_at_ms
        or any(row.position < store.withdrawn_before_position for row in rows)
        or tombstones.cover(consent_ids[0] if rows else None, *subject)
    )
