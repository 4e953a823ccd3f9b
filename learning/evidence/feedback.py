"""What an application says about an answer: a score, a comment or a corrected answer."""

from typing import Annotated

import msgspec
from cryptography.exceptions import InvalidTag
from msgspec import Meta
from sqlalchemy import Connection, insert, select

from learning.evidence.erasure import erase_feedback
from learning.evidence.members import MissingEvidenceError, describe, find_rows
from learning.evidence.places import locate_run
from learning.evidence.sheets import Extent, append_bytes, read_bytes
from learning.evidence.stores import Store, lock_store, read_store, save_stores
from learning.evidence.tables import feedback
from learning.evidence.tombstones import Subject, is_withdrawn
from learning.policies.access import require_consent
from learning.policies.changes import wake_policies
from learning.policies.policy import find_enrolled_policy
from ledger.accounts.actors import Actor
from ledger.accounts.endpoints import get_endpoint
from ledger.accounts.vault import MasterKeys, load_cipher
from ledger.clock import DAY_MS, HOUR_MS
from ledger.database.rows import View
from ledger.errors import ConflictError, InvalidError, NotFoundError
from ledger.runs.ids import issued_at_ms
from ledger.runs.receipts import PENDING_MS

MAX_COMMENT_LENGTH = 4_000
MAX_ANSWER_LENGTH = 32_000


class Feedback(View, frozen=True, forbid_unknown_fields=True):
    """Give one or more. A score runs from 0, the worst, to 1."""

    score: Annotated[float, Meta(ge=0, le=1)] | None = None
    comment: Annotated[str, Meta(min_length=1, max_length=MAX_COMMENT_LENGTH)] | None = None
    corrected_answer: Annotated[str, Meta(min_length=1, max_length=MAX_ANSWER_LENGTH)] | None = None

    @property
    def is_complaint(self) -> bool:
        return self.score is None or self.score < 0.5 or self.corrected_answer is not None


class FeedbackReceipt(View, frozen=True):
    run_id: str
    given_at_ms: int
    expires_at_ms: int


def give_feedback(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    organization_id: str,
    endpoint_id: str,
    run_id: str,
    given: Feedback,
    now_ms: int,
) -> FeedbackReceipt:
    """It replaces the run's earlier feedback. The run may still be in a journal."""
    _require_giver(tx, actor, organization_id, endpoint_id)
    if given == Feedback():
        raise InvalidError("Give a score, a comment or a corrected answer.")
    # It may end a rest from review. A job locks its own row before the store, so this does too.
    if given.is_complaint and (policy := find_enrolled_policy(tx, endpoint_id)):
        wake_policies(tx, [policy.id], now_ms)
    store = lock_store(tx, endpoint_id)
    consent_id, expires_at_ms = _terms(tx, store, run_id, now_ms)
    cipher = load_cipher(tx, keys, organization_id)
    sealed = cipher.seal(msgspec.msgpack.encode(given), _context(store, run_id))
    erase_feedback(tx, store, feedback.c.run_id == run_id)
    row = (store.id, run_id, consent_id, append_bytes(tx, store, [sealed]), len(sealed), actor.name)
    tx.execute(insert(feedback).values((*row, now_ms, expires_at_ms)))
    store.has_feedback = True
    save_stores(tx, [store])
    return FeedbackReceipt(run_id, now_ms, expires_at_ms)


def open_feedback(
    tx: Connection,
    keys: MasterKeys,
    organization_id: str,
    endpoint_id: str,
    member_id: str,
    now_ms: int,
) -> Feedback | None:
    """A stored request's feedback, if it has any and its own content can still be read."""
    store = read_store(tx, organization_id, endpoint_id)
    row = tx.execute(select(feedback).filter_by(store_id=store.id, run_id=member_id)).first()
    if row is None or row.expires_at_ms <= now_ms:
        return None
    members = describe(tx, store, find_rows(tx, store, [member_id]), now_ms)
    if not members or members[0].limitation:
        return None
    sealed = read_bytes(tx, store, Extent(row.start, row.size))
    try:
        plain = load_cipher(tx, keys, organization_id).open(sealed, _context(store, member_id))
    except InvalidTag:
        raise MissingEvidenceError("damaged") from None
    return msgspec.msgpack.decode(plain, type=Feedback)


def _require_giver(tx: Connection, actor: Actor, organization_id: str, endpoint_id: str) -> None:
    if actor.role != "gateway":
        actor.require_scope(organization_id, "learning:ingest")
        get_endpoint(tx, actor, organization_id, endpoint_id)
    elif (actor.organization_id, actor.endpoint_id) != (organization_id, endpoint_id):
        raise NotFoundError("There is no such endpoint.")


def _terms(tx: Connection, store: Store, run_id: str, now_ms: int) -> tuple[str, int]:
    """Feedback is kept under its run's consent, and for as long as its run."""
    place = locate_run(tx, store, run_id)
    if place == "stored":
        rows = find_rows(tx, store, [run_id])
        (member,) = describe(tx, store, rows, now_ms)
        if member.limitation:
            raise MissingEvidenceError(member.limitation)
        return member.consent_id, rows[0].expires_at_ms
    issued_ms = issued_at_ms(run_id, store.organization_id) or 0
    if place == "unheard_of" and not now_ms - PENDING_MS < issued_ms < now_ms + HOUR_MS:
        raise NotFoundError("The endpoint has no such run.")
    policy = find_enrolled_policy(tx, store.endpoint_id)
    if place == "without_evidence" or policy is None:
        raise ConflictError(
            "The run is not kept as evidence, so nothing would use its feedback.",
            code="not_evidence",
        )
    consent = require_consent(tx, policy)
    if is_withdrawn(tx, store, Subject(run_id), None, issued_ms):
        raise MissingEvidenceError("withdrawn")
    return consent.id, issued_ms + consent.retention_days * DAY_MS


def _context(store: Store, run_id: str) -> str:
    return f"feedback:{store.endpoint_id}:{run_id}"
