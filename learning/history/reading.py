"""History's four service functions. Each reads one view of the database, and changes nothing."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import TypeAlias, cast

import msgspec
from cryptography.exceptions import InvalidTag
from sqlalchemy import Connection

from learning.history import developments, experiences, pairs, procedures, strategies, unscoped
from learning.history.pages import InconsistentError, Page, Traversal, Unverified
from learning.history.selections import (
    CatalogFilter,
    CatalogQuery,
    EvidenceQuery,
    EvidenceSelection,
    HistoryStruct,
    ResourceKind,
    ResourceSelection,
    mentions,
)
from learning.history.walks import CatalogEntry, Company, Evidence, Resource, Search
from learning.release.records import AlteredRecordError
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import get_organization
from ledger.accounts.vault import MasterKeys
from ledger.errors import NotFoundError

CONTRACT_VERSION = 1

ResourceDetails: TypeAlias = (
    experiences.ExperienceDetails
    | procedures.ProcedureDetails
    | strategies.StrategyDetails
    | developments.ArtifactDetails
    | developments.DevelopmentDetails
    | unscoped.PolicyDetails
    | unscoped.ExecutorDetails
    | unscoped.ContextDetails
)
EvidenceDetails: TypeAlias = (
    pairs.SubmissionDetails
    | pairs.PairDetails
    | experiences.ExperienceEventDetails
    | developments.DevelopmentEventDetails
)

_WALKS: dict[ResourceKind, Callable[[Company, Search], Iterator[Unverified[Resource | None]]]] = {
    "experience": experiences.walk,
    "procedure": procedures.walk,
    "strategy": strategies.walk,
    "tool_artifact": developments.walk_artifacts,
    "tool_development": developments.walk,
    "policy": unscoped.walk_policies,
    "executor": unscoped.walk_executors,
    "context": unscoped.walk_contexts,
}
_EVIDENCE_ID = re.compile(r"[a-z]+-([1-9][0-9]{0,17})")


class EvidenceEntry(HistoryStruct, frozen=True):
    evidence: EvidenceSelection
    title: str
    status: str
    revision: int | None
    recorded_at_millis: int


class CatalogPage(Page[CatalogEntry], frozen=True):
    # Sidecar events, which lie among the experiences. They count as scanned.
    skipped_non_platform_records: int


class _Reply(HistoryStruct, frozen=True):
    contract_version: int
    company_id: str


class CatalogReply(_Reply, frozen=True):
    page: CatalogPage


class ResourceReply(_Reply, frozen=True):
    resource: ResourceSelection
    details: ResourceDetails


class EvidencePageReply(_Reply, frozen=True):
    page: Page[EvidenceEntry]


class EvidenceReply(_Reply, frozen=True):
    evidence: EvidenceSelection
    details: EvidenceDetails


def query_catalog(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    company_id: str,
    query: CatalogQuery,
    now_ms: int,
) -> CatalogReply:
    with _open_company(tx, actor, keys, company_id, now_ms) as company:
        query.check()
        wanted, walk = query.filter or CatalogFilter(), _WALKS[query.kind]
        traversal = Traversal(company_id, query, query.kind, wanted)
        skipped = 0

        def select(found: Resource | None) -> CatalogEntry | None:
            nonlocal skipped
            if found is None:
                skipped += 1
                return None
            entry = found.entry
            return entry if wanted.admits(entry.resource, entry.title) else None

        # A whole id is looked up, so that a pair's request is found at once among millions.
        is_lookup = wanted.text and not query.cursor
        named = list(walk(company, Search(id=wanted.text))) if is_lookup else []
        rows = named or walk(company, Search(traversal.after, wanted.project_id))
        fields = msgspec.structs.asdict(traversal.page(rows, select, now_ms))
        page = CatalogPage(**fields, skipped_non_platform_records=skipped)
        return CatalogReply(CONTRACT_VERSION, company_id, page)


def read_resource(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    company_id: str,
    resource: ResourceSelection,
    now_ms: int,
) -> ResourceReply:
    with _open_company(tx, actor, keys, company_id, now_ms) as company:
        resource.check()
        details = cast(ResourceDetails, _find(company, resource).details())
        return ResourceReply(CONTRACT_VERSION, company_id, resource, details)


def query_evidence(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    company_id: str,
    query: EvidenceQuery,
    now_ms: int,
) -> EvidencePageReply:
    def select(found: Evidence | None) -> EvidenceEntry | None:
        if found is None or not mentions(query.text, found.title, found.id, found.status):
            return None
        selection = EvidenceSelection(query.resource, query.kind, found.id)
        return EvidenceEntry(
            selection, found.title, found.status, found.revision, found.recorded_at_millis
        )

    with _open_company(tx, actor, keys, company_id, now_ms) as company:
        query.check()
        resource = _find(company, query.resource)
        traversal = Traversal(company_id, query, query.resource, query.kind, query.text)
        rows = resource.evidence(query.kind, traversal.after.number if traversal.after else 0)
        return EvidencePageReply(CONTRACT_VERSION, company_id, traversal.page(rows, select, now_ms))


def read_evidence(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    company_id: str,
    evidence: EvidenceSelection,
    now_ms: int,
) -> EvidenceReply:
    with _open_company(tx, actor, keys, company_id, now_ms) as company:
        evidence.check()
        resource = _find(company, evidence.resource)
        numbered = _EVIDENCE_ID.fullmatch(evidence.id)
        row = numbered and next(resource.evidence(evidence.kind, int(numbered[1]) - 1), None)
        found = row.verify() if row else None
        if found is None or found.id != evidence.id:
            raise NotFoundError(f"The {evidence.resource.kind} has no such {evidence.kind}.")
        details = cast(EvidenceDetails, found.details)
        return EvidenceReply(CONTRACT_VERSION, company_id, evidence, details)


def _find(company: Company, resource: ResourceSelection) -> Resource:
    for row in _WALKS[resource.kind](company, Search(id=resource.id)):
        if (found := row.verify()) and found.entry.resource == resource:
            return found
    raise NotFoundError(f"There is no such {resource.kind} in that scope.")


@contextlib.contextmanager
def _open_company(
    tx: Connection, actor: Actor, keys: MasterKeys, company_id: str, now_ms: int
) -> Iterator[Company]:
    """Check the actor. Inside the block, a row that cannot be decoded is an inconsistency."""
    actor.require_admin(company_id)
    get_organization(tx, actor, company_id)
    try:
        yield Company(tx, keys, company_id, now_ms)
    except AlteredRecordError as error:
        raise InconsistentError(str(error)) from None
    except (InvalidTag, ValueError) as error:
        # A decoder's message could quote the row.
        raise InconsistentError("A stored record is damaged, and cannot be read.") from error
