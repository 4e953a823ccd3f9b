"""Finding where the requests that a caller names are: on which endpoint, or not stored at all."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from sqlalchemy import Connection, select

from learning.evidence.members import Member, describe
from learning.evidence.stores import Store, read_store
from learning.evidence.tables import evidence, stores
from ledger.errors import NotFoundError
from ledger.runs.ids import issued_at_ms
from ledger.runs.tables import runs

# `unheard_of` is a run that is still in a journal, or is too old for the ledger to have it.
RunPlace = Literal["stored", "without_evidence", "unheard_of"]


class Place(NamedTuple):
    endpoint_id: str
    member: Member


def locate_members(
    tx: Connection, organization_id: str, member_ids: Sequence[str], now_ms: int
) -> dict[str, Place]:
    """By id. An id that the organization has not stored is left out."""
    by_store = defaultdict(list)
    for row in tx.execute(select(evidence).where(evidence.c.id.in_(member_ids))):
        by_store[row.store_id].append(row)
    owned = select(stores.c.id, stores.c.endpoint_id).filter_by(organization_id=organization_id)
    places = {}
    for store_id, endpoint_id in tx.execute(owned.where(stores.c.id.in_(by_store))).all():
        store = read_store(tx, organization_id, endpoint_id)
        for member in describe(tx, store, by_store[store_id], now_ms):
            places[member.id] = Place(endpoint_id, member)
    return places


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
