"""What learning takes from the gateway's runs as they are drained. It never refuses a batch."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import msgspec
from cryptography.exceptions import InvalidTag
from sqlalchemy import Connection, select
from sqlalchemy.exc import NoResultFound

from learning.evidence.arrivals import Arrival, prepare
from learning.evidence.erasure import forget_runs
from learning.evidence.exchange import Terms, decode_exchange, decode_terms, encode_exchange
from learning.evidence.filing import Filing
from learning.evidence.images import with_images
from learning.evidence.keys import EndpointKeys, load_endpoint_keys
from learning.evidence.members import Facts
from learning.evidence.stores import Store, count, lock_stores, read_store, save_stores
from learning.evidence.tombstones import Subject, find_standing_consents, find_withdrawn_by_name
from learning.policies.consents import Consent
from learning.policies.tables import consents
from learning.skills.revisions import record_adoptions
from ledger.accounts.vault import MasterKeys
from ledger.database.rows import select_among
from ledger.journal.records import Record
from ledger.replies.store import find_session_keys
from ledger.runs.run import Run
from wire.routes import GENERATIONS

Finished = Sequence[tuple[Run, Record]]

_CONSENTS = select(consents)


class _Delivery(msgspec.Struct, gc=False):
    """One endpoint's share of a batch."""

    arrivals: list[Arrival] = []
    damaged: int = 0
    # Runs with a kept reply and no evidence. A withdrawal reaches those too.
    replied: list[Run] = []


class RunSink:
    """It remembers what never changes, since a batch can have a tenant for each of its runs."""

    def __init__(self, master_keys: Callable[[], MasterKeys]) -> None:
        self._master_keys = master_keys
        # By endpoint. A data key never changes, though the master key that wraps it may.
        self._keys: dict[str, EndpointKeys] = {}
        # Their terms alone are read here. Whether they stand is asked afresh for each batch.
        self._consents: dict[str, Consent] = {}
        # Skills that are known to have been adopted, as endpoint and revision.
        self._adopted: set[tuple[str, int]] = set()

    def __call__(self, tx: Connection, finished: Finished) -> None:
        self._adopted |= record_adoptions(tx, self._first_uses(finished))
        deliveries = self._unpack(tx, finished)
        if not deliveries:
            return
        stores = lock_stores(tx, deliveries)
        arrivals = [each for found in deliveries.values() for each in found.arrivals]
        filing = Filing(tx, arrivals)
        standing = self._standing_consents(tx, {each.facts.terms.consent_id for each in arrivals})
        for endpoint_id, store in stores.items():
            if kept := _screen(tx, store, deliveries[endpoint_id], standing, filing):
                filing.file(store, self._keys[endpoint_id], standing, kept)
        filing.save()
        save_stores(tx, stores.values())

    def _first_uses(self, finished: Finished) -> dict[tuple[str, int], str]:
        first_uses: dict[tuple[str, int], str] = {}
        for run, _ in finished:
            skill = (run.endpoint_id, run.skill_revision or 0)
            if not run.skill_revision or skill in self._adopted or skill in first_uses:
                continue
            if run.attempts[-1].skill_sent and run.answered and run.operation in GENERATIONS:
                first_uses[skill] = run.id
        return first_uses

    def _unpack(self, tx: Connection, finished: Finished) -> dict[str, _Delivery]:
        deliveries: dict[str, _Delivery] = defaultdict(_Delivery)
        for run, record in finished:
            sealed, terms = record.evidence, record.evidence_terms
            if sealed and terms and run.category == "generation":
                delivery = deliveries[run.endpoint_id]
                try:
                    keys = self._keys.get(run.endpoint_id) or self._load_keys(tx, run)
                    delivery.arrivals.append(_arrival(tx, keys, run, decode_terms(terms), sealed))
                    continue
                except (InvalidTag, ValueError, NoResultFound):
                    delivery.damaged += 1
            if record.reply:
                deliveries[run.endpoint_id].replied.append(run)
        return deliveries

    def _standing_consents(self, tx: Connection, consent_ids: set[str]) -> dict[str, Consent]:
        standing = find_standing_consents(tx, consent_ids)
        if unread := [each for each in standing if each not in self._consents]:
            for row in select_among(tx, _CONSENTS, unread):
                self._consents[row.id] = msgspec.convert(row, Consent, from_attributes=True)
        return {each: self._consents[each] for each in standing}

    def _load_keys(self, tx: Connection, run: Run) -> EndpointKeys:
        keys = load_endpoint_keys(tx, self._master_keys(), run.organization_id, run.endpoint_id)
        return self._keys.setdefault(run.endpoint_id, keys)


def _arrival(tx: Connection, keys: EndpointKeys, run: Run, terms: Terms, sealed: bytes) -> Arrival:
    skill_hash = run.skill_hash if run.attempts[-1].skill_sent else None
    completed_at_ms = run.started_at_ms + (run.duration_ms or 0)
    facts = Facts(terms, "gateway", None, run.status, run.model, skill_hash, completed_at_ms)
    # A call that never left, or went without the skill of its arm, says nothing of either arm.
    if (
        run.canary_revision
        and skill_hash == run.skill_hash
        and run.attempts[-1].outcome != "not_sent"
    ):
        facts.canary_revision = run.canary_revision
    plain = keys.cipher.open(sealed, run.id)
    arrival = prepare(keys, run.id, run.started_at_ms, facts, plain, sealed)
    if facts.not_replayable == "file_data":
        store = read_store(tx, run.organization_id, run.endpoint_id)
        exchange = decode_exchange(plain)
        if whole := with_images(tx, store, keys.cipher, run.id, run.started_at_ms, exchange):
            facts.not_replayable = None
            return prepare(keys, run.id, run.started_at_ms, facts, encode_exchange(whole))
    return arrival


def _screen(
    tx: Connection, store: Store, delivery: _Delivery, standing: dict[str, Consent], filing: Filing
) -> list[Arrival]:
    """The arrivals that may be kept. What goes with a withdrawn run is erased."""
    named = _withdrawn_by_name(tx, store, delivery) if store.has_withdrawals else ()
    until_ms, kept = store.withdrawn_at_ms, []
    withdrawn = [r.id for r in delivery.replied if r.started_at_ms <= until_ms or r.id in named]
    for arrival in delivery.arrivals:
        consent = standing.get(arrival.facts.terms.consent_id)
        if consent is None or arrival.started_at_ms <= until_ms or arrival.id in named:
            withdrawn.append(arrival.id)
            count(store.not_stored, "withdrawn")
        elif arrival.media and not consent.covers(arrival.media):
            count(store.not_stored, "outside_consent")
        elif arrival.facts.terms.calibration and not filing.reserve(arrival, "calibration"):
            count(store.not_stored, "reference_content_used")
        else:
            kept.append(arrival)
    if delivery.damaged:
        count(store.not_stored, "damaged", delivery.damaged)
    if withdrawn:
        forget_runs(tx, store, withdrawn)
    return kept


def _withdrawn_by_name(tx: Connection, store: Store, delivery: _Delivery) -> set[str]:
    run_ids = [run.id for run in delivery.replied]
    sessions = find_session_keys(tx, run_ids)
    subjects = [Subject(each, session_key=sessions.get(each, 0)) for each in run_ids]
    subjects += [arrival.subject for arrival in delivery.arrivals]
    return find_withdrawn_by_name(tx, store, subjects)
