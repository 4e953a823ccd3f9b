"""What every kind of resource has in common: its interface, and the walks through its rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

import msgspec
from sqlalchemy import ColumnElement, Connection, FromClause, Row, Select, select, tuple_

from learning.history.pages import InconsistentError, Key, Unverified, unverified
from learning.history.selections import (
    EvidenceKind,
    HistoryStruct,
    ResourceKind,
    ResourceScope,
    ResourceSelection,
)
from learning.policies.contracts import Contract
from learning.policies.policy import Policy
from learning.policies.tables import contracts, policies, policy_revisions
from learning.release.records import Entry, Records
from ledger.accounts.vault import MasterKeys
from ledger.database.rows import fetch_one

T = TypeVar("T")
R = TypeVar("R")
AnyRow: TypeAlias = Row[*tuple[Any, ...]]

CHUNK_ROWS = 64
MAX_TITLE_LENGTH = 160


class CatalogEntry(HistoryStruct, frozen=True):
    resource: ResourceSelection
    title: str
    status: str
    revision: int | None
    recorded_at_millis: int


class RecordedActor(HistoryStruct, frozen=True):
    subject_id: str
    credential_id: str | None


class Details(HistoryStruct, frozen=True, tag_field="kind"):
    """The body of a read. Each subclass has a `record`, and its tag is the reply's `kind`."""


class Evidence(msgspec.Struct, frozen=True):
    id: str
    title: str
    status: str
    revision: int | None
    recorded_at_millis: int
    details: Details


class Resource(ABC):
    """One entry of the catalog. Its constructor verifies its row."""

    entry: CatalogEntry

    @abstractmethod
    def details(self) -> Details:
        """As it stands now."""

    def evidence(self, kind: EvidenceKind, after: int) -> Iterator[Unverified[Evidence | None]]:
        """The rows past number `after`. They count from 1, and each id ends in its row's number.

        A row verifies to None if it holds no evidence of this kind.
        """
        return iter(())


class Search(msgspec.Struct, frozen=True):
    """Where a walk starts, and the filters that its query can apply."""

    after: Key | None = None
    project_id: str | None = None
    id: str | None = None


class Company:
    """One request's view of one organization. The caller has checked who is reading."""

    def __init__(self, tx: Connection, keys: MasterKeys, company_id: str, now_ms: int) -> None:
        self.tx, self.keys, self.id, self.now_ms = tx, keys, company_id, now_ms
        self.policy = cache(self._load_policy)
        self.contract = cache(self._load_contract)

    def selection(
        self, kind: ResourceKind, resource_id: str, policy: Policy, subject: str | None = None
    ) -> ResourceSelection:
        """The selection of something that was made under a policy."""
        scope = ResourceScope(
            project_id=policy.endpoint_id,
            agent_id=policy.config.managed_agent_id or policy.endpoint_id,
            mission_id=policy.id,
            visibility="private" if subject else "shared",
        )
        return ResourceSelection(kind, resource_id, scope, subject)

    def newest(
        self,
        table: FromClause,
        search: Search,
        interpret: Callable[["Company", AnyRow], T],
        section: int = 0,
    ) -> Iterator[Unverified[T]]:
        """The company's rows in a table that has an id and a time of creation."""
        query = select(table).filter_by(organization_id=self.id)
        if search.id:
            query = query.filter_by(id=search.id)
        if search.project_id and "endpoint_id" in table.c:
            query = query.filter_by(endpoint_id=search.project_id)
        for rows in descending(self.tx, query, search.after, table.c.created_at_ms, table.c.id):
            for row in rows:
                key = Key(row.created_at_ms, row.id, section)
                yield unverified(key, row, partial(interpret, self, row))

    def _load_policy(self, policy_id: str, endpoint_id: str) -> Policy:
        place = {"id": policy_id, "organization_id": self.id, "endpoint_id": endpoint_id}
        if policy := fetch_one(self.tx, select(policies).filter_by(**place), Policy):
            return policy
        raise InconsistentError(f"A record of endpoint {endpoint_id} names a policy of another.")

    def _load_contract(self, policy_id: str, revision: int) -> Contract | None:
        """The one that the policy named at that revision."""
        query = select(policy_revisions.c.config).filter_by(policy_id=policy_id, revision=revision)
        contract_id = (self.tx.scalar(query) or {}).get("evaluationContractId")
        return fetch_one(self.tx, select(contracts).filter_by(id=contract_id), Contract)


def descending(
    tx: Connection,
    query: Select[*tuple[Any, ...]],
    after: Key | None,
    *columns: ColumnElement[Any],
) -> Iterator[Sequence[AnyRow]]:
    """The rows below a key, a chunk at a time. `columns` hold its number and perhaps its name."""
    ordered = query.order_by(*(column.desc() for column in columns)).limit(CHUNK_ROWS)
    last = after and (after.number, after.name)[: len(columns)]
    while rows := tx.execute(ordered.where(tuple_(*columns) < last) if last else ordered).all():
        yield rows
        if len(rows) < CHUNK_ROWS:
            return
        last = tuple(rows[-1]._mapping[column] for column in columns)


def ascending(
    records: Records[R], after: int, interpret: Callable[[Entry[R]], T]
) -> Iterator[Unverified[T]]:
    def verify(number: int, row: AnyRow) -> T:
        return interpret(records.verify(number, row))

    while rows := records.rows(after, CHUNK_ROWS):
        for number, row in enumerate(rows, after + 1):
            yield unverified(Key(number), row, partial(verify, number, row))
        after += len(rows)


def title_of(text: str) -> str:
    return " ".join(text.split())[:MAX_TITLE_LENGTH].rstrip()
