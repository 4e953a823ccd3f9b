"""A policy's calibration: screening a grader, measuring it on the bound set, and the verdict."""

from msgspec.structs import replace
from sqlalchemy import Connection

from learning.calibration.attempts import Contender, find_contender, find_verdict
from learning.calibration.bar import Scorecard, find_shortfalls
from learning.calibration.manifest import Manifest
from learning.calibration.measuring import measure
from learning.calibration.revisions import GraderRevision, find_revision, move_revision
from learning.calibration.sets import WithheldError, check_contents, open_set
from learning.calibration.standing import grader_in_force
from learning.calibration.tables import revisions
from learning.calls.model import WaitingError
from learning.calls.work import Workshop
from learning.evidence.members import MissingEvidenceError
from learning.judges.judge import Grader
from learning.policies.paying import payer_of, require_running
from learning.policies.policy import Policy, load_policy
from learning.release.release import release_in_flight
from learning.review.notes import NoteReader
from learning.review.queue import read_queue
from learning.review.reviews import current_judge
from learning.review.screening import Objection, load_screen
from ledger.database.rows import new_id
from ledger.errors import UnprocessableError


async def advance_calibration(workshop: Workshop, policy: Policy) -> bool:
    """Take one grader to its verdict, if one is due, and say whether anything moved."""
    database = workshop.database
    revision = await database.read(find_revision, policy.id, revisions.c.state == "calibrating")
    if revision is not None:
        return await _measure(workshop, policy, revision)
    set_id = policy.config.calibration_set_id
    # A study has a job of its own.
    if set_id is None or policy.enrolled_endpoint_id is None:
        return False
    chosen = await database.read(_choose, workshop, policy, set_id)
    if chosen is None:
        return False
    contender, manifest = chosen
    try:
        # A damaged reference is found before any call is paid for.
        await check_contents(database, workshop.keys, policy, manifest, workshop.now_ms())
        objection = await _screen(workshop, policy, contender)
    except MissingEvidenceError:
        return False
    except UnprocessableError as refusal:
        raise WaitingError(WithheldError.code, str(WithheldError(refusal))) from None
    revision = await database.write(_begin, workshop, policy, set_id, contender, objection)
    return objection is not None or await _measure(workshop, policy, revision)


def must_rest(tx: Connection, policy: Policy) -> bool:
    """Whether calibration must wait, for a live canary or for an open review.

    A review freezes its candidate first, so that guidance never judges its own window's candidate.
    """
    release = release_in_flight(tx, policy.endpoint_id)
    is_on_trial = release is not None and release.state == "canary"
    return is_on_trial or read_queue(tx, policy.id).pace.reviewing is not None


def _choose(
    tx: Connection, workshop: Workshop, policy: Policy, set_id: str
) -> tuple[Contender, Manifest] | None:
    reader = NoteReader(tx, workshop.keys, policy.organization_id, workshop.now_ms())
    contender = find_contender(reader, policy, set_id)
    if contender is None or must_rest(tx, policy):
        return None
    require_running(tx, policy)
    try:
        return contender, open_set(tx, policy, set_id, reader.now_ms)
    except WithheldError:
        return None


async def _screen(workshop: Workshop, policy: Policy, contender: Contender) -> Objection | None:
    """One user's text could reach every grade through guidance, so it is screened as a rule is."""
    if contender.checkpoint_id is None:
        return None
    text, heard = contender.grader.guidance, contender.conversations
    screen = await load_screen(workshop, policy.organization_id, heard, [text])
    return screen.object_to(text, heard)


def _begin(
    tx: Connection,
    workshop: Workshop,
    policy: Policy,
    set_id: str,
    contender: Contender,
    objection: Objection | None,
) -> GraderRevision:
    keys, at_ms, latest = workshop.keys, workshop.now_ms(), find_revision(tx, policy.id)
    revision = GraderRevision(
        id=new_id(),
        organization_id=policy.organization_id,
        endpoint_id=policy.endpoint_id,
        policy_id=policy.id,
        number=latest.number + 1 if latest else 1,
        set_id=set_id,
        contract_id=policy.config.evaluation_contract_id,
        checkpoint_id=contender.checkpoint_id,
        grader_hash=contender.grader.hash,
        grader=None if objection else contender.grader,
        created_at_ms=at_ms,
        changed_at_ms=at_ms,
    )
    origin = "The grader in force has not been measured on the set."
    if contender.checkpoint_id:
        origin = f"Checkpoint {contender.checkpoint_id} suggests new guidance."
    revision = move_revision(tx, keys, revision, "proposed", origin, at_ms)
    if objection:
        reason = f"Screening refused its guidance: {objection}."
        return move_revision(tx, keys, revision, "rejected", reason, at_ms)
    return move_revision(tx, keys, revision, "calibrating", "It is grading the references.", at_ms)


async def _measure(workshop: Workshop, policy: Policy, revision: GraderRevision) -> bool:
    database, grader = workshop.database, revision.grader or Grader()
    try:
        manifest = await database.read(_reopen, policy.id, revision, workshop.now_ms())
        if await database.read(must_rest, policy):
            return False
        judge = replace(await database.read(current_judge, policy), grader=grader)
        ask = workshop.calls.asker(payer_of(policy), revision.job_id)
        card = await measure(workshop, ask, policy, judge, manifest)
        await database.write(_conclude, workshop, revision, card)
    except (WithheldError, _PolicyChangedError) as cause:
        at_ms = workshop.now_ms()
        await database.write(move_revision, workshop.keys, revision, "cancelled", str(cause), at_ms)
    return True


class _PolicyChangedError(Exception):
    """The policy has changed, so that the revision's verdict would be about something else."""


def _reopen(tx: Connection, policy_id: str, revision: GraderRevision, now_ms: int) -> Manifest:
    policy, grader = load_policy(tx, policy_id), revision.grader or Grader()
    current = grader_in_force(tx, policy)
    is_suggestion = revision.checkpoint_id is not None
    if (
        policy.config.calibration_set_id != revision.set_id
        or current.model != grader.model
        or (find_verdict(tx, policy, current) is None if is_suggestion else current != grader)
    ):
        raise _PolicyChangedError("The policy's calibration set or grader has changed.")
    return open_set(tx, policy, revision.set_id, now_ms)


def _conclude(
    tx: Connection, workshop: Workshop, revision: GraderRevision, card: Scorecard
) -> None:
    at_ms = workshop.now_ms()
    _reopen(tx, revision.policy_id, revision, at_ms)
    policy = load_policy(tx, revision.policy_id)
    current = find_verdict(tx, policy, grader_in_force(tx, policy))
    shortfalls = " ".join(find_shortfalls(card, current.scorecard if current else None))
    scored, reason = replace(revision, scorecard=card), shortfalls or "It clears the bar."
    move_revision(
        tx, workshop.keys, scored, "rejected" if shortfalls else "accepted", reason, at_ms
    )
