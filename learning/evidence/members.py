"""A stored request, and the one way to its content."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec
from cryptography.exceptions import InvalidTag
from sqlalchemy import Connection, Row, select

from learning.evidence.attachments import put_back
from learning.evidence.contents import NotReplayable
from learning.evidence.exchange import Exchange, Terms, decode_exchange
from learning.evidence.keys import EndpointKeys, load_endpoint_keys
from learning.evidence.lanes import Lane, find_repeated
from learning.evidence.sheets import Extent, read_bytes
from learning.evidence.stores import Store, read_store
from learning.evidence.tables import evidence
from learning.evidence.tombstones import (
    GATEWAY_PREFIX,
    Subject,
    find_standing_consents,
    find_withdrawn_by_name,
)
from ledger.accounts.vault import MasterKeys
from ledger.database.rows import View
from ledger.errors import ConflictError, NotFoundError
from ledger.runs.run import RunStatus
from wire.capture import hash_bytes

Source = Literal["gateway", "observed", "native", "sidecar"]
Limitation = Literal["withdrawn", "expired", "evicted", "damaged", "sealed"]
EvidenceRow = Row[*tuple[Any, ...]]


class Facts(msgspec.Struct, array_like=True, gc=False):
    """What stays when content is erased. Add a field only at the end, and with a default."""

    terms: Terms
    source: Source
    # None for a gateway run.
    logical_id: str | None
    status: RunStatus
    model: str
    skill_hash: str | None
    completed_at_ms: int
    # The rest is filled in as the request is stored.
    # Of the sealed exchange. A plain hash would let anyone confirm a guess at erased content.
    tag: bytes = b""
    group: int = 0
    conversation: int = 0
    not_replayable: NotReplayable | None = None
    start: int = 0
    size: int = 0
    attachments: tuple[bytes, ...] = ()
    erased: Limitation | None = None
    canary_revision: int | None = None
    # With `start` and `size`, its extent.
    host_id: int = 0

    @property
    def extent(self) -> Extent:
        """Where the sealed exchange lies."""
        return Extent(self.start, self.size, self.host_id)


encode_facts = msgspec.msgpack.Encoder().encode
decode_facts = msgspec.msgpack.Decoder(Facts).decode


class Member(View, frozen=True):
    id: str = msgspec.field(name="memberId")
    logical_request_id: str
    # Its place among the endpoint's requests, from 1.
    sequence: int
    source: Source
    policy_id: str
    policy_version: int
    consent_id: str = msgspec.field(name="evidencePolicyId")
    lane: Lane
    content_group: str
    conversation: str
    status: RunStatus
    model: str
    skill_hash: str | None
    # The canary in whose trial it counts: in its arm if it has its skill, and else as a control.
    canary_revision: int | None
    completed_at_ms: int
    source_hash: str
    not_replayable: NotReplayable | None
    # Why its content cannot be read, if it cannot.
    limitation: Limitation | None


class MissingEvidenceError(ConflictError):
    """The content cannot be used. Whatever needed it stops, and nothing takes its place."""

    def __init__(self, limitation: Limitation) -> None:
        message = f"The request's content is not available: it is {limitation}."
        super().__init__(message, code=f"evidence_{limitation}")
        self.limitation = limitation


def require_readable(members: Iterable[Member]) -> None:
    for member in members:
        if member.limitation:
            raise MissingEvidenceError(member.limitation)


def open_evidence(
    tx: Connection,
    keys: MasterKeys,
    organization_id: str,
    endpoint_id: str,
    member_id: str,
    now_ms: int,
) -> Exchange:
    """The exact request and answer, after checking consent, withdrawals, retention and hash."""
    store = read_store(tx, organization_id, endpoint_id)
    rows = find_rows(tx, store, [member_id])
    if not rows:
        raise NotFoundError("There is no such stored request.")
    require_readable(describe(tx, store, rows, now_ms))
    return _open_row(tx, store, load_endpoint_keys(tx, keys, organization_id, endpoint_id), rows[0])


def open_member(
    tx: Connection, store: Store, endpoint_keys: EndpointKeys, member: Member
) -> Exchange:
    """As `open_evidence`, for one of many members that this transaction has just described."""
    require_readable([member])
    return _open_row(tx, store, endpoint_keys, find_rows(tx, store, [member.id])[0])


def _open_row(
    tx: Connection, store: Store, endpoint_keys: EndpointKeys, row: EvidenceRow
) -> Exchange:
    facts = decode_facts(row.facts)
    sealed = read_bytes(tx, store, facts.extent)
    try:
        if sealed.endswith(facts.tag):
            plain = endpoint_keys.cipher.open(sealed, row.id)
            return put_back(tx, store, endpoint_keys, decode_exchange(plain))
    except (InvalidTag, LookupError):
        pass
    raise MissingEvidenceError("damaged")


def read_members(
    tx: Connection, store: Store, member_ids: Sequence[str], now_ms: int
) -> list[Member]:
    """In the order in which they were stored."""
    return describe(tx, store, find_rows(tx, store, member_ids), now_ms)


def find_rows(tx: Connection, store: Store, member_ids: Sequence[str]) -> list[EvidenceRow]:
    # The store is compared here: in the query, a planner may walk its index instead of the ids'.
    query = select(evidence).where(evidence.c.id.in_(member_ids)).order_by(evidence.c.position)
    return [row for row in tx.execute(query) if row.store_id == store.id]


def describe(
    tx: Connection, store: Store, rows: Sequence[EvidenceRow], now_ms: int
) -> list[Member]:
    found = [(row, decode_facts(row.facts)) for row in rows]
    standing = find_standing_consents(tx, {facts.terms.consent_id for _, facts in found})
    subjects = (Subject(row.id, facts.logical_id, row.session_key) for row, facts in found)
    withdrawn = find_withdrawn_by_name(tx, store, subjects)
    repeated = find_repeated(tx, [facts.group for row, facts in found if row.lane == "held_out"])

    def limitation(row: EvidenceRow, facts: Facts) -> Limitation | None:
        if facts.erased:
            return facts.erased
        if (
            row.position < store.withdrawn_before_position
            or facts.terms.consent_id not in standing
            or row.id in withdrawn
        ):
            return "withdrawn"
        if row.expires_at_ms <= now_ms:
            return "expired"
        return "sealed" if row.lane == "sealed" else None

    return [
        Member(
            id=row.id,
            logical_request_id=facts.logical_id or GATEWAY_PREFIX + row.id,
            sequence=row.position - store.first_position + 1,
            source=facts.source,
            policy_id=facts.terms.policy_id,
            policy_version=facts.terms.policy_version,
            consent_id=facts.terms.consent_id,
            lane="unused" if facts.group in repeated else row.lane,
            content_group=f"{facts.group:016x}",
            conversation=f"{facts.conversation:016x}",
            status=facts.status,
            model=facts.model,
            skill_hash=facts.skill_hash,
            canary_revision=facts.canary_revision,
            completed_at_ms=facts.completed_at_ms,
            source_hash=hash_bytes(facts.tag),
            not_replayable=facts.not_replayable,
            limitation=limitation(row, facts),
        )
        for row, facts in found
    ]
