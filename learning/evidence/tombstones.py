"""What has been withdrawn. It counts from the moment it is recorded, before anything is erased."""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from sqlalchemy import Connection, bindparam, select

from learning.evidence.stores import Store
from learning.evidence.tables import withdrawals
from learning.policies.tables import consents
from ledger.database.rows import select_among

GATEWAY_PREFIX = "managed:"

Scope = Literal["run", "logical_request", "session", "endpoint", "consent"]

_STANDING = select(consents.c.id).filter_by(withdrawn_at_ms=None)
_WITHDRAWN = select(withdrawals.c.subject).where(
    withdrawals.c.store_id == bindparam("store"), withdrawals.c.scope == bindparam("scope")
)
_NAMED = _WITHDRAWN.where(withdrawals.c.subject.in_(bindparam("names", expanding=True)))
# Run ids are in time order, so a batch of them is a short range.
_BETWEEN = _WITHDRAWN.where(withdrawals.c.subject.between(bindparam("first"), bindparam("last")))


class Subject(NamedTuple):
    """The names by which one request can be withdrawn."""

    member_id: str
    logical_id: str | None = None
    session_key: int = 0


def is_withdrawn(
    tx: Connection, store: Store, subject: Subject, consent_id: str | None, began_at_ms: int
) -> bool:
    """Whether by one of its names, with its consent, or with all of its endpoint's."""
    return (
        began_at_ms <= store.withdrawn_at_ms
        or (consent_id is not None and not find_standing_consents(tx, [consent_id]))
        or bool(find_withdrawn_by_name(tx, store, [subject]))
    )


def find_withdrawn_by_name(tx: Connection, store: Store, subjects: Iterable[Subject]) -> set[str]:
    """Their member ids. Most stores have no withdrawals, and then `subjects` is not read."""
    if not (store.has_withdrawals and (wanted := list(subjects))):
        return set()
    ids = [each.member_id for each in wanted]
    between = {"store": store.id, "scope": "run", "first": min(ids), "last": max(ids)}
    runs = set(tx.scalars(_BETWEEN, between))
    logical_ids = _named(tx, store, "logical_request", (each.logical_id for each in wanted))
    sessions = _named(tx, store, "session", (each.session_key for each in wanted))
    return {
        member_id
        for member_id, logical_id, session_key in wanted
        if member_id in runs or logical_id in logical_ids or str(session_key) in sessions
    }


def find_standing_consents(tx: Connection, consent_ids: Collection[str]) -> set[str]:
    return set(select_among(tx, _STANDING, consent_ids).scalars().all())


def _named(tx: Connection, store: Store, scope: Scope, subjects: Iterable[object]) -> set[str]:
    names = list({str(subject) for subject in subjects if subject})
    if not names:
        return set()
    return set(tx.scalars(_NAMED, {"store": store.id, "scope": scope, "names": names}))
