"""Giving arrivals their lanes, batches and places: the same for every kind of evidence."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection

from learning.evidence.arrivals import Arrival
from learning.evidence.attachments import hold_attachments
from learning.evidence.keys import EndpointKeys
from learning.evidence.lanes import MAX_EARLIER_TURNS, Lane, Lanes
from learning.evidence.members import encode_facts
from learning.evidence.sheets import append_to_many
from learning.evidence.stores import Store, count
from learning.evidence.tables import evidence, windows
from learning.evidence.windows import join_batch
from learning.policies.consents import Consent
from ledger.clock import DAY_MS, now_ms
from ledger.database.rows import insert_many


class Filing:
    """One transaction's arrivals, to any number of locked stores. `save` ends it."""

    def __init__(self, tx: Connection, arrivals: Sequence[Arrival]) -> None:
        self._tx = tx
        self._lanes = Lanes(tx, [arrival.facts.group for arrival in arrivals])
        self._earlier = self._trace(arrivals)
        self._filed: list[tuple[Store, Sequence[Arrival]]] = []
        # By member, its row as far as its facts, which are whole once it has a place.
        self._rows: dict[str, tuple[object, ...]] = {}
        self._windows: list[tuple[object, ...]] = []

    def reserve(self, arrival: Arrival, lane: Lane) -> bool:
        """Claim its content group. One too deep to be tracked could be repeated unnoticed."""
        if lane == "unused":
            return True
        is_tracked = not arrival.history or len(arrival.history.lengths) < MAX_EARLIER_TURNS
        claimed: Lane = "held_out" if lane == "sealed" else lane
        return is_tracked and self._lanes.reserve(arrival.facts.group, claimed)

    def file(
        self,
        store: Store,
        keys: EndpointKeys,
        consents: Mapping[str, Consent],
        arrivals: Sequence[Arrival],
        *,
        reserved: Lane | None = None,
    ) -> None:
        """No lane is drawn for a reference, or with `reserved`. Call `reserve` for those first."""
        filed_at_ms = now_ms()
        for position, arrival in enumerate(arrivals, store.next_position):
            facts, batch, earlier = arrival.facts, 0, self._earlier.get(arrival.id, ())
            lane = "calibration" if facts.terms.calibration else reserved
            if lane is None:
                lane = self._lanes.assign(store, facts.group, facts.conversation, earlier)
            if lane == "learning":
                self._lanes.expose(store, earlier)
                batch = join_batch(store, facts.terms, arrival.id, position, self._windows)
            count(store.lanes, "held_out" if lane == "sealed" else lane)
            if facts.not_replayable:
                count(store.not_replayable, facts.not_replayable)
            kept_ms = consents[facts.terms.consent_id].retention_days * DAY_MS
            expires_at_ms = min(facts.completed_at_ms, filed_at_ms) + kept_ms
            row = position, arrival.id, store.id, lane, batch, arrival.session_key, expires_at_ms
            self._rows[arrival.id] = row
        store.members += len(arrivals)
        self._filed.append((store, arrivals))
        if used := [each for arrival in arrivals for each in arrival.attachments]:
            hold_attachments(self._tx, store, keys, used)

    def save(self) -> None:
        shares = [(store, [each.sealed for each in filed]) for store, filed in self._filed]
        extents, rows = append_to_many(self._tx, shares), []
        for (_, arrivals), (start, _, host_id) in zip(self._filed, extents, strict=True):
            for arrival in arrivals:
                facts = arrival.facts
                facts.start, facts.size, facts.host_id = start, len(arrival.sealed), host_id
                rows.append((*self._rows[arrival.id], encode_facts(facts)))
                start += facts.size
        insert_many(self._tx, evidence, rows)
        insert_many(self._tx, windows, self._windows)
        self._lanes.save()

    def _trace(self, arrivals: Sequence[Arrival]) -> dict[str, Sequence[int]]:
        """By member, the groups of the requests that led to it, where they may matter.

        They do not if the latest is in the learning lane: it has exposed all those before it.
        """
        histories = {each.id: each.history for each in arrivals if each.history}
        self._lanes.load([history.latest_group for history in histories.values()])
        earlier: dict[str, Sequence[int]] = {
            member_id: history.groups()
            for member_id, history in histories.items()
            if not self._lanes.is_learning(history.latest_group)
        }
        self._lanes.load({group for groups in earlier.values() for group in groups})
        return earlier
