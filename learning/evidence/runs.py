"""Where a run that a caller names has got to."""

from typing import Literal

from sqlalchemy import Connection, select

from learning.evidence.stores import Store
from learning.evidence.tables import evidence
from ledger.errors import NotFoundError
from ledger.runs.ids import issued_at_ms
from ledger.runs.tables import runs

# `unheard_of` is a run that is still in a journal, or is too old for the ledger to have it.
RunPlace = Literal["stored", "without_evidence", "unheard_of"]


def locate_run(tx: Connection, store: Store, run_id: str) -> RunPlace:
    """Ask with the store locked, so that no drain can store the run between the two reads."""
    if issued_at_ms(run_id, store.organization_id) is not None:
        store_id = tx.scalar(select(evidence.c.store_id).filter_by(id=run_id))
        endpoint_id = tx.scalar(select(runs.c.endpoint_id).filter_by(id=run_id))
        if store_id == store.id:
            return "stored"
        if store_id is None and endpoint_id in (None, store.endpoint_id):
            return "without_evidence" if endpoint_id else "unheard_of"
    raise NotFoundError("The endpoint has no such run.")
