import random
from collections import Counter

import pytest
from sqlalchemy import func, select

from learning.evidence import lanes
from learning.evidence.tables import evidence, groups
from ledger.errors import ConflictError
from tests.learning.archive import chat, embedded


async def usable_held_out(archive):
    members = await archive.members([row.id for row in await archive.rows(select(evidence))])
    return [member for member in members if member.lane == "held_out"]


@pytest.mark.parametrize("sessions", [True, False])
@embedded
async def test_lanes_fill_when_half_of_all_chats_open_with_the_same_words(archive, sessions):
    openings, follow_ups = [], []
    for number in range(1_000):
        session = f"chat-{number}" if sessions else None
        opening = "Hi" if number % 2 else f"Where is order {number}?"
        openings.append(archive.call(chat(opening), session))
        follow_ups.append(archive.call(chat(opening, f"Answer {number}", "Thanks"), session))
    await archive.take(*openings)
    later = await archive.lanes(await archive.take(*follow_ups))

    # Six standard deviations either side of a fifth.
    for same_opening in (later[1::2], later[::2]):
        assert 46 < Counter(same_opening)["held_out"] < 154
        assert set(same_opening) == {"learning", "held_out"}
    assert len(await archive.windows()) >= 10
    assert len({member.conversation for member in await usable_held_out(archive)}) >= 100


@embedded
async def test_a_conversation_keeps_one_lane(archive):
    texts = ["a", "b", "c", "d", "e"]
    by_session = [archive.call(chat(*texts[:end]), "ours") for end in (1, 3, 5)]
    by_opening = [archive.call(chat("z", *texts[1:end])) for end in (3, 5)]
    for calls in (by_session, by_opening):
        members = await archive.members(await archive.take(*calls))
        assert len({(member.conversation, member.lane) for member in members}) == 1


@pytest.mark.parametrize(
    ("first_lane", "other"), [("learning", "held_out"), ("held_out", "learning")]
)
async def test_equal_requests_are_each_kept_and_never_cross_lanes(archive, first_lane, other):
    ids = await archive.take(*(archive.call(chat("a"), lane=n) for n in (first_lane, other)))
    ids += await archive.take(archive.call(chat("a"), lane=first_lane))
    ids.append((await archive.admit(archive.submission(chat("a"), archive.session(other)))).id)

    assert await archive.lanes(ids) == [first_lane, "unused", first_lane, "unused"]
    assert len({member.content_group for member in await archive.members(ids)}) == 1
    assert [(await archive.content(each)).request for each in ids] == [chat("a")] * 4


async def test_a_held_out_turn_that_a_learning_request_repeats_is_not_used(archive):
    before, untouched = await archive.take(
        archive.call(chat("a"), lane="held_out"), archive.call(chat("b"), lane="held_out")
    )
    await archive.take(*(archive.call(chat(t, "answer", "more"), lane="learning") for t in "aac"))
    after = await archive.take(*(archive.call(chat(text), lane="held_out") for text in "ac"))

    assert await archive.lanes([before, *after]) == ["unused"] * 3
    assert [member.id for member in await usable_held_out(archive)] == [untouched]
    assert (await archive.progress()).repeated_held_out_groups == 1


@embedded
async def test_every_earlier_turn_is_exposed_whichever_requests_brought_them(archive):
    texts = list("abcdefg")
    held_out = await archive.take(
        *(archive.call(chat(*texts[:n]), lane="held_out") for n in (1, 5))
    )
    for length in (3, 7):
        await archive.take(archive.call(chat(*texts[:length]), lane="learning"))
    assert await archive.lanes(held_out) == ["unused"] * 2


async def test_calibration_claims_only_unseen_content_and_keeps_it(archive):
    await archive.take(*(archive.call(chat(n), lane=n) for n in ("learning", "held_out")))
    for seen in ("learning", "held_out"):
        with pytest.raises(ConflictError, match="already been used"):
            await archive.admit(archive.submission(chat(seen), calibration=True))

    reference = await archive.admit(archive.submission(chat("new"), calibration=True))
    later = await archive.take(archive.call(chat("new"), lane="learning"))
    assert await archive.lanes([reference.id, *later]) == ["calibration", "unused"]
    assert (await archive.progress()).partial_batch == 1


async def test_groups_keep_their_lanes_as_they_move_to_the_large_table(archive, monkeypatch):
    monkeypatch.setattr(lanes, "_MOVE_ONE_IN", 1)
    requests = [archive.question() for _ in range(200)]
    for start in range(0, 200, 20):
        await archive.take(*(archive.call(r, lane="learning") for r in requests[start:][:20]))
    random.Random(1).shuffle(requests)
    again = await archive.take(*(archive.call(each, lane="held_out") for each in requests))

    assert (await archive.rows(select(func.count()).select_from(groups)))[0][0] >= 10
    assert set(await archive.lanes(again)) == {"unused"}


@embedded
async def test_endpoints_share_no_hashes(archive, neighbour):
    ours, theirs = await archive.take(*(a.call(chat("a"), "s") for a in (archive, neighbour)))
    (one,), (other,) = await archive.members([ours, theirs]), await neighbour.members([theirs])
    assert one.content_group != other.content_group
    assert one.conversation != other.conversation
