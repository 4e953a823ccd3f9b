"""Choosing a proof's skill on its development cases, as the loop chooses a candidate."""

from sqlalchemy import Connection

from learning.calls.limits import earmark
from learning.calls.model import Ask, ModelCall
from learning.calls.steps import read_spending
from learning.calls.work import Workshop
from learning.evidence.members import Limitation, MissingEvidenceError, open_evidence
from learning.judges.judge import Judge
from learning.policies.policy import Policy
from learning.proofs.membership import members_of
from learning.proofs.paying import payer_of
from learning.proofs.planning import CALLS_AFTER_CALIBRATION
from learning.proofs.proof import Proof
from learning.release.rulebook import Baseline
from learning.review.basis import load_basis
from learning.review.candidates import Attempt, AttemptText, load_attempts
from learning.review.covering import ReviewJob
from learning.review.drafting import SkillInForce, room_for_rules
from learning.review.job import review_into_atlas
from learning.review.nominating import Nomination
from learning.review.notes import NoteReader
from learning.review.reviews import Review, begin_review, find_review, recording
from ledger.accounts.vault import MasterKeys


async def nominate(
    workshop: Workshop, ask: Ask, proof: Proof, policy: Policy, judge: Judge
) -> Attempt | None:
    """The last draft, or None if no case could be reviewed. It may be run again."""
    database = workshop.database
    if attempts := await database.read(load_attempts, proof.id):
        return attempts[-1]
    review = await database.read(find_review, proof.id)
    review = review or await _begin(workshop, proof, policy, judge)
    job = ReviewJob(workshop, review, recording(database, review.id, ask))
    in_force = SkillInForce(Baseline(), "", [], room_for_rules("", policy.config.max_skill_bytes))
    checkpoint = await review_into_atlas(job, in_force.brief)
    if checkpoint is None:
        return None
    basis = await database.read(load_basis, workshop, policy, review, checkpoint, in_force.baseline)
    nomination = Nomination(job, policy, checkpoint, in_force, basis)
    await nomination.run()
    return await database.write(nomination.record)


def read_skill(tx: Connection, keys: MasterKeys, proof: Proof, at_ms: int) -> str | None:
    """The chosen skill's text, if there is one. It goes with the development cases."""
    last = next(reversed(load_attempts(tx, proof.id)), None)
    if last is None or last.outcome != "submitted" or last.note_id is None:
        return None
    reader = NoteReader(tx, keys, proof.organization_id, at_ms)
    written: AttemptText | Limitation = reader.read([last.note_id], AttemptText)[last.note_id]
    if isinstance(written, str):
        raise MissingEvidenceError(written)
    return written.text


async def _begin(workshop: Workshop, proof: Proof, policy: Policy, judge: Judge) -> Review:
    """No budget can be added from here on, so what the rest should cost is set aside first."""
    database, owner, at_ms = workshop.database, proof.organization_id, workshop.now_ms()
    member_ids = await database.read(members_of, proof.id, "development")
    place = workshop.keys, owner, proof.endpoint_id
    example = await database.read(open_evidence, *place, member_ids[0], at_ms)
    replay = ModelCall(judge.binding_id, "validation_replay", judge.grader.model, example.request)
    hold_microusd = await workshop.calls.worst_case_microusd(owner, replay)
    review = Review(proof.id, owner, proof.id, member_ids, judge, at_ms)

    def begin(tx: Connection) -> None:
        graded_microusd, _ = read_spending(tx, proof.calibration_job_id)
        votes = proof.calibration.votes if proof.calibration else 1
        wanted = graded_microusd * CALLS_AFTER_CALIBRATION // votes + hold_microusd
        earmark(tx, payer_of(proof, policy), proof.job_id, wanted, at_ms, [judge.binding_id])
        begin_review(tx, review)

    await database.write(begin)
    return review
