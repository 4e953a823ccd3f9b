"""A window's job: the free checks of all its trajectories, and then each part's review."""

from sqlalchemy import Connection, select

from learning.calls import steps
from learning.calls.blockers import Problem
from learning.calls.limits import Limit, Payer
from learning.calls.model import WaitingError
from learning.calls.work import Workshop, soonest
from learning.evaluations.analysis.concluding import conclude
from learning.evaluations.analysis.screening import screen_window
from learning.evaluations.analysis.tables import window_members
from learning.evaluations.analysis.window import (
    CEILING_REACHED,
    StoredAnalysis,
    find_analysis,
    load_analysis,
    review_id,
)
from learning.evaluations.spending import BINDING_WAITS, require_spending_granted
from learning.evidence.members import MissingEvidenceError
from learning.judges.proposals import Brief
from learning.review.covering import ReviewJob
from learning.review.job import review_into_atlas
from learning.review.reviews import Review, begin_review, find_review, recording

_ERASURE_RETRY_MS = 1_000


async def advance_analysis(workshop: Workshop, window_id: str) -> None:
    """Raises a WaitingError if a part must wait, once all that need not are reviewed."""
    window = await workshop.database.read(find_analysis, window_id)
    if window is None or window.status != "running":
        return
    await screen_window(workshop, window)
    waits, halted_binding_ids = list[WaitingError](), set[str]()
    for number, part in enumerate(window.plan.parts):
        if part.binding_id in halted_binding_ids:
            continue
        try:
            await _review_part(workshop, window, number)
        except WaitingError as wait:
            # The operator's ceilings are waited out: no `maximumCredits` would get past those.
            if wait.code == CEILING_REACHED:
                message = f"{wait.message} Retry the window with a higher `maximumCredits`."
                await conclude(workshop, window, Problem(CEILING_REACHED, message))
                return
            if isinstance(wait, BINDING_WAITS):
                halted_binding_ids.add(part.binding_id)
            waits.append(wait)
        except MissingEvidenceError as error:
            # It went while it was being reviewed. The next run finds it gone, and says so.
            at_ms = workshop.now_ms() + _ERASURE_RETRY_MS
            waits.append(WaitingError(error.code, str(error), at_ms))
    if waits:
        raise soonest(waits)
    await conclude(workshop, window, None)


async def _review_part(workshop: Workshop, window: StoredAnalysis, part: int) -> None:
    database, owner_id = workshop.database, window.organization_id

    def limits(tx: Connection, at_ms: int) -> list[Limit]:
        require_spending_granted(tx, owner_id, at_ms)
        return [load_analysis(tx, owner_id, window.id).limit]

    review = await database.write(_begin_review, window, part, workshop.now_ms())
    payer = Payer(owner_id, window.plan.parts[part].endpoint_id, window.id, limits)
    ask = recording(database, review.id, workshop.calls.asker(payer, review.id))
    await review_into_atlas(ReviewJob(workshop, review, ask), Brief())
    await database.write(steps.forget, review.id)


def _begin_review(tx: Connection, window: StoredAnalysis, part: int, at_ms: int) -> Review:
    if begun := find_review(tx, review_id(window.id, part)):
        return begun
    place = window.plan.parts[part]
    members = select(window_members.c.member_id).filter_by(window_id=window.id, part=part)
    review = Review(
        id=review_id(window.id, part),
        organization_id=window.organization_id,
        atlas_id=window.atlas_id(place),
        member_ids=sorted(tx.scalars(members)),
        judge=window.plan.rubric.judge_on(place.binding_id),
        started_at_ms=at_ms,
    )
    begin_review(tx, review)
    return review
