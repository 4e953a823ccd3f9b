"""Consent to keep content, which the specification calls an evidence policy."""

import re
from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta
from sqlalchemy import Connection, insert, select, update

from learning.policies.tables import consents
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import begin_change, get_organization
from ledger.clock import now_ms
from ledger.database.rows import View, fetch_all, fetch_one, new_id
from ledger.errors import ConflictError, InvalidError, NotFoundError, TooLargeError

MAX_IMAGE_BYTES = 20 * 1024 * 1024
MAX_RETENTION_DAYS = 365
MAX_MIME_TYPES = 64
ANY_MEDIA = "*/*"

_MIME_RANGE = re.compile(r"\*/\*|[a-z]{1,32}/(?:\*|[a-z0-9.+_-]{1,127})")


class ConsentTerms(View, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A MIME type is exact, or a range: `image/*`, `*/*`. With none, no attachment is kept."""

    allowed_mime_types: Annotated[tuple[str, ...], Meta(max_length=MAX_MIME_TYPES)] = (ANY_MEDIA,)
    max_image_bytes: Annotated[int, Meta(ge=0, le=MAX_IMAGE_BYTES)] = MAX_IMAGE_BYTES
    retention_days: Annotated[int, Meta(ge=1, le=MAX_RETENTION_DAYS)] = 30


class Consent(View, frozen=True):
    id: str
    organization_id: str
    allowed_mime_types: tuple[str, ...]
    # Of each image, decoded.
    max_image_bytes: int
    retention_days: int
    granted_by: str
    granted_at_ms: int
    withdrawn_by: str | None
    withdrawn_at_ms: int | None

    def require_standing(self) -> None:
        if self.withdrawn_at_ms is not None:
            raise ConflictError(
                "The consent has been withdrawn. Grant another, and set it as the policy's "
                "`evidencePolicyId`.",
                code="consent_withdrawn",
            )

    def covers(self, attachments: Iterable[tuple[str, int]]) -> bool:
        try:
            for mime_type, size_bytes in attachments:
                self.require_covers(mime_type, size_bytes)
        except (ConflictError, TooLargeError):
            return False
        return True

    def require_covers(self, mime_type: str, size_bytes: int) -> None:
        """Refuse an attachment that is outside the terms."""
        exact = mime_type.partition(";")[0].strip().lower()
        family = exact.partition("/")[0]
        if {ANY_MEDIA, f"{family}/*", exact}.isdisjoint(self.allowed_mime_types):
            allowed = ", ".join(self.allowed_mime_types) or "no attachments"
            raise ConflictError(
                f"An attachment's MIME type is outside the consent, which allows {allowed}.",
                code="mime_type_not_consented",
            )
        if family == "image" and size_bytes > self.max_image_bytes:
            raise TooLargeError(
                f"An image has {size_bytes} bytes, and the consent allows {self.max_image_bytes}.",
                code="image_too_large",
            )


def grant_consent(
    tx: Connection, actor: Actor, organization_id: str, terms: ConsentTerms
) -> Consent:
    """It keeps nothing until a policy names it."""
    begin_change(tx, actor, organization_id)
    mime_types = tuple(dict.fromkeys(each.strip().lower() for each in terms.allowed_mime_types))
    if len(mime_types) > MAX_MIME_TYPES:
        raise InvalidError(f"A consent lists at most {MAX_MIME_TYPES} MIME types.")
    if not all(map(_MIME_RANGE.fullmatch, mime_types)):
        raise InvalidError("Write each allowed MIME type like image/png, image/* or */*.")
    consent = Consent(
        id=new_id(),
        organization_id=organization_id,
        allowed_mime_types=mime_types,
        max_image_bytes=terms.max_image_bytes,
        retention_days=terms.retention_days,
        granted_by=actor.name,
        granted_at_ms=now_ms(),
        withdrawn_by=None,
        withdrawn_at_ms=None,
    )
    tx.execute(insert(consents).values(msgspec.structs.asdict(consent)))
    return consent


def withdraw_consent(
    tx: Connection, actor: Actor, organization_id: str, consent_id: str
) -> Consent:
    """Capture stops at once and for good. What was kept is erased in the background."""
    begin_change(tx, actor, organization_id)
    standing = update(consents).filter_by(
        id=consent_id, organization_id=organization_id, withdrawn_at_ms=None
    )
    tx.execute(standing.values(withdrawn_by=actor.name, withdrawn_at_ms=now_ms()))
    return load_consent(tx, organization_id, consent_id)


def list_consents(tx: Connection, actor: Actor, organization_id: str) -> list[Consent]:
    actor.require_scope(organization_id, "evals:read")
    get_organization(tx, actor, organization_id)
    query = select(consents).filter_by(organization_id=organization_id)
    return fetch_all(tx, query.order_by("granted_at_ms", "id"), Consent)


def load_consent(tx: Connection, organization_id: str, consent_id: str) -> Consent:
    query = select(consents).filter_by(id=consent_id, organization_id=organization_id)
    if consent := fetch_one(tx, query, Consent):
        return consent
    raise NotFoundError("There is no such consent (evidence policy).")
