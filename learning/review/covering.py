"""Putting every member of a review before the reviewer, a few at a time."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection

from learning.calls.model import Ask
from learning.calls.work import Workshop, gather
from learning.judges import reviewing
from learning.judges.findings import Family
from learning.judges.stored import open_cases
from learning.review.results import Limitation, load_results, store_results
from learning.review.reviews import Review, mark_rejections
from ledger.errors import LedgerError

# It bounds the content that a review holds at once.
CONCURRENT_BATCHES = 4


class ReviewJob(msgspec.Struct, frozen=True):
    """One run of a review's job."""

    workshop: Workshop
    review: Review
    ask: Ask
    # Errors that are no longer waited out: the work that they hold up ends as `abandoned`.
    given_up: tuple[type[LedgerError], ...] = ()


async def cover_members(job: ReviewJob, families: Sequence[Family]) -> None:
    """Give each member that has no result one. The groups never move, so nor do their steps."""
    review, size = job.review, reviewing.SUBCALL_CASES
    done = {each.member_id for each in await job.workshop.database.read(load_results, review)}
    groups = (
        [each for each in review.member_ids[start : start + size] if each not in done]
        for start in range(0, len(review.member_ids), size)
    )
    await gather((_cover(job, group, families) for group in groups), CONCURRENT_BATCHES)


async def _cover(job: ReviewJob, member_ids: Sequence[str], families: Sequence[Family]) -> None:
    workshop, review = job.workshop, job.review
    while member_ids:
        batch = await workshop.database.read(
            open_cases, workshop, review.organization_id, member_ids
        )
        limited: dict[str, Limitation] = dict(batch.missing)
        try:
            made = await reviewing.review(job.ask, "review", review.judge, batch.cases, families)
        except job.given_up:
            made = reviewing.Reviewed((), ())
            limited |= {case.member_id: "abandoned" for case in batch.cases}
        await workshop.database.write(_store, workshop, review, made, limited)
        member_ids = batch.rest


def _store(
    tx: Connection,
    workshop: Workshop,
    review: Review,
    made: reviewing.Reviewed,
    limited: dict[str, Limitation],
) -> None:
    store_results(tx, workshop.keys, review, made.members, limited, workshop.now_ms())
    mark_rejections(tx, review.id, made.subcalls)
