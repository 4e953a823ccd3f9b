"""Putting an event's content in the evidence store, whose retention and withdrawals it shares."""

import uuid

import msgspec
from sqlalchemy import Connection, insert

from learning.evaluations.sidecar.examining import Capture
from learning.evidence.arrivals import Arrival, prepare
from learning.evidence.exchange import Exchange, Terms, encode_exchange
from learning.evidence.filing import Filing
from learning.evidence.keys import EndpointKeys
from learning.evidence.members import Facts, MissingEvidenceError
from learning.evidence.stores import lock_store, save_stores
from learning.evidence.tables import logical_ids
from learning.evidence.tombstones import is_withdrawn
from learning.policies.consents import Consent, ConsentTerms, load_consent
from learning.policies.tables import consents
from ledger.database.rows import upsert
from ledger.errors import ConflictError


def own_consent_id(organization_id: str) -> str:
    """Of the consent that an event is kept under unless it names another."""
    return str(uuid.uuid5(uuid.UUID(organization_id), "evaluation-sidecar"))


def prepare_content(
    keys: EndpointKeys,
    event_id: str,
    consent_id: str,
    capture: Capture,
    exchange: Exchange,
    at_ms: int,
) -> Arrival:
    answered = next(each.passed for each in capture.checks if each.id == "coverage")
    facts = Facts(
        terms=Terms("", 0, consent_id),
        source="sidecar",
        logical_id=f"sidecar:{event_id}",
        status="completed" if answered else "failed",
        model=capture.model,
        skill_hash=None,
        completed_at_ms=at_ms,
    )
    return prepare(keys, event_id, at_ms, facts, encode_exchange(exchange))


def open_consent(
    tx: Connection, actor_name: str, organization_id: str, consent_id: str, at_ms: int
) -> Consent:
    """The first event that authorizes its content records the sidecar's own consent."""
    if consent_id == own_consent_id(organization_id):
        given = {"organization_id": organization_id, "granted_by": actor_name}
        terms = msgspec.structs.asdict(ConsentTerms())
        new = upsert(tx, consents).values(id=consent_id, granted_at_ms=at_ms, **given, **terms)
        tx.execute(new.on_conflict_do_nothing())
    consent = load_consent(tx, organization_id, consent_id)
    if consent.withdrawn_at_ms is not None:
        raise ConflictError(
            "The consent has been withdrawn. Send `metadata_only`, or name a standing consent as "
            "`evidencePolicyId`.",
            code="consent_withdrawn",
        )
    return consent


def keep_content(
    tx: Connection, keys: EndpointKeys, endpoint_id: str, consent: Consent, arrival: Arrival
) -> None:
    store = lock_store(tx, endpoint_id)
    if is_withdrawn(tx, store, arrival.subject, consent.id, arrival.started_at_ms):
        raise MissingEvidenceError("withdrawn")
    filing = Filing(tx, [])
    filing.file(store, keys, {consent.id: consent}, [arrival], reserved="unused")
    filing.save()
    tx.execute(insert(logical_ids).values((store.id, arrival.facts.logical_id, arrival.id, b"")))
    save_stores(tx, [store])
