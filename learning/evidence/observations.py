"""Taking in an observation: the text of a request that went straight to Google."""

import asyncio
from collections.abc import Callable

import msgspec
from sqlalchemy import Connection

from learning.evidence.exchange import Exchange
from learning.evidence.intake import Prepared, Submission, admit_prepared, prepare_submission
from learning.evidence.keys import EndpointKeys, load_endpoint_keys
from learning.evidence.reports import check_no_credentials, check_outcome
from learning.policies.access import open_policy
from learning.policies.mutations import Mutation, apply_once
from learning.policies.policy import Policy
from ledger.accounts.actors import Actor
from ledger.accounts.vault import MasterKeys
from ledger.database.engine import Database
from ledger.errors import InvalidError
from wire.observation import Observation
from wire.outcome import EvidenceReceipt, ProviderResult

_KEPT_APART = {"systemInstruction", "system_instruction", "generationConfig", "generation_config"}
_encode = msgspec.json.Encoder().encode


async def observe(
    database: Database,
    actor: Actor,
    keys: MasterKeys,
    organization_id: str,
    policy_id: str,
    mutation_of: Callable[[bytes], Mutation],
    observation: Observation,
) -> EvidenceReceipt:
    """`mutation_of` binds the caller's key to a keyed hash, since receipts outlive withdrawals."""

    def begin(tx: Connection) -> tuple[Policy, EndpointKeys]:
        policy = open_policy(tx, actor, organization_id, policy_id, "learning:ingest")
        return policy, load_endpoint_keys(tx, keys, organization_id, policy.endpoint_id)

    def store(tx: Connection, prepared: Prepared) -> EvidenceReceipt:
        policy = open_policy(tx, actor, organization_id, policy_id, "learning:ingest")
        return EvidenceReceipt(
            logical_request_id=observation.logical_request_id,
            sealed=True,
            member_id=admit_prepared(tx, policy, prepared),
            capture_hash=None,
            verified_skill_hash=None,
        )

    policy, endpoint_keys = await database.read(begin)
    prepared = await asyncio.to_thread(
        lambda: prepare_submission(endpoint_keys, policy, _submission(observation))
    )
    mutation = mutation_of(prepared.digest)
    return await database.write(
        lambda tx: apply_once(
            tx, organization_id, mutation, EvidenceReceipt, lambda: store(tx, prepared)
        )
    )


def _submission(observation: Observation) -> Submission:
    request, result = _native_request(observation), _result(observation)
    check_no_credentials([request, observation.response])
    check_outcome(observation.status, result, observation.completed_at_ms)
    # The skill's hash is only a claim, so it is kept with the content and counts in no canary.
    details = {
        "attachmentFingerprints": observation.attachment_fingerprints,
        "providerReceiptId": observation.provider_receipt_id,
        "activeSkillHash": observation.active_skill_hash,
    }
    return Submission(
        logical_id=observation.logical_request_id,
        source="observed",
        exchange=Exchange(
            request=_encode(request),
            span=None,
            session_id=observation.session_id,
            http_status=result.http_status or 0,
            framing=result.framing,
            reply=result.body.encode(),
            details=_encode(details),
        ),
        status=observation.status,
        model=observation.model,
        completed_at_ms=observation.completed_at_ms,
        hashes_only=bool(observation.attachment_fingerprints),
    )


def _native_request(observation: Observation) -> dict[str, object]:
    request = dict(observation.request)
    if not _KEPT_APART.isdisjoint(request):
        raise InvalidError(
            "Give the system instruction as `originalInstructions`, without the skill, and the "
            "generation settings as `decoding`. Neither belongs in `request`."
        )
    if instructions := observation.original_instructions:
        plain = isinstance(instructions, str)
        request["systemInstruction"] = (
            {"parts": [{"text": instructions}]} if plain else instructions
        )
    if observation.decoding:
        request["generationConfig"] = observation.decoding
    return request


def _result(observation: Observation) -> ProviderResult:
    response = observation.response
    if response is None:
        return ProviderResult(observation.http_status, "")
    is_error = isinstance(response, dict) and "error" in response
    status = observation.http_status or (None if is_error else 200)
    streamed = isinstance(response, list) and status == 200
    return ProviderResult(status, _encode(response).decode(), "array" if streamed else "unary")
