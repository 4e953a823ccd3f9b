"""A policy's review: one window at a time, at its pace, through to a candidate or no change."""

from msgspec.structs import replace
from sqlalchemy import Connection

from learning.calls.model import ProviderBusyError, UncertainCallError, WaitingError
from learning.calls.steps import forget
from learning.calls.work import Workshop
from learning.evidence.members import MissingEvidenceError
from learning.evidence.windows import load_window, move_window
from learning.policies.contracts import load_contract
from learning.policies.paying import payer_of, require_running
from learning.policies.policy import Policy
from learning.release.release import release_in_flight
from learning.review.basis import load_basis
from learning.review.covering import ReviewJob
from learning.review.drafting import load_in_force
from learning.review.job import review_into_atlas
from learning.review.nominating import Nomination
from learning.review.pacing import BACKLOG_WINDOWS, ReviewOutcome, longest_rest
from learning.review.queue import (
    Queue,
    look_for_alarms,
    read_queue,
    sample_kinds,
    save_pace,
    serving_cost_microusd,
    skip_backlog,
)
from learning.review.reviews import (
    Review,
    begin_review,
    current_judge,
    find_review,
    load_subcalls,
    recording,
)
from ledger.errors import LedgerError

_RETRY_MS = 1_000


async def advance_review(workshop: Workshop, policy: Policy) -> bool:
    """Carry one window's review to its end, if one is due, and say whether one was."""
    database = workshop.database
    queue = await database.read(read_queue, policy.id)
    pace = await database.read(look_for_alarms, workshop.keys, policy, queue, workshop.now_ms())
    if pace != queue.pace:
        queue = replace(queue, pace=pace)
        await database.write(skip_backlog, policy.id, queue)
    if not (pace.reviewing or queue.due) or await database.read(_must_rest, policy):
        return False
    if pace.reviewing is None:
        await database.write(_begin, policy, workshop.now_ms())
    if job := await database.read(_open_job, workshop, policy):
        try:
            await _review_window(job, policy)
        except MissingEvidenceError as error:
            message = "Evidence went while it was in use. The review goes on without it."
            raise WaitingError(error.code, message, workshop.now_ms() + _RETRY_MS) from None
    return job is not None


def _must_rest(tx: Connection, policy: Policy) -> bool:
    contract = load_contract(tx, policy.organization_id, policy.config.evaluation_contract_id)
    return contract.state != "active" or release_in_flight(tx, policy.endpoint_id) is not None


def _begin(tx: Connection, policy: Policy, now_ms: int) -> None:
    require_running(tx, policy)
    queue = read_queue(tx, policy.id)
    if (window := queue.due) and move_window(tx, window.id, "queued", "reviewing"):
        judge, owner = current_judge(tx, policy), policy.organization_id
        begin_review(tx, Review(window.id, owner, policy.id, window.member_ids, judge, now_ms))
        save_pace(tx, policy.id, replace(queue.pace, reviewing=window.id))


def _open_job(tx: Connection, workshop: Workshop, policy: Policy) -> ReviewJob | None:
    queue = read_queue(tx, policy.id)
    review = find_review(tx, queue.pace.reviewing) if queue.pace.reviewing else None
    if review is None:
        return None
    # Nobody may ever reconcile a call, or mend a binding that the policy has stopped using.
    given_up: tuple[type[LedgerError], ...] = ()
    if _has_been_overtaken(queue, review):
        given_up += (UncertainCallError, MissingEvidenceError)
    if review.judge != current_judge(tx, policy):
        given_up += (ProviderBusyError,)
    ask = workshop.calls.asker(payer_of(policy), _job_id(review))
    return ReviewJob(workshop, review, recording(workshop.database, review.id, ask), given_up)


def _has_been_overtaken(queue: Queue, review: Review) -> bool:
    newer = [each for each in queue.recent if each.frozen_at_ms > review.started_at_ms]
    return len(newer) == BACKLOG_WINDOWS


async def _review_window(job: ReviewJob, policy: Policy) -> None:
    workshop, review = job.workshop, job.review
    database = workshop.database
    in_force = await database.read(
        load_in_force, workshop.keys, workshop.trusted, policy, workshop.now_ms()
    )
    nomination = None
    if checkpoint := await review_into_atlas(job, in_force.brief):
        basis = await database.read(
            load_basis, workshop, policy, review, checkpoint, in_force.baseline
        )
        nomination = Nomination(job, policy, checkpoint, in_force, basis)
        await nomination.run()
    outcome = await database.read(_read_outcome, workshop, policy, review)
    await database.write(_end, policy, review, nomination, outcome)


def _read_outcome(
    tx: Connection, workshop: Workshop, policy: Policy, review: Review
) -> ReviewOutcome:
    window = load_window(tx, policy.id, review.id)
    kinds = sample_kinds(tx, workshop.keys, policy, window, workshop.now_ms())
    review_microusd = sum(each.cost_microusd for each in load_subcalls(tx, review.id))
    rest = longest_rest(review_microusd, serving_cost_microusd(tx, window.member_ids))
    return ReviewOutcome(frozenset(), False, frozenset(kinds), rest)


def _end(
    tx: Connection,
    policy: Policy,
    review: Review,
    nomination: Nomination | None,
    outcome: ReviewOutcome,
) -> None:
    if nomination:
        submitted = nomination.submit(tx) == "submitted"
        outcome = replace(outcome, faults=nomination.faults_worth_mending, submitted=submitted)
    forget(tx, _job_id(review))
    move_window(tx, review.id, "reviewing", "reviewed" if nomination else "failed")
    queue = read_queue(tx, policy.id)
    pace = queue.pace.after_review(outcome, queue.newest)
    save_pace(tx, policy.id, replace(pace, failed_windows=pace.failed_windows + (not nomination)))


def _job_id(review: Review) -> str:
    return f"review:{review.id}"
