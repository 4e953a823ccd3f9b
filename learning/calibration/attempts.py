"""What is to be measured next on a policy's set, and how many attempts the set has left."""

import msgspec
from sqlalchemy import Connection, func, select

from learning.calibration.revisions import GraderRevision, find_revision
from learning.calibration.sets import select_overlapping_sets
from learning.calibration.standing import grader_in_force
from learning.calibration.tables import revisions
from learning.evidence.notes import find_sources
from learning.evidence.places import locate_members
from learning.judges.judge import Grader
from learning.policies.policy import Policy
from learning.review.checkpoints import Wording, load_checkpoints
from learning.review.notes import NoteReader
from learning.review.tables import checkpoints

# Each verdict tells a little of the labels, and enough tries would pass a bad grader by luck.
MAX_ATTEMPTS = 3
RECENT_CHECKPOINTS = 20


class Contender(msgspec.Struct, frozen=True):
    """The grader to measure next: the one in force, or one that a review has suggested."""

    grader: Grader
    # For a suggestion: its checkpoint, and the conversation of each request that it may quote.
    checkpoint_id: str | None = None
    conversations: dict[str, str] = {}


def measured_hashes(tx: Connection, set_id: str) -> set[str]:
    """The graders measured on any of the set's references, under whatever manifest or policy."""
    met = select(revisions.c.grader_hash).where(
        revisions.c.set_id.in_(select_overlapping_sets(set_id)),
        revisions.c.state != "cancelled",
        revisions.c.grader["model"].as_string().is_not(None),
    )
    return set(tx.scalars(met))


def attempts_left(measured: set[str]) -> int:
    """The first to be measured is the grader in force, which is no attempt."""
    return max(min(MAX_ATTEMPTS + 1 - len(measured), MAX_ATTEMPTS), 0)


def find_verdict(tx: Connection, policy: Policy, grader: Grader) -> GraderRevision | None:
    """How this grader did on the bound set, if it has been judged there."""
    return find_revision(
        tx,
        policy.id,
        revisions.c.set_id == policy.config.calibration_set_id,
        revisions.c.grader_hash == grader.hash,
        revisions.c.state.in_(("accepted", "rejected")),
    )


def find_contender(reader: NoteReader, policy: Policy, set_id: str) -> Contender | None:
    """The grader in force comes first, since a suggestion must be no worse than it."""
    tx = reader.tx
    measured, current = measured_hashes(tx, set_id), grader_in_force(tx, policy)
    if find_verdict(tx, policy, current) is None:
        return Contender(current) if attempts_left(measured) or current.hash in measured else None
    suggested = _newest_suggestion(reader, policy, current) if attempts_left(measured) else None
    if suggested is None or suggested.grader.hash in measured:
        return None
    return None if find_verdict(tx, policy, suggested.grader) else suggested


def _newest_suggestion(reader: NoteReader, policy: Policy, current: Grader) -> Contender | None:
    """Each is a whole guidance, written to replace one grader's, so older ones are passed over."""
    tx, owner = reader.tx, policy.organization_id
    newest = (
        select(checkpoints).filter_by(atlas_id=policy.id).order_by(checkpoints.c.version.desc())
    )
    recent = newest.limit(RECENT_CHECKPOINTS).subquery()
    # Matching on JSON text is safe here: a checkpoint's hash fixes its exact bytes.
    suggests = recent.c.record.contains('"action":"suggest_guidance"')
    version = tx.scalar(select(func.max(recent.c.version)).where(suggests))
    if version is None:
        return None
    (checkpoint,) = load_checkpoints(tx, owner, policy.id, 1, version)
    if checkpoint.grader_hash != current.hash:
        return None
    note_id = next(c.note_id for c in checkpoint.changes if c.action == "suggest_guidance")
    wording = reader.read([note_id], Wording)[note_id]
    if isinstance(wording, str) or not wording.guidance:
        return None
    places = locate_members(tx, owner, find_sources(tx, [note_id]), reader.now_ms)
    return Contender(
        msgspec.structs.replace(current, guidance=wording.guidance),
        checkpoint.id,
        {member_id: place.member.conversation for member_id, place in places.items()},
    )
