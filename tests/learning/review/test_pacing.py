import msgspec
import pytest

from learning.calls.leases import any_due
from learning.review.pacing import (
    EAGER_CANDIDATES,
    VALIDATION_REVIEWS,
    Pace,
    ReviewOutcome,
    longest_rest,
)
from learning.review.queue import read_queue, save_pace
from tests.learning.archive import embedded
from tests.learning.review.bench import MODEL


def reviews_among(windows, rest, *, alarm=None, faults=frozenset()):
    """The numbers of the windows that get reviewed."""
    pace, reviewed = Pace(), []
    for number in range(1, windows + 1):
        pace = msgspec.structs.replace(pace, alarm=alarm)
        if not pace.windows_to_wait(number):
            reviewed.append(number)
            pace = pace.after_review(ReviewOutcome(faults, bool(faults), frozenset(), rest), number)
    return reviewed


@pytest.mark.parametrize("alarm", [None, "bad_feedback"])
@pytest.mark.parametrize("times_serving", [0.01, 0.5, 3, 40, 300])
def test_a_healthy_application_settles_at_its_share_whatever_review_costs(times_serving, alarm):
    rest = longest_rest(int(1_000 * times_serving), 1_000)
    *_, before, last = reviews_among(5 * (rest + 1), rest, alarm=alarm)
    assert times_serving / (last - before) <= 0.03


def test_the_rest_doubles_and_is_put_off_while_candidates_may_only_be_unlucky():
    assert reviews_among(40, 9) == [1, 2, 4, 8, 16, 26, 36]
    eager = list(range(1, EAGER_CANDIDATES + 1))
    assert reviews_among(21, 9, faults=frozenset("f")) == [*eager, 7, 9, 13, 21]


def test_candidates_that_keep_failing_rest_long_enough_to_pay_for_their_validations():
    *_, before, last = reviews_among(1_000, 9, faults=frozenset("f"))
    assert last - before == 10 * (1 + VALIDATION_REVIEWS)


async def rest_long(bench):
    """As if many reviews of this traffic had found nothing."""
    await bench.review()
    pace = (await bench.database.read(read_queue, bench.policy.id)).pace
    # Seven calls at 100 micro-USD are 3% of 18.7 windows, each of 125 requests at 10.
    assert pace.longest_rest_windows == 18
    pace = msgspec.structs.replace(pace, quiet_reviews=6)
    await bench.database.write(save_pace, bench.policy.id, pace)


async def test_the_newest_window_goes_first_and_those_left_behind_are_skipped(bench):
    await bench.archive.fill(400)
    await bench.fill(windows=2)
    while await bench.advance():
        pass
    assert await bench.states() == ["skipped"] * 2 + ["queued"] * 2 + ["reviewed"] * 2
    assert (await bench.items("receipts"))[1].version == 1
    assert (await bench.section("results", 0)).limitations == {"not_reviewed": 100}
    progress = await bench.progress()
    assert (progress.skipped_windows, progress.queued_windows) == (2, 2)
    assert "about 250 more" in (await bench.blockers())["review_resting"].next_step


async def test_bad_feedback_ends_a_rest_and_praise_does_not(bench):
    await rest_long(bench)
    ids = await bench.fill()
    assert not await bench.advance()
    await bench.archive.give_feedback(ids[0], score=1, comment="Thanks.")
    assert not await bench.advance()
    assert not await bench.database.read(any_due, ["policy"], bench.clock())
    await bench.archive.give_feedback(ids[1], score=0)
    assert await bench.database.read(any_due, ["policy"], bench.clock())
    assert await bench.advance()
    assert await bench.states() == ["reviewed"] * 2


@embedded
async def test_a_new_model_or_instruction_ends_a_rest(bench):
    await rest_long(bench)
    for name, model, wakes in [
        (b"Outfitters2027", MODEL, False),
        (b"Boats", MODEL, True),
        (b"Boats", "gemini-2.5-pro", True),
        # After two alarms for nothing, the third must wait.
        (b"Bicycles", MODEL, False),
    ]:
        calls = [bench.call(each.replace(b"Outfitters", name)) for each in bench.requests(100)]
        for run, _ in calls:
            run.model = model
        await bench.archive.take(*calls)
        assert await bench.advance() == wakes
