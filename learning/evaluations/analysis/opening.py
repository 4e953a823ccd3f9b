"""Asking for an analysis: a new window, an old one's trajectories again, or a retry."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection, insert, select, update

from learning.calls.leases import wake
from learning.calls.limits import lock_spending
from learning.evaluations.analysis.catalog import AnalysisWindow, view_analysis
from learning.evaluations.analysis.selection import Trajectory, choose_trajectories
from learning.evaluations.analysis.tables import analyses, window_members
from learning.evaluations.analysis.window import (
    ANALYSIS_JOB,
    CEILING_REACHED,
    DEFAULT_CREDITS,
    DEFAULT_TARGET,
    AnalysisPlan,
    AnalysisRequest,
    AnalysisScope,
    Part,
    StoredAnalysis,
    load_analysis,
)
from learning.evaluations.judging import rubric_in_force
from learning.evidence.windows import WINDOW_SIZE
from learning.policies.access import require_grant
from learning.policies.mutations import Mutation, apply_once
from ledger.accounts.actors import Actor
from ledger.accounts.endpoints import list_endpoints
from ledger.accounts.organizations import get_organization
from ledger.database.engine import Database
from ledger.database.rows import insert_many, new_id
from ledger.errors import ConflictError, InvalidError
from wire.skill import hash_text


class _Asked(msgspec.Struct, frozen=True):
    actor: Actor
    organization_id: str
    request: AnalysisRequest
    at_ms: int


async def request_analysis(
    database: Database,
    actor: Actor,
    organization_id: str,
    request: AnalysisRequest,
    mutation: Mutation | None,
    at_ms: int,
) -> AnalysisWindow:
    """The search for trajectories can be long, so it is made before the write."""
    actor.require_scope(organization_id, "evals:run")
    await database.read(get_organization, actor, organization_id)
    asked = _Asked(actor, organization_id, request, at_ms)
    scope = request.scope or AnalysisScope("organization")
    target = request.trajectory_target or DEFAULT_TARGET
    chosen: list[Trajectory] = []
    if request.earlier_window_id is None:
        chosen = await database.read(choose_trajectories, organization_id, scope, target, at_ms)

    def effect(tx: Connection) -> AnalysisWindow:
        require_grant(tx, organization_id)
        if request.earlier_window_id is None:
            _require_enough(len(chosen), target)
            _require_untaken(tx, organization_id, chosen)
            return view_analysis(tx, _open(tx, asked, scope, chosen))
        earlier = load_analysis(tx, organization_id, request.earlier_window_id, lock=True)
        _require_same(request, earlier.plan)
        repeat = _reprocess if request.retry_window_id is None else _retry
        return view_analysis(tx, repeat(tx, asked, earlier))

    return await database.write(
        lambda tx: apply_once(tx, organization_id, mutation, AnalysisWindow, lambda: effect(tx))
    )


def _require_enough(found: int, target: int) -> None:
    if found < target:
        raise ConflictError(
            f"The window needs {target} trajectories, and the scope has {found} that no "
            "window has had. They carry forward: wait for more, or lower `trajectoryTarget`.",
            code="window_incomplete",
        )


def _require_untaken(tx: Connection, organization_id: str, chosen: Sequence[Trajectory]) -> None:
    lock_spending(tx, organization_id)
    taken = select(window_members).where(
        window_members.c.member_id.in_([each.member_id for each in chosen])
    )
    if tx.scalar(select(taken.exists())):
        raise ConflictError(
            "Another window has just taken some of these trajectories. Send this again.",
            code="window_overtaken",
        )


def _require_same(request: AnalysisRequest, plan: AnalysisPlan) -> None:
    same_size = request.trajectory_target in (None, plan.trajectory_count)
    if not same_size or request.scope not in (None, plan.scope):
        raise InvalidError(
            "A window that is retried or reprocessed keeps its trajectories. Leave out `scope` "
            "and `trajectoryTarget`."
        )


def _open(
    tx: Connection, asked: _Asked, scope: AnalysisScope, chosen: Sequence[Trajectory]
) -> StoredAnalysis:
    window_id, owner_id, request = new_id(), asked.organization_id, asked.request
    bindings = {each.id: each.binding_id for each in list_endpoints(tx, asked.actor, owner_id)}
    by_endpoint = defaultdict(list)
    for each in sorted(chosen):
        by_endpoint[each.endpoint_id].append(each)
    parts: list[Part] = []
    rows = []
    for endpoint_id, some in by_endpoint.items():
        for index, each in enumerate(some):
            if index % WINDOW_SIZE == 0:
                parts.append(Part(endpoint_id, bindings[endpoint_id]))
            rows.append(
                (window_id, each.member_id, len(parts) - 1, each.endpoint_id, each.agent_id, None)
            )
    plan = AnalysisPlan(
        scope=scope,
        trajectory_count=len(chosen),
        membership_hash=hash_text("\n".join(sorted(each.member_id for each in chosen))),
        reprocesses_window_id=request.reprocess_window_id,
        rubric=rubric_in_force(tx, owner_id),
        parts=parts,
        requested_by=asked.actor.name,
    )
    credits = request.maximum_credits or DEFAULT_CREDITS
    window = StoredAnalysis(window_id, owner_id, plan, "running", credits, asked.at_ms, None)
    tx.execute(insert(analyses).values(msgspec.to_builtins(window)))
    insert_many(tx, window_members, rows)
    wake(tx, ANALYSIS_JOB, window_id, asked.at_ms)
    return window


def _reprocess(tx: Connection, asked: _Asked, earlier: StoredAnalysis) -> StoredAnalysis:
    if earlier.status == "running":
        raise ConflictError("The window is still running.", code="window_running")
    query = select(*window_members.c[Trajectory._fields]).filter_by(window_id=earlier.id)
    return _open(tx, asked, earlier.plan.scope, [Trajectory(*row) for row in tx.execute(query)])


def _retry(tx: Connection, asked: _Asked, window: StoredAnalysis) -> StoredAnalysis:
    """What it has paid for is kept."""
    credits = asked.request.maximum_credits or window.maximum_credits
    if conclusion := window.conclusion:
        if conclusion.failure is None or conclusion.failure.code != CEILING_REACHED:
            raise ConflictError(
                "The window has nothing left to do. To judge its trajectories afresh, send "
                "`reprocessWindowId`.",
                code="window_finished",
            )
        if credits <= window.maximum_credits:
            raise ConflictError(
                f"The window stopped at its ceiling of {window.maximum_credits} credits. Send a "
                "higher `maximumCredits`.",
                code=CEILING_REACHED,
            )
    resumed = {"status": "running", "maximum_credits": credits, "conclusion": None}
    wake(tx, ANALYSIS_JOB, window.id, asked.at_ms)
    tx.execute(update(analyses).filter_by(id=window.id), resumed)
    return msgspec.structs.replace(window, **resumed)
