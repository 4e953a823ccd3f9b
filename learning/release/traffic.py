"""An endpoint's stored requests in the order of their arrival, read a bounded stretch at a time.

A place is a count of requests: `end` is how many there have been. A stretch is a range of the
table's key, so it needs no index, and costs the same however much is stored.
"""

import functools
from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, select

from learning.evidence.exchange import Exchange
from learning.evidence.keys import EndpointKeys, load_endpoint_keys
from learning.evidence.lanes import Lane
from learning.evidence.members import Member, MissingEvidenceError, describe, open_member
from learning.evidence.stores import read_store
from learning.evidence.tables import evidence
from learning.policies.policy import Policy
from learning.release.trials import Served
from ledger.accounts.vault import MasterKeys
from wire.scope import Scope, shape_of

STRETCH = 1_000
_ENDED = ("completed", "failed")


class Traffic:
    def __init__(self, tx: Connection, keys: MasterKeys, policy: Policy, now_ms: int) -> None:
        self.tx, self._keys, self.now_ms = tx, keys, now_ms
        self.store = read_store(tx, policy.organization_id, policy.endpoint_id)
        self.end = self.store.members

    def between(self, start: int, stop: int, lane: Lane | None = None) -> list[Member]:
        """References are left out: they count toward nothing but calibration."""
        first = self.store.first_position
        return self._describe(
            evidence.c.position.between(first + max(start, 0), first + stop - 1),
            evidence.c.lane == lane if lane else evidence.c.lane != "calibration",
        )

    def at(self, sequences: Collection[int]) -> list[Member]:
        before_first = self.store.first_position - 1
        return self._describe(evidence.c.position.in_([before_first + each for each in sequences]))

    @functools.cached_property
    def endpoint_keys(self) -> EndpointKeys:
        store = self.store
        return load_endpoint_keys(self.tx, self._keys, store.organization_id, store.endpoint_id)

    def open_within(self, scope: Scope, member: Member) -> Exchange | None:
        """Its content, if that can be read and the scope covers it."""
        if member.limitation or member.model != scope.model:
            return None
        try:
            exchange = open_member(self.tx, self.store, self.endpoint_keys, member)
        except MissingEvidenceError:
            return None
        return exchange if scope.covers(shape_of(member.model, exchange.request)) else None

    def _describe(self, *where: ColumnElement[bool]) -> list[Member]:
        rows = self.tx.execute(select(evidence).where(*where).order_by(evidence.c.position)).all()
        members = describe(self.tx, self.store, rows, self.now_ms)
        return [each for each in members if each.source != "sidecar"]


def served_of(member: Member) -> Served | None:
    """None if it says nothing of a skill: its client left, or nobody saw what was sent."""
    if member.limitation or member.source == "observed" or member.status not in _ENDED:
        return None
    failed, replayable = member.status == "failed", member.not_replayable is None
    return Served(member.id, member.conversation, failed, replayable)
