"""A draft's trial on a few of the failures that it is meant to mend, before a cohort is spent."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain, zip_longest

import msgspec

from learning.calls.work import gather
from learning.evidence.members import Member
from learning.judges.grading import Mark, grade
from learning.judges.stored import open_cases
from learning.release.echoes import Echoes
from learning.release.replay import replay
from learning.review.covering import ReviewJob

TRIAL_CASES = 6


class Retrial(msgspec.Struct, frozen=True):
    member_id: str
    marks: dict[str, Mark]
    # None if the grader gave no marks.
    mended: bool | None


def choose_cases(by_family: Sequence[Sequence[Member]]) -> list[Member]:
    """From each family in turn, and one at most from a conversation."""
    chosen: dict[str, Member] = {}
    for member in filter(None, chain.from_iterable(zip_longest(*by_family))):
        chosen.setdefault(member.conversation, member)
    return list(chosen.values())[:TRIAL_CASES]


async def try_skill(
    job: ReviewJob,
    step: str,
    binding_id: str,
    skill_text: str,
    members: Sequence[Member],
    failed: Mapping[str, Collection[str]],
) -> list[Retrial]:
    """`failed` has the dimensions that each member must now pass."""
    workshop, review = job.workshop, job.review

    async def retry(member: Member) -> Retrial:
        batch = await workshop.database.read(
            open_cases, workshop, review.organization_id, [member.id]
        )
        (case,), name = batch.require_whole(), f"{step}/{member.id}"
        answer = await replay(job.ask, name, binding_id, member, case.request, skill_text)
        echoes = Echoes([skill_text], case.manual_text)
        answered = echoes.removed_from(case.answered(answer.http_status, answer.body))
        marks = (await grade(job.ask, name, review.judge, answered)).marks
        mended = all(
            not mark.severe and (mark.verdict == "pass" or dimension not in failed[member.id])
            for dimension, mark in marks.items()
        )
        return Retrial(member.id, marks, mended if marks else None)

    return await gather(map(retry, members))


def is_passed(retrials: Sequence[Retrial]) -> bool:
    graded = [each.mended for each in retrials if each.mended is not None]
    return bool(graded) and 2 * sum(graded) >= len(graded)
