"""Reading analysis windows."""

import msgspec
from sqlalchemy import Connection, select

from learning.calls.blockers import Problem, read_blockers
from learning.calls.limits import read_exposure
from learning.evaluations.analysis.tables import analyses
from learning.evaluations.analysis.window import (
    ANALYSIS_JOB,
    AnalysisScope,
    AnalysisStatus,
    AnalysisSummary,
    StoredAnalysis,
    load_analysis,
)
from learning.evaluations.judging import JudgeReceipt, JudgeUsage, sum_usage
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import get_organization
from ledger.database.rows import View, total
from ledger.paging import check_page_size, newest_page
from ledger.runs.tables import NOT_SERVING, balances

MAX_WINDOWS_PER_PAGE = 100

_TOKENS = ("input_tokens", "cached_tokens", "output_tokens", "thinking_tokens")


class AnalysisWindow(View, frozen=True):
    window_id: str
    organization_id: str
    status: AnalysisStatus
    scope: AnalysisScope
    trajectory_count: int
    membership_hash: str
    reprocesses_window_id: str | None
    judge: JudgeReceipt
    maximum_credits: int
    cost_microusd: int
    uncertain_microusd: int
    usage: JudgeUsage
    requested_by: str
    requested_at_ms: int
    finished_at_ms: int | None
    summary: AnalysisSummary | None
    proposed_contract_id: str | None
    blocker: Problem | None
    failure: Problem | None


class AnalysisPage(View, frozen=True):
    items: list[AnalysisWindow]
    next_cursor: str | None


class WindowChoice(msgspec.Struct, frozen=True):
    """One window, or else a page of `limit` windows, newest first."""

    window_id: str | None
    limit: int
    cursor: str | None = None


def read_analysis(
    tx: Connection, actor: Actor, organization_id: str, window_id: str
) -> AnalysisWindow:
    actor.require_scope(organization_id, "evals:read")
    return view_analysis(tx, load_analysis(tx, organization_id, window_id))


def list_analyses(
    tx: Connection, actor: Actor, organization_id: str, limit: int, cursor: str | None = None
) -> AnalysisPage:
    found, next_cursor = page_analyses(
        tx, actor, organization_id, WindowChoice(None, limit, cursor)
    )
    return AnalysisPage([view_analysis(tx, each) for each in found], next_cursor)


def page_analyses(
    tx: Connection, actor: Actor, organization_id: str, choice: WindowChoice
) -> tuple[list[StoredAnalysis], str | None]:
    """With the next page's cursor."""
    actor.require_scope(organization_id, "evals:read")
    get_organization(tx, actor, organization_id)
    check_page_size(choice.limit, MAX_WINDOWS_PER_PAGE)
    if choice.window_id is not None:
        return [load_analysis(tx, organization_id, choice.window_id)], None
    query = select(analyses).filter_by(organization_id=organization_id)
    time = analyses.c.requested_at_ms
    return newest_page(tx, query, time, StoredAnalysis, choice.limit, choice.cursor)


def view_analysis(tx: Connection, window: StoredAnalysis) -> AnalysisWindow:
    plan, end, spent = window.plan, window.conclusion, read_exposure(tx, window.limit)
    used = select(*map(total, balances.c[_TOKENS])).where(NOT_SERVING).filter_by(key_id=window.id)
    return AnalysisWindow(
        window_id=window.id,
        organization_id=window.organization_id,
        status=window.status,
        scope=plan.scope,
        trajectory_count=plan.trajectory_count,
        membership_hash=plan.membership_hash,
        reprocesses_window_id=plan.reprocesses_window_id,
        judge=plan.rubric.receipt(),
        maximum_credits=window.maximum_credits,
        cost_microusd=spent.settled_microusd,
        uncertain_microusd=spent.uncertain_microusd,
        usage=sum_usage(tx.execute(used).all()),
        requested_by=plan.requested_by,
        requested_at_ms=window.requested_at_ms,
        finished_at_ms=end.finished_at_ms if end else None,
        summary=end.summary if end else None,
        proposed_contract_id=end.proposed_contract_id if end else None,
        blocker=None if end else read_blockers(tx, ANALYSIS_JOB, [window.id]).get(window.id),
        failure=end.failure if end else None,
    )
