"""An analysis window: what is asked for, and what is stored."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from sqlalchemy import Connection, select

from learning.calls.blockers import Problem
from learning.calls.limits import Limit
from learning.evaluations.analysis.tables import analyses
from learning.evaluations.checks import CheckId, DeterministicCheck
from learning.evaluations.judging import Rubric
from ledger.database.rows import View, fetch_one
from ledger.errors import InvalidError, NotFoundError
from ledger.money import MICROUSD_PER_CREDIT

ANALYSIS_JOB = "analysis"
DEFAULT_TARGET = 100
MAX_TARGET = 10_000
# One dollar, however large the window.
DEFAULT_CREDITS = 5_000
MAX_CREDITS = 5_000_000
MAX_SCOPE_IDS = 500
CEILING_REACHED = "ceiling_reached"

AnalysisStatus = Literal["running", "completed", "failed"]
# What a trajectory has that a contract may need a dimension for.
Trait = Literal["images", "tools", "format", "secrets"]

_Ids = Annotated[tuple[str, ...], Meta(max_length=MAX_SCOPE_IDS)]


class AnalysisScope(View, frozen=True, forbid_unknown_fields=True):
    mode: Literal["organization", "agents", "endpoints"]
    organization_agent_ids: _Ids = ()
    endpoint_ids: _Ids = ()

    def __post_init__(self) -> None:
        given = bool(self.organization_agent_ids), bool(self.endpoint_ids)
        if given != (self.mode == "agents", self.mode == "endpoints"):
            raise InvalidError(
                "The mode `agents` needs `organizationAgentIds`, `endpoints` needs `endpointIds`, "
                "and no other mode takes either."
            )


class AnalysisRequest(View, frozen=True, forbid_unknown_fields=True):
    """By default, the organization's newest 100 trajectories, for at most 5,000 credits."""

    trajectory_target: Annotated[int, Meta(ge=1, le=MAX_TARGET)] | None = None
    scope: AnalysisScope | None = None
    retry_window_id: str | None = None
    reprocess_window_id: str | None = None
    maximum_credits: Annotated[int, Meta(ge=1, le=MAX_CREDITS)] | None = None

    def __post_init__(self) -> None:
        if self.retry_window_id is not None and self.reprocess_window_id is not None:
            raise InvalidError("Give `retryWindowId` or `reprocessWindowId`, not both.")

    @property
    def earlier_window_id(self) -> str | None:
        return self.reprocess_window_id if self.retry_window_id is None else self.retry_window_id


class Part(View, frozen=True):
    """One review: up to 100 of the window's trajectories, all from one endpoint."""

    endpoint_id: str
    binding_id: str


class AnalysisPlan(View, frozen=True):
    scope: AnalysisScope
    trajectory_count: int
    # Of the sorted ids, one to a line.
    membership_hash: str
    reprocesses_window_id: str | None
    rubric: Rubric
    parts: list[Part]
    requested_by: str


class Screening(View, frozen=True):
    """What code found in one trajectory."""

    checks: list[DeterministicCheck]
    traits: list[Trait]


class AnalysisSummary(View, frozen=True):
    """Counts of trajectories."""

    failed_checks: dict[CheckId, int]
    passed: int
    failed: int
    insufficient_evidence: int
    failed_dimensions: dict[str, int]


class Conclusion(View, frozen=True):
    finished_at_ms: int
    summary: AnalysisSummary
    proposed_contract_id: str | None
    failure: Problem | None


class StoredAnalysis(msgspec.Struct, frozen=True):
    id: str
    organization_id: str
    plan: AnalysisPlan
    status: AnalysisStatus
    maximum_credits: int
    requested_at_ms: int
    conclusion: Conclusion | None

    @property
    def limit(self) -> Limit:
        cap_microusd = self.maximum_credits * MICROUSD_PER_CREDIT
        return Limit(name="ceiling", cap_microusd=cap_microusd, key_ids=(self.id,))

    @property
    def atlas_ids(self) -> list[str]:
        return list(dict.fromkeys(map(self.atlas_id, self.plan.parts)))

    def atlas_id(self, part: Part) -> str:
        """One for each binding, so that no words about one project's traffic go to another."""
        return f"{self.id}:{part.binding_id}"


def review_id(window_id: str, part: int) -> str:
    return f"{window_id}:{part}"


def find_analysis(tx: Connection, window_id: str, *, lock: bool = False) -> StoredAnalysis | None:
    query = select(analyses).filter_by(id=window_id)
    return fetch_one(tx, query.with_for_update() if lock else query, StoredAnalysis)


def load_analysis(
    tx: Connection, organization_id: str, window_id: str, *, lock: bool = False
) -> StoredAnalysis:
    found = find_analysis(tx, window_id, lock=lock)
    if found is None or found.organization_id != organization_id:
        raise NotFoundError("There is no such analysis window.")
    return found
