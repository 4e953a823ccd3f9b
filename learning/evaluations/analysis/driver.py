"""A window's job: the free checks of all its trajectories, and then each part's review."""

from collections import Counter
from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection, bindparam, select, update

from learning.calls import steps
from learning.calls.limits import Limit, Payer
from learning.calls.model import WaitingError
from learning.calls.work import Workshop, soonest
from learning.evaluations.analysis.proposing import propose_dimensions, screen
from learning.evaluations.analysis.tables import analyses, entrants
from learning.evaluations.analysis.window import (
    CEILING_REACHED,
    AnalysisSummary,
    Conclusion,
    Screening,
    StoredAnalysis,
    Trait,
    find_analysis,
    load_analysis,
    review_id,
)
from learning.evaluations.checks import CheckId, run_checks
from learning.evaluations.judging import Hindrance, require_spending_granted
from learning.evaluations.sidecar.examining import Capture
from learning.evaluations.sidecar.tables import events
from learning.evidence.members import MissingEvidenceError
from learning.judges.proposals import Brief
from learning.judges.stored import open_cases
from learning.policies.contracts import propose_contract
from learning.review.covering import Sitting
from learning.review.job import review_into_atlas
from learning.review.results import load_results
from learning.review.reviews import Review, begin_review, find_review, recording

_ERASURE_RETRY_MS = 1_000


async def advance_analysis(workshop: Workshop, window_id: str) -> None:
    """Raises a WaitingError if a part must wait, once all the others are reviewed."""
    database = workshop.database
    window = await database.read(find_analysis, window_id)
    if window is None or window.status != "running":
        return
    parts = range(len(window.plan.parts))
    for part in parts:
        await _screen_part(workshop, window, part)
    waits = []
    for part in parts:
        try:
            await _review_part(workshop, window, part)
        except WaitingError as wait:
            # The operator's ceilings are waited out: no `maximumCredits` would get past those.
            if wait.code == CEILING_REACHED:
                message = f"{wait.message} Retry the window with a higher `maximumCredits`."
                stop = Hindrance(CEILING_REACHED, message)
                await database.write(_conclude, window, stop, workshop.now_ms())
                return
            waits.append(wait)
        except MissingEvidenceError as error:
            # It went while it was being reviewed. The next run finds it gone, and says so.
            at_ms = workshop.now_ms() + _ERASURE_RETRY_MS
            waits.append(WaitingError(error.code, str(error), at_ms))
    if waits:
        raise soonest(waits)
    await database.write(_conclude, window, None, workshop.now_ms())


async def _screen_part(workshop: Workshop, window: StoredAnalysis, part: int) -> None:
    database = workshop.database
    rest: Sequence[str] = await database.read(_list_members, window.id, part, unscreened=True)
    while rest:
        screenings, rest = await database.read(_screen_some, workshop, window, rest)
        if screenings:
            await database.write(_store_screenings, window.id, screenings)


def _screen_some(
    tx: Connection, workshop: Workshop, window: StoredAnalysis, member_ids: Sequence[str]
) -> tuple[dict[str, Screening], Sequence[str]]:
    """An event keeps the checks that it had before its credentials were removed."""
    batch = open_cases(tx, workshop, window.organization_id, member_ids)
    query = select(events.c.id, events.c.capture).where(events.c.id.in_(member_ids))
    checked = {row.id: msgspec.convert(row.capture, Capture).checks for row in tx.execute(query)}
    screenings = {
        case.member_id: screen(case, checked.get(case.member_id) or run_checks(case))
        for case in batch.cases
    }
    return screenings, batch.rest


def _store_screenings(tx: Connection, window_id: str, screenings: dict[str, Screening]) -> None:
    ours = update(entrants).filter_by(window_id=window_id, member_id=bindparam("member"))
    rows = [{"member": k, "screening": msgspec.to_builtins(v)} for k, v in screenings.items()]
    tx.execute(ours, rows)


async def _review_part(workshop: Workshop, window: StoredAnalysis, part: int) -> None:
    database, owner_id = workshop.database, window.organization_id

    def limits(tx: Connection, at_ms: int) -> list[Limit]:
        require_spending_granted(tx, owner_id, at_ms)
        return [load_analysis(tx, owner_id, window.id).limit]

    review = await database.write(_begin_review, window, part, workshop.now_ms())
    payer = Payer(owner_id, window.plan.parts[part].endpoint_id, window.id, limits)
    ask = recording(database, review.id, workshop.calls.asker(payer, review.id))
    await review_into_atlas(Sitting(workshop, review, ask), Brief())
    await database.write(steps.forget, review.id)


def _begin_review(tx: Connection, window: StoredAnalysis, part: int, at_ms: int) -> Review:
    if begun := find_review(tx, review_id(window.id, part)):
        return begun
    place = window.plan.parts[part]
    review = Review(
        id=review_id(window.id, part),
        organization_id=window.organization_id,
        atlas_id=window.atlas_id(place),
        member_ids=_list_members(tx, window.id, part),
        judge=window.plan.rubric.judge_on(place.binding_id),
        started_at_ms=at_ms,
    )
    begin_review(tx, review)
    return review


def _list_members(
    tx: Connection, window_id: str, part: int, *, unscreened: bool = False
) -> list[str]:
    query = select(entrants.c.member_id).filter_by(window_id=window_id, part=part)
    return sorted(tx.scalars(query.where(entrants.c.screening.is_(None)) if unscreened else query))


def _conclude(
    tx: Connection, window: StoredAnalysis, failure: Hindrance | None, at_ms: int
) -> None:
    current = load_analysis(tx, window.organization_id, window.id, lock=True)
    if failure and current.maximum_credits > window.maximum_credits:
        # A retry has raised the ceiling meanwhile, and has woken the job.
        return
    summary, traits = _summarize(tx, window)
    if not failure and not summary.passed + summary.failed:
        message = "No trajectory could be judged. Each one's `limitation` says why."
        failure = Hindrance("insufficient_evidence", message)
    contract_id = None
    if not failure:
        judged_by = window.plan.rubric.definition
        dimensions = propose_dimensions(judged_by, traits, summary.failed_dimensions)
        contract_id = propose_contract(tx, window.organization_id, dimensions, window.id, at_ms).id
    conclusion = msgspec.to_builtins(Conclusion(at_ms, summary, contract_id, failure))
    ended = {"status": "failed" if failure else "completed", "conclusion": conclusion}
    tx.execute(update(analyses).filter_by(id=window.id), ended)


def _summarize(tx: Connection, window: StoredAnalysis) -> tuple[AnalysisSummary, set[Trait]]:
    checks: Counter[CheckId] = Counter()
    traits: set[Trait] = set()
    screened = select(entrants.c.screening).filter_by(window_id=window.id)
    for stored in filter(None, tx.scalars(screened)):
        screening = msgspec.convert(stored, Screening)
        checks.update(each.id for each in screening.checks if not each.passed)
        traits.update(screening.traits)
    begun = (find_review(tx, review_id(window.id, n)) for n in range(len(window.plan.parts)))
    judged = [
        {fault.dimension for fault in result.facts.faults}
        for review in filter(None, begun)
        for result in load_results(tx, review)
        if result.limitation is None
    ]
    failed = sum(map(bool, judged))
    summary = AnalysisSummary(
        failed_checks=dict(checks),
        passed=len(judged) - failed,
        failed=failed,
        insufficient_evidence=window.plan.trajectory_count - len(judged),
        failed_dimensions=dict(Counter(name for names in judged for name in names)),
    )
    return summary, traits
