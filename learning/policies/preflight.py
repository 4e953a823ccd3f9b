"""Free preflight: what a native request would cost to replay. It calls nobody, and writes nothing.

The count is a local estimate. Asking Google's countTokens would send the evidence out on a call
that promises to do nothing, and the quote would not use the answer.
"""

from typing import Literal

import msgspec
from sqlalchemy import Connection

from learning.policies.access import open_policy, require_consent
from learning.policies.consents import Consent
from learning.policies.policy import Policy
from learning.policies.tariffs import Tariff, tariff_of
from ledger.accounts.actors import Actor
from ledger.accounts.bindings import Funding
from ledger.accounts.endpoints import get_endpoint
from ledger.database.rows import View
from ledger.errors import InvalidError, TooLargeError
from ledger.prices.cost import estimated_usage
from wire.capture import hash_bytes
from wire.counting import project_count
from wire.request import Body, BodyError, read_body
from wire.routes import Backend
from wire.survey import survey

MAX_PACKET_BYTES = 4 * 1024 * 1024


class QuoteBasis(msgspec.Struct, frozen=True):
    """All that a preflight needs from the database."""

    policy: Policy
    consent: Consent
    model: str
    tariff: Tariff


class Projection(View, frozen=True):
    """The body that countTokens would take for the request."""

    hash: str
    size_bytes: int
    included_fields: list[str]
    # They matter only to generation.
    excluded_fields: list[str]


class TokenEstimate(View, frozen=True):
    """From the projection's size and media. Google was not asked."""

    source: Literal["local_estimate"]
    input_tokens: int
    # False when the request names a file or a cache, whose tokens are left out.
    complete: bool


class Quote(View, frozen=True):
    """The most that one attempt could cost: what would be reserved for it."""

    basis: Literal["worst_case"]
    maximum_microusd: int
    input_token_limit: int
    binding_id: str
    funding: Funding
    backend: Backend


class Preflight(View, frozen=True):
    policy_id: str
    revision: int
    requested_model: str
    executed_model: None
    financial_admission: Literal[False]
    # Of the `request` value, byte for byte as it was sent.
    original_wire_hash: str
    original_bytes: int
    count_tokens_projection: Projection
    token_estimate: TokenEstimate
    quote: Quote


def open_preflight(
    tx: Connection, actor: Actor, organization_id: str, policy_id: str, model: str, at_ms: int
) -> QuoteBasis:
    """A paused policy may be quoted: that is when it is being configured."""
    policy = open_policy(tx, actor, organization_id, policy_id, "evals:read")
    consent = require_consent(tx, policy)
    binding_id = (
        policy.config.generation_binding_id
        or get_endpoint(tx, actor, organization_id, policy.endpoint_id).binding_id
    )
    tariff = tariff_of(tx, actor, organization_id, binding_id, model, at_ms)
    return QuoteBasis(policy, consent, model, tariff)


def quote_request(basis: QuoteBasis, native: bytes) -> Preflight:
    body, tariff = _generation_body(native), basis.tariff
    demand, _ = survey(body, generates=True)
    for mime_type, size_bytes in demand.attachments:
        basis.consent.require_covers(mime_type, size_bytes)
    projected, included, excluded = project_count(body, basis.model, tariff.backend)
    counted, _ = survey(read_body(projected), generates=False)
    input_tokens, limit = estimated_usage(counted).input_tokens, tariff.price.input_token_limit
    if input_tokens > limit:
        raise TooLargeError(
            f"The request has an estimated {input_tokens} tokens, and the model takes {limit}.",
            code="input_too_large",
        )
    return Preflight(
        policy_id=basis.policy.id,
        revision=basis.policy.revision,
        requested_model=basis.model,
        executed_model=None,
        financial_admission=False,
        original_wire_hash=hash_bytes(native),
        original_bytes=len(native),
        count_tokens_projection=Projection(
            hash_bytes(projected), len(projected), included, excluded
        ),
        token_estimate=TokenEstimate("local_estimate", input_tokens, not demand.by_reference),
        quote=Quote(
            basis="worst_case",
            maximum_microusd=tariff.worst_case_microusd(demand),
            input_token_limit=limit,
            binding_id=tariff.binding_id,
            funding=tariff.funding,
            backend=tariff.backend,
        ),
    )


def _generation_body(native: bytes) -> Body:
    try:
        body = read_body(native)
    except BodyError as error:
        raise InvalidError(f"`request` is not a Gemini request. {error}") from None
    if body.fields is None:
        raise InvalidError("`request` repeats a field, so it cannot be counted.")
    if "contents" not in body.fields:
        raise InvalidError("`request` has no `contents`. Send the whole generateContent body.")
    return body
