"""Having one grader grade a reference set."""

from learning.calibration.bar import Labels, Scorecard, cast_votes, score
from learning.calibration.manifest import LabelledReference, Manifest
from learning.calibration.sets import WithheldError, open_reference
from learning.calls.model import Ask
from learning.calls.work import Workshop, gather
from learning.evidence.members import MissingEvidenceError
from learning.judges.cases import case_of
from learning.judges.grading import grade
from learning.judges.judge import Judge
from learning.judges.stored import find_manual_text
from learning.policies.policy import Policy
from learning.release.paid_trials import marks_of
from learning.release.trials import Marks
from ledger.errors import UnprocessableError


async def measure(
    workshop: Workshop, ask: Ask, policy: Policy, judge: Judge, manifest: Manifest
) -> Scorecard:
    """It may be run again. Steps are named for the reference alone, so each grader needs a job id.

    That also gives every grader the same seeds, so that two differ in their standard alone.
    """
    names, votes = judge.dimension_ids, list[int]()
    labels = [{name: each.labels[name] for name in names} for each in manifest.members]

    async def grade_one(labelled: LabelledReference, expected: Labels) -> Marks:
        member_id = labelled.trajectory_id
        exchange = await workshop.database.read(
            open_reference, workshop.keys, policy, labelled, workshop.now_ms()
        )
        manual_text = await workshop.database.read(
            find_manual_text, workshop.trusted, policy.organization_id, member_id, workshop.now_ms()
        )
        # Feedback is left out: the manifest does not bind it, and it could give the label away.
        step, case = f"reference/{member_id}", case_of(member_id, exchange, None, manual_text)

        async def ballot(vote: int) -> Marks:
            votes.append(vote)
            return marks_of(await grade(ask, step, judge, case, vote), names)

        return await cast_votes(expected, ballot)

    try:
        given = await gather(map(grade_one, manifest.members, labels))
    except (UnprocessableError, MissingEvidenceError) as refusal:
        raise WithheldError(refusal) from None
    return score(labels, given, len(votes))
