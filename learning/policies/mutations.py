"""Idempotent mutations: a key's first receipt is stored in the same transaction as its effect."""

import hashlib
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar, get_type_hints

import msgspec
from sqlalchemy import Connection, delete, select, update

from learning.policies.tables import mutation_receipts as receipts
from ledger.accounts.actors import Actor
from ledger.clock import DAY_MS, now_ms
from ledger.database.rows import upsert
from ledger.errors import ConflictError, InvalidError

P = ParamSpec("P")
T = TypeVar("T")

MIN_KEY_LENGTH = 16
# Outside the learning routes.
MIN_SHORT_KEY_LENGTH = 8
MAX_KEY_LENGTH = 200
# As long as a capture may wait in an outbox.
KEPT_MS = 7 * DAY_MS
_EXPIRY_BATCH = 500


class Mutation(msgspec.Struct, frozen=True):
    key: str
    content_digest: bytes


def mutation_of(key: str | None, *content: object, min_length: int = MIN_KEY_LENGTH) -> Mutation:
    """`content` is all that makes the mutation what it is: the operation, its ids and its body."""
    if key is None or not min_length <= len(key) <= MAX_KEY_LENGTH:
        raise InvalidError(
            f"Send one Idempotency-Key of {min_length} to {MAX_KEY_LENGTH} characters, "
            "and the same one on each retry.",
            code="invalid_idempotency_key",
        )
    return Mutation(key, _digest(content))


def apply_once(
    tx: Connection,
    organization_id: str,
    mutation: Mutation | None,
    kind: type[T],
    effect: Callable[[], T],
) -> T:
    """Run `effect`, or return the receipt that it gave for this key before.

    Check the actor first, since a repeat skips the checks inside `effect`. A receipt is stored
    in the clear, so it must hold no content. A refusal stores nothing, and leaves the key free.
    """
    if mutation is None:
        return effect()
    receipt_id, at_ms = _digest((organization_id, mutation.key)), now_ms()
    claim = {"content_digest": mutation.content_digest, "expires_at_ms": at_ms + KEPT_MS}
    # On PostgreSQL, a racing call with the same key waits here until the first has ended.
    new = upsert(tx, receipts).values(id=receipt_id, **claim)
    expired = receipts.c.expires_at_ms <= at_ms
    claiming = new.on_conflict_do_update(index_elements=["id"], set_=claim, where=expired)
    if tx.execute(claiming.returning(receipts.c.id)).first():
        result = effect()
        receipt = msgspec.json.encode(result)
        tx.execute(update(receipts).filter_by(id=receipt_id).values(receipt=receipt))
        return result
    first = tx.execute(select(receipts).filter_by(id=receipt_id)).one()
    if first.content_digest != mutation.content_digest:
        raise ConflictError(
            "This Idempotency-Key was used for a different request. Find out what that one did "
            "before you send this under a new key.",
            code="idempotency_conflict",
        )
    return msgspec.json.decode(first.receipt, type=kind)


def configure_once(
    tx: Connection,
    actor: Actor,
    organization_id: str,
    mutation: Mutation,
    service: Callable[Concatenate[Connection, Actor, str, P], T],
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> T:
    """`apply_once` for an admin's service function, whose return type is that of the receipt."""
    actor.require_admin(organization_id)
    kind: type[T] = get_type_hints(service)["return"]
    return apply_once(
        tx,
        organization_id,
        mutation,
        kind,
        lambda: service(tx, actor, organization_id, *args, **kwargs),
    )


def expire_receipts(tx: Connection, at_ms: int) -> int:
    """Delete one batch of expired receipts, and say how many there were."""
    expired = receipts.c.expires_at_ms <= at_ms
    batch = select(receipts.c.id).where(expired).limit(_EXPIRY_BATCH)
    # Asked twice, since on PostgreSQL a key can be claimed afresh between the two.
    return tx.execute(delete(receipts).where(receipts.c.id.in_(batch), expired)).rowcount


def _digest(content: object) -> bytes:
    return hashlib.sha256(msgspec.json.encode(content, order="deterministic")).digest()
