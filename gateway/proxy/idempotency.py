"""`Idempotency-Key`: the first call claims the key, and a repeat waits for that call's reply."""

import asyncio
import hashlib

import msgspec

from gateway.proxy.call import Call, Gateway
from gateway.proxy.refusal import ClientGoneError, RefusalError, Reply, unavailable
from learning.evidence.replies import is_reply_withdrawn
from ledger.clock import now_ms
from ledger.errors import UnavailableError
from ledger.replies.store import KEPT_MS, Claim
from ledger.runs.ids import new_run_id

MAX_KEY_BYTES = 200
MAX_KEPT_REPLY_BYTES = 64 * 1024 * 1024
_FIRST_POLL_SECONDS = 0.05
_LAST_POLL_SECONDS = 0.5

_decode_reply = msgspec.msgpack.Decoder(Reply).decode


async def claim(gateway: Gateway, call: Call) -> bool:
    """Say whether the call should go on. If not, it is a repeat and now has its reply."""
    key = call.downstream.headers.get(b"idempotency-key")
    if key is None or not call.request.generates:
        return True
    if not 0 < len(key) <= MAX_KEY_BYTES:
        raise RefusalError(400, "INVALID_HEADER", f"Idempotency-Key is 1 to {MAX_KEY_BYTES} bytes.")
    ours = Claim(
        endpoint_id=call.caller.endpoint.id,
        key_digest=hashlib.sha256(key).digest(),
        request_digest=_request_digest(call, key),
        run_id=new_run_id(call.caller.tenant.id, now_ms()),
        journal_id=gateway.journal.id,
        expires_at_ms=now_ms() + KEPT_MS,
        session_key=call.session_key,
    )
    try:
        standing = await _claim_or_wait(gateway, call, ours)
    except UnavailableError:
        raise unavailable(
            "DATABASE_UNAVAILABLE", "The Idempotency-Key cannot be checked."
        ) from None
    if standing is not ours:
        call.reply = _stored_reply(call, standing)
        call.reply_memory = gateway.reply_memory.share(call.caller.tenant.id)
        call.reply_memory.set(len(call.reply.body))
    return standing is ours


def seal_reply(call: Call, run_id: str, reply: Reply) -> bytes:
    return call.caller.tenant.cipher.seal(msgspec.msgpack.encode(reply), f"reply:{run_id}")


def _request_digest(call: Call, key: bytes) -> bytes:
    """Salted with the key, which is not stored, so that the digest cannot confirm a guess."""
    request = call.request
    digest = hashlib.sha256(
        b"%b\n%b %b\n" % (key, request.route.model.encode(), request.framing.encode())
    )
    if request.translated is not None:
        digest.update(b"%b\n" % request.route.operation.encode())
        digest.update(request.translated.sent.data)
    elif request.body is not None:
        digest.update(request.body.data)
    return digest.digest()


async def _claim_or_wait(gateway: Gateway, call: Call, ours: Claim) -> Claim:
    standing, pause_seconds = None, _FIRST_POLL_SECONDS
    while True:
        if standing is None:
            standing = await gateway.claims.make(ours)
            if standing is not None and standing.run_id == ours.run_id:
                call.claimed_run_id = ours.run_id
                return ours
            continue
        if standing.request_digest != ours.request_digest:
            message = "This Idempotency-Key was used for a different request."
            raise RefusalError(409, "IDEMPOTENCY_KEY_REUSED", message, status="ALREADY_EXISTS")
        if standing.sealed is not None:
            return await _unless_withdrawn(gateway, call, standing)
        if call.downstream.connection.closed:
            raise ClientGoneError
        if call.seconds_left < pause_seconds:
            message = "The first call with this Idempotency-Key is still under way."
            raise RefusalError(409, "IDEMPOTENT_CALL_IN_PROGRESS", message, retry_after_seconds=1)
        await asyncio.sleep(pause_seconds)
        pause_seconds = min(pause_seconds * 1.5, _LAST_POLL_SECONDS)
        standing = await gateway.claims.read(ours.endpoint_id, ours.key_digest)


async def _unless_withdrawn(gateway: Gateway, call: Call, ended: Claim) -> Claim:
    owner = call.caller.tenant.id
    withdrawn = await gateway.claims.ask(lambda tx: is_reply_withdrawn(tx, owner, ended))
    return msgspec.structs.replace(ended, sealed=b"") if withdrawn else ended


def _stored_reply(call: Call, stored: Claim) -> Reply:
    if stored.sealed:
        reply = _decode_reply(
            call.caller.tenant.cipher.open(stored.sealed, f"reply:{stored.run_id}")
        )
    else:
        reply = RefusalError(
            500,
            "REPLY_NOT_KEPT",
            "The first call with this Idempotency-Key was interrupted, or its reply was withdrawn "
            "or too large to keep. It may have been charged: see its receipt before you use a "
            "new key.",
        ).reply
        reply.body = call.dialect.reshape_error(reply.body)
        billing = b"provider_billed" if call.funding == "byok" else b"requires_reconciliation"
        reply.headers += [
            (b"x-dharma-run-id", stored.run_id.encode()),
            (b"x-dharma-evaluation-status", b"status_unavailable"),
            (b"x-dharma-billing-status", billing),
        ]
    reply.headers.append((b"x-dharma-replayed", b"true"))
    return reply
