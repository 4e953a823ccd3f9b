"""The references that an endpoint has reserved, and the manifest that gives them labels."""

from collections.abc import Mapping

from msgspec.structs import asdict
from sqlalchemy import Connection, select

from learning.calibration.manifest import Label, LabelledReference, LabelSource, Manifest
from learning.calibration.sets import find_gap
from learning.calibration.tables import set_groups
from learning.evidence.exchange import Exchange
from learning.evidence.members import describe
from learning.evidence.references import read_reference
from learning.evidence.stores import read_store
from learning.evidence.tables import IS_REFERENCE, evidence
from learning.policies.access import open_policy
from learning.policies.contracts import load_contract
from learning.policies.policy import Policy
from ledger.accounts.actors import Actor
from ledger.accounts.vault import MasterKeys
from ledger.database.rows import View
from wire.outcome import Reference

# Several times what one set needs, and as many as a person would look through.
MAX_LISTED = 1_000


class Reserved(View, frozen=True):
    member_id: str
    logical_request_id: str
    completed_at_ms: int
    # Why no set can have it, if none can.
    unusable: str | None
    # A set that has it shares its attempts with any other that does.
    in_a_set: bool


def list_reserved(
    tx: Connection, actor: Actor, organization_id: str, policy_id: str, now_ms: int
) -> list[Reserved]:
    """The newest that have their content, oldest first."""
    policy = open_policy(tx, actor, organization_id, policy_id, "evals:read")
    store = read_store(tx, organization_id, policy.endpoint_id)
    kept = select(evidence).where(
        evidence.c.store_id == store.id,
        evidence.c.expires_at_ms > now_ms,
        IS_REFERENCE,
    )
    rows = tx.execute(kept.order_by(evidence.c.position.desc()).limit(MAX_LISTED)).all()
    members = describe(tx, store, rows[::-1], now_ms)
    groups = [int(each.content_group, 16) for each in members]
    listed = select(set_groups.c.content_group).where(set_groups.c.content_group.in_(groups))
    in_sets, seen, reserved = set(tx.scalars(listed)), set[int](), []
    for member, group in zip(members, groups, strict=True):
        gap = find_gap(policy, member) or ("a repeat of another" if group in seen else None)
        if gap is None:
            seen.add(group)
        facts = member.id, member.logical_request_id, member.completed_at_ms
        reserved.append(Reserved(*facts, gap, group in in_sets))
    return reserved


def name_reference(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    organization_id: str,
    policy_id: str,
    member_id: str,
    now_ms: int,
) -> Reference:
    policy = open_policy(tx, actor, organization_id, policy_id, "learning:calibration-ingest")
    return read_reference(tx, keys, (organization_id, policy.endpoint_id), member_id, now_ms)[0]


def open_reserved(
    tx: Connection, actor: Actor, keys: MasterKeys, policy: Policy, member_id: str, now_ms: int
) -> Exchange:
    actor.require_admin(policy.organization_id)
    place = policy.organization_id, policy.endpoint_id
    return read_reference(tx, keys, place, member_id, now_ms)[1]


def compose_manifest(
    tx: Connection,
    keys: MasterKeys,
    policy: Policy,
    authority_id: str,
    labelled: Mapping[str, Mapping[str, Label]],
    label_source: LabelSource,
    lifetime_ms: int,
    now_ms: int,
) -> Manifest:
    """`labelled` has each member's labels, by dimension."""
    place, config = (policy.organization_id, policy.endpoint_id), policy.config
    contract = load_contract(tx, policy.organization_id, config.evaluation_contract_id)
    members = (
        LabelledReference(
            **asdict(read_reference(tx, keys, place, each, now_ms)[0]), labels=dict(labels)
        )
        for each, labels in labelled.items()
    )
    return Manifest(
        schema="dharma.calibration-reference-manifest/v1",
        organization_id=policy.organization_id,
        endpoint_id=policy.endpoint_id,
        policy_id=policy.id,
        evaluation_contract_id=contract.id,
        evaluation_contract_hash=contract.hash,
        evidence_policy_id=config.evidence_policy_id,
        authority_id=authority_id,
        issued_at_ms=now_ms,
        expires_at_ms=now_ms + lifetime_ms,
        label_source=label_source,
        members=tuple(members),
    )
