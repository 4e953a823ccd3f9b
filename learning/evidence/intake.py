"""The way in for evidence of calls that did not pass through the gateway."""

from typing import Literal

import msgspec
from sqlalchemy import Connection, insert, select

from learning.evidence.arrivals import Arrival, prepare
from learning.evidence.exchange import MAX_EXCHANGE_BYTES, Exchange, Terms, encode_exchange
from learning.evidence.filing import Filing
from learning.evidence.keys import EndpointKeys
from learning.evidence.lanes import MAX_EARLIER_TURNS, Lane
from learning.evidence.members import Facts, MissingEvidenceError
from learning.evidence.stores import Store, lock_store, save_stores
from learning.evidence.tables import logical_ids
from learning.evidence.tombstones import GATEWAY_PREFIX, is_withdrawn
from learning.policies.access import require_intake
from learning.policies.consents import Consent
from learning.policies.policy import Policy, consent_id_at
from ledger.clock import DAY_MS, now_ms
from ledger.errors import ConflictError, InvalidError, TooLargeError
from ledger.runs.ids import new_run_id


class Submission(msgspec.Struct, frozen=True, kw_only=True):
    """A redelivery must be equal in every field, so put nothing here that changes between two."""

    logical_id: str
    source: Literal["observed", "native"]
    # `request` is a Gemini request body without the skill. Content groups come from it.
    exchange: Exchange
    status: Literal["completed", "failed", "cancelled"]
    model: str
    # Only of a skill that is known to have gone upstream.
    skill_hash: str | None = None
    started_at_ms: int | None = None
    completed_at_ms: int
    # Whether part of the request is known only by a hash or a summary, and cannot be replayed.
    hashes_only: bool = False
    calibration: bool = False


class Prepared(msgspec.Struct, frozen=True):
    """A submission that has been hashed and encrypted."""

    keys: EndpointKeys
    logical_id: str
    digest: bytes
    arrival: Arrival
    # Of the skill that a capture proves to have gone upstream.
    skill_revision: int | None = None


class UsedContentError(ConflictError):
    def __init__(self) -> None:
        super().__init__(
            "This content cannot be reserved: it has already been used in another lane, or it "
            f"follows {MAX_EARLIER_TURNS} earlier answers or more. Choose a request that the "
            "endpoint has not seen.",
            code="content_group_used",
        )


def prepare_submission(keys: EndpointKeys, policy: Policy, item: Submission) -> Prepared:
    """The heavy half, which needs no transaction. A serving process runs it in a thread."""
    _check(item)
    digest = keys.digest(msgspec.msgpack.encode((policy.id, item)))
    arrival = prepare(
        keys,
        new_run_id(policy.organization_id, now_ms()),
        item.started_at_ms or item.completed_at_ms,
        _facts(policy, item),
        encode_exchange(item.exchange),
    )
    return Prepared(keys, item.logical_id, digest, arrival)


def admit_prepared(tx: Connection, policy: Policy, item: Prepared, lane: Lane | None = None) -> str:
    """Store one logical request, and give its member id. A redelivery gets the first one's."""
    endpoint_keys, arrival, digest = item.keys, item.arrival, item.digest
    # The policy may have changed since the request was prepared.
    arrival.facts.terms = _terms(policy, arrival.facts.terms.calibration)
    store = lock_store(tx, policy.endpoint_id)
    member_id = _first_delivery(tx, store, item.logical_id, digest)
    if member_id is None:
        member_id, consent = arrival.id, _consent_for(tx, store, policy, arrival)
        filing = Filing(tx, [arrival])
        reserved = "calibration" if arrival.facts.terms.calibration else lane
        if reserved and not filing.reserve(arrival, reserved):
            raise UsedContentError
        filing.file(store, endpoint_keys, {consent.id: consent}, [arrival], reserved=reserved)
        filing.save()
        tx.execute(insert(logical_ids).values((store.id, item.logical_id, member_id, digest)))
        save_stores(tx, [store])
    return member_id


def check_logical_id(logical_id: str) -> None:
    if logical_id.startswith(GATEWAY_PREFIX):
        raise InvalidError(f"A logical request id cannot start with `{GATEWAY_PREFIX}`.")


def _check(item: Submission) -> None:
    check_logical_id(item.logical_id)
    if len(item.exchange.request) + len(item.exchange.reply) > MAX_EXCHANGE_BYTES:
        raise TooLargeError(f"A request and its answer can have {MAX_EXCHANGE_BYTES} bytes in all.")


def _terms(policy: Policy, calibration: bool) -> Terms:
    return Terms(policy.id, policy.version, policy.config.evidence_policy_id, calibration)


def _facts(policy: Policy, item: Submission) -> Facts:
    return Facts(
        _terms(policy, item.calibration),
        item.source,
        item.logical_id,
        item.status,
        item.model,
        item.skill_hash,
        item.completed_at_ms,
        not_replayable="hashes_only" if item.hashes_only else None,
    )


def _first_delivery(tx: Connection, store: Store, logical_id: str, digest: bytes) -> str | None:
    query = select(logical_ids).filter_by(store_id=store.id, logical_id=logical_id)
    first = tx.execute(query).first()
    if first is not None and first.content_digest != digest:
        raise ConflictError(
            "This logical request id was delivered before, with other content.",
            code="logical_request_conflict",
        )
    return None if first is None else str(first.member_id)


def _consent_for(tx: Connection, store: Store, policy: Policy, arrival: Arrival) -> Consent:
    consent = require_intake(tx, policy)
    # An outbox can outlast a consent, and the next one does not bring back what it withdrew.
    made_under = consent_id_at(tx, policy, arrival.started_at_ms)
    if is_withdrawn(tx, store, arrival.subject, made_under, arrival.started_at_ms):
        raise MissingEvidenceError("withdrawn")
    if arrival.facts.completed_at_ms + consent.retention_days * DAY_MS <= now_ms():
        raise ConflictError(
            f"The request is older than the consent's {consent.retention_days} days of retention. "
            "`completedAtMs` counts milliseconds.",
            code="evidence_expired",
        )
    for mime_type, size_bytes in arrival.media:
        consent.require_covers(mime_type, size_bytes)
    return consent
