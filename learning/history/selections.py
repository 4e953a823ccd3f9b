"""How a reader names a resource, a piece of its evidence, and a page of either."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from ledger.errors import InvalidError

DEFAULT_LIMIT = 25
MAX_LIMIT = 50
MAX_SCANNED_RECORDS = 1_000
MAX_TEXT_BYTES = 256
MAX_ID_BYTES = 512

ResourceKind = Literal[
    "experience",
    "procedure",
    "strategy",
    "tool_artifact",
    "tool_development",
    "policy",
    "executor",
    "context",
]
EvidenceKind = Literal[
    "evaluation_submission", "paired_evaluation", "experience_event", "tool_development_event"
]
Visibility = Literal["shared", "private"]

UNSCOPED_KINDS = ("policy", "executor", "context")
EVIDENCE_KINDS: dict[ResourceKind, tuple[EvidenceKind, ...]] = {
    "procedure": ("evaluation_submission", "paired_evaluation"),
    "strategy": ("evaluation_submission", "paired_evaluation"),
    "experience": ("experience_event",),
    "tool_development": ("tool_development_event",),
}

# The schema states these bounds, but decoding leaves them to `check`, which the
# contract has run only once a retrieval slot is held.
Id = Annotated[str, Meta(extra_json_schema={"minLength": 1, "maxLength": MAX_ID_BYTES})]
Text = Annotated[str, Meta(extra_json_schema={"minLength": 1, "maxLength": MAX_TEXT_BYTES})]
Limit = Annotated[int, Meta(extra_json_schema={"minimum": 1, "maximum": MAX_LIMIT})]
Budget = Annotated[int, Meta(extra_json_schema={"minimum": 1, "maximum": MAX_SCANNED_RECORDS})]


class HistoryStruct(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """History's contract is in snake case, unlike the rest of the API."""


class ResourceScope(HistoryStruct, frozen=True, kw_only=True):
    project_id: Id
    agent_id: Id
    mission_id: Id | None = None
    visibility: Visibility


class ResourceSelection(HistoryStruct, frozen=True):
    """All of it must match. Send it as the catalog gave it."""

    kind: ResourceKind
    id: Id
    scope: ResourceScope | None = None
    private_subject_id: Id | None = None

    def check(self) -> None:
        _check_ids(self)
        if self.kind in UNSCOPED_KINDS:
            if self.scope or self.private_subject_id:
                raise InvalidError(f"A {self.kind} has no `scope` and no `private_subject_id`.")
            return
        if self.scope is None:
            raise InvalidError("Give the resource's `scope`, as the catalog did.")
        _check_ids(self.scope)
        if (self.scope.visibility == "private") != (self.private_subject_id is not None):
            raise InvalidError("A private resource has a `private_subject_id`, and no other does.")

    def check_for(self, kind: EvidenceKind) -> None:
        self.check()
        if kind not in (offered := EVIDENCE_KINDS.get(self.kind, ())):
            has = " and ".join(offered) or "no evidence"
            raise InvalidError(f"A resource of kind {self.kind} has {has}, so not {kind}.")


class EvidenceSelection(HistoryStruct, frozen=True):
    resource: ResourceSelection
    kind: EvidenceKind
    id: Id

    def check(self) -> None:
        _check_ids(self)
        self.resource.check_for(self.kind)


class HistoryCursor(HistoryStruct, frozen=True):
    """Send it back unchanged. It is not signed, since it grants nothing."""

    version: int
    company_id: str
    filter_digest: str
    position: str


class PageQuery(HistoryStruct, frozen=True, kw_only=True):
    limit: Limit = DEFAULT_LIMIT
    max_scanned_records: Budget = 100
    cursor: HistoryCursor | None = None

    def check(self) -> None:
        for name, most in (("limit", MAX_LIMIT), ("max_scanned_records", MAX_SCANNED_RECORDS)):
            if not 1 <= getattr(self, name) <= most:
                raise InvalidError(f"`{name}` must be from 1 to {most}.")


class CatalogFilter(HistoryStruct, frozen=True):
    """`text` is sought in the title and the id. The rest must match exactly."""

    project_id: Id | None = None
    agent_id: Id | None = None
    mission_id: Id | None = None
    visibility: Visibility | None = None
    private_subject_id: Id | None = None
    text: Text | None = None

    def admits(self, resource: ResourceSelection, title: str) -> bool:
        scope = resource.scope
        return mentions(self.text, title, resource.id) and (
            scope is None
            or (
                self.project_id in (None, scope.project_id)
                and self.agent_id in (None, scope.agent_id)
                and self.mission_id in (None, scope.mission_id)
                and self.visibility in (None, scope.visibility)
                and self.private_subject_id in (None, resource.private_subject_id)
            )
        )


class CatalogQuery(PageQuery, frozen=True):
    kind: ResourceKind
    filter: CatalogFilter | None = None

    def check(self) -> None:
        super().check()
        if self.filter is None:
            return
        _check_ids(self.filter)
        _check_text(self.filter.text)
        if self.kind in UNSCOPED_KINDS and self.filter != CatalogFilter(text=self.filter.text):
            raise InvalidError(f"The kind {self.kind} has no scope, so only `text` can filter it.")


class EvidenceQuery(PageQuery, frozen=True):
    """`text` is sought in the title, the id and the status."""

    resource: ResourceSelection
    kind: EvidenceKind
    text: Text | None = None

    def check(self) -> None:
        super().check()
        _check_text(self.text)
        self.resource.check_for(self.kind)


def mentions(text: str | None, *labels: str) -> bool:
    return text is None or any(text.casefold() in label.casefold() for label in labels)


def _check_ids(shape: HistoryStruct) -> None:
    for name, value in msgspec.structs.asdict(shape).items():
        if name.endswith("id") and value is not None:
            _check_length(name, value, MAX_ID_BYTES)


def _check_text(text: str | None) -> None:
    if text is not None:
        _check_length("text", text, MAX_TEXT_BYTES)


def _check_length(name: str, value: str, most_bytes: int) -> None:
    if not value.strip() or len(value.encode()) > most_bytes:
        raise InvalidError(f"`{name}` must be 1 to {most_bytes} bytes, and not blank.")
