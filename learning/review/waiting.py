"""Where a policy's review stands, and what it is waiting for."""

from collections.abc import Iterator

from sqlalchemy import Connection, func, select

from learning.evidence.lanes import HELD_OUT_ONE_IN
from learning.evidence.progress import read_progress
from learning.evidence.windows import WINDOW_SIZE
from learning.policies.blockers import Blocker
from learning.policies.policy import Policy
from learning.release.gates import COHORT_SIZE
from learning.release.release import release_in_flight
from learning.review.candidates import Attempt, load_attempts
from learning.review.checkpoints import find_head
from learning.review.queue import Queue, read_queue
from learning.review.tables import results
from ledger.database.rows import View


class ReviewProgress(View, frozen=True):
    # The review count: requests that accepted checkpoints cover.
    reviewed_requests: int
    # One for each reviewed window.
    atlas_version: int
    open_families: int
    queued_windows: int
    skipped_windows: int
    failed_windows: int
    reviewing_window_id: str | None


def read_review_progress(tx: Connection, policy: Policy) -> ReviewProgress:
    queue, head = read_queue(tx, policy.id), find_head(tx, policy.organization_id, policy.id)
    return ReviewProgress(
        reviewed_requests=head.total_covered_requests if head else 0,
        atlas_version=head.version if head else 0,
        open_families=len(head.open_families) if head else 0,
        queued_windows=len(queue.queued),
        skipped_windows=queue.pace.skipped_windows,
        failed_windows=queue.pace.failed_windows,
        reviewing_window_id=queue.pace.reviewing,
    )


def review_blockers(tx: Connection, policy: Policy) -> list[Blocker]:
    queue, head = read_queue(tx, policy.id), find_head(tx, policy.organization_id, policy.id)
    if release_in_flight(tx, policy.endpoint_id):
        return [_rests_for_release()] if queue.queued else []
    attempts = load_attempts(tx, head.review_id) if head else []
    return [_of_queue(tx, policy, queue), *(_of_candidate(attempts[-1]) if attempts else ())]


def _rests_for_release() -> Blocker:
    return Blocker(
        "review_rests_for_release",
        "review",
        "Review rests while a candidate is on its way to release.",
        "Nothing: it goes on from the newest window once the release is decided.",
    )


def _of_queue(tx: Connection, policy: Policy, queue: Queue) -> Blocker:
    pace, filled = queue.pace, read_progress(tx, policy).partial_batch
    if pace.reviewing or queue.due:
        counted = select(func.count()).select_from(results).filter_by(review_id=pace.reviewing)
        message = f"Window {pace.reviewing} has {tx.scalar(counted)} of its {WINDOW_SIZE} results."
        return Blocker(
            "windows_unreviewed",
            "review",
            message if pace.reviewing else f"Queued windows: {len(queue.queued)}.",
            "Nothing, unless another blocker holds review up. A window's `receipts` section shows "
            "its progress.",
        )
    windows = max(pace.windows_to_wait(queue.newest), 1)
    requests = (windows * WINDOW_SIZE - filled) * HELD_OUT_ONE_IN // (HELD_OUT_ONE_IN - 1)
    if pace.windows_to_wait(queue.newest):
        return Blocker(
            "review_resting",
            "review",
            "The last reviews found nothing new, so review rests to keep its cost down.",
            f"It goes on after about {requests:,} more requests, or sooner on bad feedback or a "
            "new model or instruction.",
        )
    return Blocker(
        "awaiting_traffic",
        "review",
        f"The next window has {filled} of its {WINDOW_SIZE} requests.",
        f"Send about {requests} more: a fifth of traffic is held out.",
    )


def _of_candidate(attempt: Attempt) -> Iterator[Blocker]:
    read_it = "Read the window's `candidates` section. The next review proposes afresh."
    if attempt.outcome == "too_rare" and attempt.prospect:
        gain, wins = attempt.prospect.gates
        yield Blocker(
            "faults_too_rare",
            "validation",
            "The faults found are too rare to clear the gates. Were they all mended, "
            f"{wins.observed or 0:.3g} requests in {COHORT_SIZE} would improve and the mean score "
            f"would rise by {gain.observed or 0:.3g}. "
            f"A release needs {wins.threshold:g} and {gain.threshold:g}.",
            "Mend them in the application or with `skill publish`. `learning atlas` lists them.",
        )
    elif attempt.outcome == "screened_out":
        causes = ", ".join(sorted(set(attempt.objections.values())))
        message = f"Screening refused the proposed rules: {causes}."
        yield Blocker("candidate_screened_out", "validation", message, read_it)
    elif attempt.outcome == "failed_trial":
        message = "The proposed rules mended too few of the failures that they were tried on."
        yield Blocker("candidate_failed_trial", "validation", message, read_it)
    elif attempt.cause == "no_representative_traffic":
        yield Blocker(
            attempt.cause,
            "validation",
            "No request of the last reviewed window was replayable and within the evidence "
            "contract.",
            "If the traffic has changed for good, update `validationEvidenceContract`.",
        )
    elif attempt.cause == "served_by_another_skill":
        yield Blocker(
            attempt.cause,
            "validation",
            "The last reviewed window was not served with the skill that was in force at its "
            "review, as happens after a release or a rollback.",
            "Nothing: the next review reads newer requests.",
        )
