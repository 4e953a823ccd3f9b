"""Storing a proof's cases as evidence, each set in its own lane."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import NamedTuple

from sqlalchemy import Connection, insert, select

from learning.calibration.reserved import name_reference
from learning.evidence.exchange import MAX_EXCHANGE_BYTES
from learning.evidence.intake import Prepared, Submission, admit_prepared, prepare_submission
from learning.evidence.keys import EndpointKeys, load_endpoint_keys
from learning.evidence.lanes import Lane
from learning.policies.mutations import Mutation, apply_once
from learning.policies.policy import Policy, load_policy
from learning.proofs.cases import (
    SET_SIZES,
    Identity,
    ProofCase,
    SetName,
    exchange_of,
    find_overlap,
    identify,
)
from learning.proofs.lifecycle import start_if_ready
from learning.proofs.membership import count_cases
from learning.proofs.proof import load_proof, open_proof
from learning.proofs.tables import cases, proofs
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import begin_change
from ledger.accounts.vault import MasterKeys, load_cipher
from ledger.clock import now_ms
from ledger.database.engine import Database
from ledger.database.rows import View
from ledger.errors import ConflictError, LedgerError
from wire.outcome import Reference

MAX_BATCH_CASES = sum(SET_SIZES.values())
# The largest case, and room for its JSON.
MAX_BATCH_BYTES = MAX_EXCHANGE_BYTES + 1024 * 1024

_LANES: MappingProxyType[SetName, Lane] = MappingProxyType(
    {"development": "learning", "reference": "calibration", "final": "sealed"}
)


class CasesReceipt(View, frozen=True):
    # How many each set now has.
    cases: dict[SetName, int]
    # By the id of each reference among those sent: what a manifest binds it by.
    references: dict[str, Reference]


class CaseError(ConflictError):
    def __init__(self, case_id: str, cause: str, code: str) -> None:
        super().__init__(f"Case {case_id}: {cause}", code=code)
        self.case_id = case_id


class _Ready(NamedTuple):
    identity: Identity
    prepared: Prepared


class _Stored(View, frozen=True):
    cases: dict[SetName, int]
    # Each reference's member id, by its case id.
    reference_ids: dict[str, str]


async def add_cases(
    database: Database,
    actor: Actor,
    keys: MasterKeys,
    organization_id: str,
    proof_id: str,
    mutation_of: Callable[[list[bytes]], Mutation | None],
    given: Sequence[ProofCase],
) -> CasesReceipt:
    """All or none. `mutation_of` binds the caller's key to keyed hashes of the cases."""

    def begin(tx: Connection) -> tuple[Policy, EndpointKeys, bytes]:
        actor.require_admin(organization_id)
        proof = open_proof(tx, actor, organization_id, proof_id, "evals:run")
        endpoint_keys = load_endpoint_keys(tx, keys, organization_id, proof.endpoint_id)
        return load_policy(tx, proof_id), endpoint_keys, fingerprint_key(tx, keys, organization_id)

    context = await database.read(begin)
    ready = await asyncio.to_thread(
        lambda: [_prepare(*context, index, case) for index, case in enumerate(given)]
    )
    mutation = mutation_of([each.prepared.digest + each.identity.set.encode() for each in ready])

    def store(tx: Connection) -> _Stored:
        begin_change(tx, actor, organization_id)
        return _store(tx, proof_id, ready)

    stored = await database.write(
        lambda tx: apply_once(tx, organization_id, mutation, _Stored, lambda: store(tx))
    )
    named = actor, keys, organization_id, proof_id
    references = {
        case_id: await database.read(name_reference, *named, member_id, now_ms())
        for case_id, member_id in stored.reference_ids.items()
    }
    return CasesReceipt(stored.cases, references)


def fingerprint_key(tx: Connection, keys: MasterKeys, organization_id: str) -> bytes:
    return load_cipher(tx, keys, organization_id).derive_key("proof case")


def require_unspent(tx: Connection, identities: Sequence[Identity]) -> None:
    """Refuse a case that another proof has sealed, and a final case that another has read.

    A new version could otherwise be fitted to its own test. The fingerprints are keyed for one
    organization, and so match no other's.
    """
    by_fingerprint = {each.fingerprint: each for each in identities}
    columns = *cases.c["fingerprint", "set"], *proofs.c["id", "freeze", "ending"]
    used = select(*columns).join_from(cases, proofs).where(cases.c.fingerprint.in_(by_fingerprint))
    for row in tx.execute(used):
        ours = by_fingerprint[row.fingerprint]
        is_sealed = row.set == "final" and row.freeze is None
        if is_sealed and row.ending is None:
            cause = f"It is sealed in proof {row.id}, which has not ended."
            raise CaseError(ours.case_id, cause, "case_sealed")
        if ours.set == "final" and not is_sealed:
            cause = f"Proof {row.id} has used it as a {row.set} case, so it can test nothing."
            raise CaseError(ours.case_id, cause, "case_spent")


def _prepare(policy: Policy, keys: EndpointKeys, key: bytes, index: int, case: ProofCase) -> _Ready:
    try:
        exchange = exchange_of(case)
    except LedgerError as error:
        raise type(error)(f"cases[{index}]: {error}", code=error.code) from None
    submission = Submission(
        logical_id=case.id,
        source="native",
        exchange=exchange,
        status="completed" if exchange.reply else "cancelled",
        model=policy.config.grader_model,
        completed_at_ms=policy.created_at_ms,
    )
    return _Ready(
        identify(case, exchange.request, key), prepare_submission(keys, policy, submission)
    )


def _store(tx: Connection, proof_id: str, ready: Sequence[_Ready]) -> _Stored:
    proof, policy = load_proof(tx, proof_id), load_policy(tx, proof_id)
    if proof.state != "loading":
        message = f"The proof is {proof.state}, so its cases cannot change."
        raise ConflictError(message, code="proof_plan_immutable")
    _require_room(tx, proof_id, [each.identity for each in ready])
    reference_ids = {}
    for (case_id, name, fingerprint, earlier), prepared in ready:
        try:
            member_id = admit_prepared(tx, policy, prepared, _LANES[name])
        except ConflictError as refusal:
            raise CaseError(case_id, str(refusal), refusal.code) from None
        tx.execute(insert(cases).values((proof_id, case_id, name, member_id, fingerprint, earlier)))
        if name == "reference":
            reference_ids[case_id] = member_id
    start_if_ready(tx, proof, policy, now_ms())
    return _Stored(count_cases(tx, proof_id), reference_ids)


def _require_room(tx: Connection, proof_id: str, identities: Sequence[Identity]) -> None:
    query = select(*cases.c["id", "set", "fingerprint", "earlier"]).filter_by(proof_id=proof_id)
    everyone = [*(Identity(*row) for row in tx.execute(query)), *identities]
    if overlap := find_overlap(everyone):
        raise CaseError(overlap[0].case_id, overlap[1], "cases_overlap")
    for name, count in Counter(each.set for each in everyone).items():
        if count > SET_SIZES[name]:
            message = f"A proof has {SET_SIZES[name]} {name} cases, and these would make {count}."
            raise ConflictError(message, code="too_many_cases")
    require_unspent(tx, identities)
