import asyncio

import msgspec
import pytest

from gateway.installation import open_installation
from learning.evidence.members import MissingEvidenceError
from ledger.errors import ConflictError, InvalidError, TooLargeError
from tests.learning.archive import Archive, chat, embedded
from tests.ledger.books import answered, refused


async def test_the_hundredth_request_queues_a_window_and_the_ninety_ninth_does_not(archive):
    ids = await archive.fill(99)
    await archive.fill(5, "held_out")
    assert await archive.windows() == []
    assert (await archive.progress()).partial_batch == 99

    ids += await archive.fill(1)
    (window,) = await archive.windows()
    assert (window.state, window.member_ids) == ("queued", ids)

    await archive.fill(150)
    progress = await archive.progress()
    assert (await archive.windows())[0] == window
    assert (progress.windows, progress.partial_batch, progress.requests) == (2, 50, 255)


async def test_windows_are_exactly_100_under_concurrent_intake(archive, settings, first):
    async def feed(source):
        ids = []
        for _ in range(4):
            ids += await source.take(*(archive.call(lane="learning") for _ in range(23)))
            item = archive.submission(session=archive.session("learning"))
            twins = await asyncio.gather(source.admit(item), archive.admit(item))
            ids += {twin.id for twin in twins}
        return ids

    async with open_installation(settings) as another_host:
        other = await Archive.open(another_host, first)
        fed = await asyncio.gather(*map(feed, [archive, other] * 3))

    windows = await archive.windows()
    members = {each for window in windows for each in window.member_ids}
    assert [(w.number, len(w.member_ids)) for w in windows] == [(n, 100) for n in range(1, 6)]
    assert len(members) == 500
    assert members < {each for ids in fed for each in ids}
    assert (await archive.progress()).partial_batch == 6 * 4 * 24 - 500


@embedded
async def test_a_failed_request_is_a_member_and_validation_traffic_is_not(archive):
    replay = answered(archive.run(category="validation_replay"), 1)
    calls = [archive.call(lane="learning", run=run) for run in (refused(archive.run()), replay)]
    (member,) = await archive.members(await archive.take(*calls))
    assert (member.status, member.logical_request_id) == ("failed", f"managed:{member.id}")
    assert (await archive.progress()).partial_batch == 1


@embedded
async def test_a_member_names_a_skill_only_if_it_was_sent(archive):
    runs = [answered(archive.run(skill_hash="sha256:x"), 1) for _ in range(2)]
    runs[0].attempts[0].skill_sent = True
    members = await archive.members(await archive.take(*(archive.call(run=run) for run in runs)))
    assert [member.skill_hash for member in members] == ["sha256:x", None]


async def test_a_pause_keeps_the_partial_batch_and_a_new_version_starts_another(archive):
    await archive.fill(60)
    await archive.change(state="paused")
    with pytest.raises(ConflictError, match="paused"):
        await archive.admit(archive.submission())
    await archive.change(state="enabled")
    await archive.fill(70)
    late = archive.call(lane="learning")
    await archive.change_consent()
    assert (await archive.progress()).partial_batch == 0

    newer = await archive.fill(50)
    await archive.take(late)
    newer += await archive.fill(50)
    old, new = await archive.windows()
    assert (old.policy_version, new.policy_version, new.member_ids) == (1, 2, newer)


async def test_a_redelivery_counts_once_and_other_content_conflicts(archive):
    item = archive.submission(chat("a"))
    first = await archive.admit(item)
    assert await archive.admit(item) == first
    with pytest.raises(ConflictError, match="other content"):
        await archive.admit(archive.submission(chat("b"), logical_id=item.logical_id))
    assert (await archive.progress()).requests == 1


@embedded
async def test_the_gateways_own_namespace_is_refused(archive):
    with pytest.raises(InvalidError, match="managed:"):
        await archive.admit(archive.submission(logical_id="managed:1"))


@embedded
async def test_an_exchange_can_have_20_mib_and_no_more(archive):
    fits = chat("a").ljust(20 * 1024 * 1024 - len(b"{}"))
    member = await archive.admit(archive.submission(fits))
    assert (await archive.content(member.id)).request == fits
    with pytest.raises(TooLargeError):
        await archive.admit(archive.submission(fits + b" "))


@embedded
async def test_progress_counts_each_reason_that_a_request_cannot_be_replayed(archive):
    await archive.admit(archive.submission(hashes_only=True))
    await archive.take(archive.call(), *(archive.call(chat(t, cachedContent="c")) for t in "ab"))
    assert (await archive.progress()).not_replayable == {"hashes_only": 1, "cached_content": 2}


async def test_bad_evidence_never_holds_up_a_drain(archive):
    stranger = answered(archive.run(organization_id="nobody", endpoint_id="nowhere"), 1)
    sound = archive.call()
    ids = await archive.take(
        archive.call(evidence=b"x"),
        archive.call(evidence=sound[1].evidence),
        archive.call(evidence_terms=b"\xc1"),
        archive.call(evidence_terms=msgspec.msgpack.encode(["policy", 1, "no consent"])),
        archive.call(run=stranger),
        archive.call(b"\0 not JSON"),
        sound,
    )
    assert [member.id for member in await archive.members(ids)] == ids[-2:]
    assert (await archive.progress()).not_stored == {"damaged": 3, "withdrawn": 1}


async def test_a_window_shows_what_is_withdrawn_and_keeps_its_members(archive):
    ids = await archive.fill(100)
    (frozen,) = await archive.windows()
    await archive.withdraw(run_id=ids[3])
    detail = await archive.window(frozen.id)
    assert detail.limitations == {"withdrawn": 1}
    assert [member.id for member in detail.members if member.limitation] == [ids[3]]
    with pytest.raises(MissingEvidenceError, match="withdrawn"):
        await archive.content(ids[3])

    await archive.withdraw(everything=True)
    assert await archive.windows() == [
        msgspec.structs.replace(frozen, state="expired", erased_members=100)
    ]


@embedded
async def test_a_request_withdrawn_from_a_partial_batch_is_in_no_window(archive):
    ids = await archive.fill(99)
    await archive.withdraw(run_id=ids[0])
    ids += await archive.fill(2)
    (window,) = await archive.windows()
    assert (window.member_ids, window.erased_members) == (ids[1:], 0)
