"""Whether a call becomes evidence, and sealing it if so."""

from gateway.proxy.call import Call, Gateway
from gateway.proxy.snapshot_keeper import STALE_SECONDS
from learning.evidence.exchange import MAX_EXCHANGE_BYTES, Exchange, seal_exchange
from ledger.runs.run import EvidenceStatus, Run
from wire.events import fold_reply


def evidence_status(gateway: Gateway, call: Call) -> EvidenceStatus:
    """What can be said before the reply. Only `enrolled` can still change."""
    enrolment, request = call.caller.endpoint.enrolment, call.request
    if gateway.keeper.age_seconds > STALE_SECONDS:
        return "status_unavailable"
    if enrolment is None:
        return "not_enrolled"
    if call.synthetic or not request.generates or request.body is None:
        return "excluded"
    if request.stored == "in_background" and request.framing == "unary":
        # Its answer does not come with it.
        return "excluded"
    if enrolment.state == "paused":
        return "paused"
    fits = len(request.body.data) <= MAX_EXCHANGE_BYTES and gateway.journal.has_room_for_content
    consent, attachments = enrolment.consent, request.demand.attachments if request.demand else ()
    consented = consent is not None and (not attachments or consent.covers(attachments))
    return "enrolled" if fits and consented else "evidence_unavailable"


def seal_evidence(call: Call, run: Run) -> bytes | None:
    """None if the reply could not be kept, or makes the whole too large.

    A call in another dialect is kept in translation, so that all evidence has one format.
    """
    body, composition, answer = call.request.body, call.outbound.composition, call.answer
    if body is None or answer is None or len(body.data) + len(answer) > MAX_EXCHANGE_BYTES:
        return None
    status = run.attempts[-1].http_status or 0
    framing = call.request.framing if status == 200 else "unary"
    if (translated := call.request.translated) is not None and status == 200:
        folding = translated.folding(with_content=True)
        try:
            answer = fold_reply(folding, answer, streamed=framing != "unary").encode()
        except RecursionError:
            return None
        framing = "unary"
    span = composition.span if composition else None
    exchange = Exchange(body.data, span, call.session_id, status, framing, answer)
    return seal_exchange(call.caller.tenant.cipher, run.id, exchange)
