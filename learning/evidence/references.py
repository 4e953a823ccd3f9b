"""Requests in the calibration lane: what names one, and how long it is kept."""

import functools
from collections.abc import Mapping

import msgspec
from sqlalchemy import Connection, update

from learning.evidence.exchange import Exchange
from learning.evidence.intake import UsedContentError
from learning.evidence.keys import load_endpoint_keys
from learning.evidence.members import decode_facts, find_rows, open_evidence, read_members
from learning.evidence.stores import Store, read_store
from learning.evidence.tables import evidence
from learning.policies.consents import load_consent
from ledger.accounts.vault import MasterKeys
from ledger.clock import DAY_MS
from wire.outcome import Reference

# A stored request never changes.
TRAJECTORY_REVISION = 1


def read_reference(
    tx: Connection, master_keys: MasterKeys, place: tuple[str, str], member_id: str, now_ms: int
) -> tuple[Reference, Exchange]:
    """`place` is its organization and endpoint. The hashes outlast the content, so are keyed."""
    exchange = open_evidence(tx, master_keys, *place, member_id, now_ms)
    (member,) = read_members(tx, read_store(tx, *place), [member_id], now_ms)
    if member.lane != "calibration":
        raise UsedContentError
    keys = load_endpoint_keys(tx, master_keys, *place)
    # A capture's details name its pin.
    observed = exchange.http_status, exchange.framing, exchange.reply, exchange.details
    reference = Reference(
        trajectory_id=member_id,
        trajectory_revision=TRAJECTORY_REVISION,
        source_hash=member.source_hash,
        observation_hash=f"sha256:{keys.digest(msgspec.msgpack.encode(observed)).hex()}",
        request_hash=f"sha256:{keys.digest(msgspec.msgpack.encode([exchange.request])).hex()}",
    )
    return reference, exchange


def keep_until(tx: Connection, store: Store, until_ms: Mapping[str, int]) -> None:
    """Keep each member until its time, or as its consent says if that is longer.

    The store is locked. Nothing that has been erased comes back.
    """
    consent_of = functools.cache(functools.partial(load_consent, tx, store.organization_id))
    for row in find_rows(tx, store, list(until_ms)):
        facts = decode_facts(row.facts)
        if not facts.erased:
            retention_ms = consent_of(facts.terms.consent_id).retention_days * DAY_MS
            expires_at_ms = max(facts.completed_at_ms + retention_ms, until_ms[row.id])
            kept = update(evidence).filter_by(position=row.position)
            tx.execute(kept.values(expires_at_ms=expires_at_ms))
