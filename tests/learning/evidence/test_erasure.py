import asyncio
import contextlib
import random
import sqlite3

import pytest
from sqlalchemy import select, update

from learning.evidence import erasure, sheets, sweep, upkeep
from learning.evidence.members import MissingEvidenceError
from learning.evidence.replies import is_reply_withdrawn
from learning.evidence.retention import GATHERING_MS, find_overdue, trim_store
from learning.evidence.stores import save_stores
from learning.evidence.tables import feedback, windows
from learning.policies.consents import withdraw_consent
from ledger.clock import DAY_MS, now_ms
from ledger.errors import InvalidError, NotFoundError
from ledger.replies.store import Claim, make_claim
from ledger.replies.tables import replies
from ledger.runs.ids import new_run_id
from tests.learning.archive import chat, embedded
from tests.ledger.books import OPERATOR, answered

SCOPES = ["run", "session", "endpoint", "consent"]


async def withdraw(archive, scope, run_id):
    if scope == "consent":
        consent_id = archive.policy.config.evidence_policy_id
        await archive.database.write(withdraw_consent, OPERATOR, archive.place[0], consent_id)
    else:
        targets = {"run": {"run_id": run_id}, "session": {"session_id": "ours"}}
        await archive.withdraw(**targets.get(scope, {"everything": True}))


async def keep_reply(archive, run_id, session="ours"):
    claim = Claim(
        *(archive.endpoint_id, run_id.encode(), b"", run_id, None, now_ms() + DAY_MS, b"r"),
        session_key=archive.endpoint_keys.session_key(session),
    )
    return await archive.database.write(make_claim, claim, now_ms())


async def kept_replies(archive):
    return {row.run_id for row in await archive.rows(select(replies)) if row.sealed}


def files(settings):
    return b"".join(path.read_bytes() for path in settings.data_dir.glob("*.db*"))


@pytest.mark.parametrize("scope", SCOPES)
async def test_a_withdrawal_erases_content_replies_and_feedback(archive, neighbour, scope):
    ids = await archive.take(archive.call(session="ours"), archive.call(session="other"))
    (theirs,) = await neighbour.take(neighbour.call(session="ours"))
    for run_id, session in zip(ids, ("ours", "other"), strict=True):
        await keep_reply(archive, run_id, session)
        await archive.give_feedback(run_id, comment="Wrong.")
    hashes = [member.source_hash for member in await archive.members(ids)]
    await withdraw(archive, scope, ids[0])

    left = ids[1:] if scope in ("run", "session") else []
    assert await archive.limitations(ids) == ["withdrawn", None if left else "withdrawn"]
    assert await archive.feedback(ids[0]) is None
    await archive.sweep()
    assert await kept_replies(archive) == set(left)
    assert [row.run_id for row in await archive.rows(select(feedback))] == left
    assert (await archive.progress()).erased == {"withdrawn": 2 - len(left)}
    assert [member.source_hash for member in await archive.members(ids)] == hashes
    assert (await neighbour.content(theirs)).session_id == "ours"


@pytest.mark.parametrize("scope", SCOPES)
async def test_a_journals_backlog_does_not_bring_it_back(archive, scope):
    waiting = archive.call(session="ours")
    run_id = waiting[0].id
    await archive.give_feedback(run_id, comment="Wrong.")
    await withdraw(archive, scope, run_id)
    await archive.sweep()
    await keep_reply(archive, run_id)
    await archive.take(waiting)

    progress = await archive.progress()
    assert (progress.requests, progress.not_stored) == (0, {"withdrawn": 1})
    assert (await kept_replies(archive), await archive.sheet_count()) == (set(), 0)


@pytest.mark.parametrize("scope", SCOPES)
async def test_a_kept_reply_is_withheld_before_its_erasure(archive, neighbour, monkeypatch, scope):
    async def withheld():
        read = archive.database.read
        return [await read(is_reply_withdrawn, archive.organization_id, each) for each in claims]

    monkeypatch.setattr(sweep, "_advance", lambda tx, store, _: save_stores(tx, [store]))
    claims = []
    for source, session in ((archive, "ours"), (archive, "other"), (neighbour, "ours")):
        (run_id,) = await source.take(source.call(session=session))
        claims.append(await keep_reply(source, run_id, session))
    assert await withheld() == [False] * 3
    await withdraw(archive, scope, claims[0].run_id)
    assert len(await kept_replies(archive)) == 3
    assert await withheld() == [True, scope in ("endpoint", "consent"), False]


@pytest.mark.parametrize("scope", ["run", "session", "endpoint"])
@pytest.mark.parametrize("in_journal", [True, False])
async def test_a_kept_reply_is_withdrawn_even_with_no_evidence(archive, scope, in_journal):
    run, record = archive.call(evidence=None)
    record.reply = b"r"
    if in_journal:
        await withdraw(archive, scope, run.id)
    await keep_reply(archive, run.id)
    await archive.take((run, record))
    if not in_journal:
        assert await kept_replies(archive) == {run.id}
        await withdraw(archive, scope, run.id)
    assert await kept_replies(archive) == set()


@embedded
async def test_the_drain_stops_keeping_under_a_consent_that_it_had_been_using(archive):
    await archive.take(archive.call())
    await withdraw(archive, "consent", None)
    await archive.take(archive.call())
    progress = await archive.progress()
    assert (progress.requests, progress.not_stored) == (1, {"withdrawn": 1})


async def test_an_outboxs_backlog_is_refused_and_later_requests_are_kept(archive):
    stored, named, older = archive.submission(), archive.submission(), archive.submission()
    member = await archive.admit(stored)
    for item in (stored, named):
        await archive.withdraw(logical_request_id=item.logical_id)
    await archive.withdraw(session_id="ours")
    again = await archive.admit(stored)
    assert (again.id, again.limitation, await archive.sheet_count()) == (member.id, "withdrawn", 0)
    for item in (named, archive.submission(session="ours")):
        with pytest.raises(MissingEvidenceError):
            await archive.admit(item)

    done = await archive.withdraw(everything=True)
    with pytest.raises(MissingEvidenceError):
        await archive.admit(older)
    later = await archive.admit(archive.submission(completed_at_ms=done.requested_at_ms + 1))
    assert (await archive.content(later.id)).reply == b"{}"


async def test_a_new_consent_does_not_bring_back_an_outboxs_backlog(archive):
    async def later():
        await asyncio.sleep(0.002)
        return archive.submission()

    first_consent_id = archive.policy.config.evidence_policy_id
    delivered, waiting = await later(), await later()
    await later()
    await archive.change_consent()
    under_second = await later()
    await archive.admit(delivered)
    await archive.database.write(withdraw_consent, OPERATOR, archive.place[0], first_consent_id)
    await later()
    await archive.change(name="Renamed")

    with pytest.raises(MissingEvidenceError, match="withdrawn"):
        await archive.admit(waiting)
    assert (await archive.admit(under_second)).limitation is None


@pytest.mark.parametrize("target", [{"everything": True}, {"session_id": "ours"}], ids=str)
async def test_a_large_withdrawal_is_unreadable_at_once_and_erased_in_batches(
    archive, monkeypatch, target
):
    monkeypatch.setattr(sweep, "BATCH_MEMBERS", 10)
    monkeypatch.setattr(erasure, "BATCH_MEMBERS", 7)
    ids = await archive.take(*(archive.call(session="ours") for _ in range(45)))
    begun = await archive.withdraw(**target)
    assert (begun.status, begun.erased_requests) == ("erasing", 7)
    assert set(await archive.limitations(ids)) == {"withdrawn"}

    await archive.sweep()
    ended = await archive.withdrawal(begun)
    assert (ended.status, ended.erased_requests, await archive.sheet_count()) == ("erased", 45, 0)


@embedded
async def test_a_withdrawal_names_one_thing_of_its_own_endpoint(archive, neighbour):
    for target in ({}, {"session_id": "a", "everything": True}):
        with pytest.raises(InvalidError, match="exactly one"):
            await archive.withdraw(**target)
    (theirs,) = await neighbour.take(neighbour.call())
    for run_id in (theirs, new_run_id("another", now_ms()), "nonsense"):
        with pytest.raises(NotFoundError):
            await archive.withdraw(run_id=run_id)
    first = await neighbour.withdraw(run_id=theirs)
    assert await neighbour.withdraw(logical_request_id=f"managed:{theirs}") == first


@embedded
async def test_no_piece_of_erased_content_is_left_in_sqlites_files(archive, neighbour, settings):
    """Two endpoints in turn, and scattered erasures, make SQLite move rows between pages."""
    dice, pieces = random.Random(1), {f"private-{number}": [] for number in range(6)}
    for _ in range(8):
        for source in (archive, neighbour):
            sessions = dice.choices(list(pieces), k=40)
            calls = [source.call(chat("x" * dice.randrange(9_000)), each) for each in sessions]
            await source.take(*calls)
            for session, (_, record) in (
                zip(sessions, calls, strict=True) if source is archive else ()
            ):
                pieces[session] += [record.evidence[29:45], record.evidence[-32:-16]]

    for session, sealed in pieces.items():
        before = files(settings)
        # A few straddle two sheets.
        assert sum(piece in before for piece in sealed) > 0.9 * len(sealed)
        await archive.withdraw(session_id=session)
        await archive.sweep()
        after = files(settings)
        assert [piece for piece in (*sealed, session.encode()) if piece in after] == []


@embedded
@pytest.mark.parametrize("host_first", [True, False])
async def test_endpoints_that_share_a_sheet_each_erase_only_their_own(
    archive, neighbour, settings, monkeypatch, host_first
):
    owners = [neighbour, archive] if host_first else [archive, neighbour]
    before = [await each.take(each.call()) for each in (archive, neighbour)]
    monkeypatch.setattr(sheets, "MIN_HOSTED_BYTES", 1)
    calls = {each: each.call(chat(each.endpoint_id)) for each in owners}
    await archive.take(*calls.values())
    assert await archive.sheet_count() == len(before) + 1
    # The host's own strip goes on after the sheet that it shares.
    await neighbour.give_feedback(calls[neighbour][0].id, comment="Wrong.")

    for owner in owners:
        run, record = calls[owner]
        assert (await owner.content(run.id)).request == chat(owner.endpoint_id)
        assert record.evidence in files(settings)
        await owner.withdraw(everything=True)
        await owner.sweep()
        assert record.evidence[29:45] not in files(settings)
        assert (await owner.progress()).kept_bytes == 0
    assert await archive.sheet_count() == 0


@embedded
async def test_a_withdrawal_is_not_finished_while_a_reader_holds_the_log(archive, settings):
    run, record = archive.call()
    await archive.take((run, record))
    with contextlib.closing(sqlite3.connect(settings.sqlite_path)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM evidence").fetchall()
        begun = await archive.withdraw(run_id=run.id)
        await archive.sweep()
        assert (await archive.withdrawal(begun)).status == "erasing"
    await archive.sweep()
    assert (await archive.withdrawal(begun)).status == "erased"
    assert record.evidence[29:45] not in files(settings)


async def test_content_expires_at_its_consents_retention(archive):
    at_ms = now_ms()
    (long_kept,) = await archive.take(archive.call())
    await archive.change_consent(retention_days=2)
    (run_id,) = await archive.take(archive.call(run=answered(archive.run(at_ms=at_ms), 1)))
    await archive.give_feedback(run_id, score=0)
    end_ms = at_ms + 2 * DAY_MS

    assert (await archive.content(run_id, end_ms - 1)).reply == b"{}"
    assert await archive.database.read(find_overdue, end_ms + GATHERING_MS - 1) == []
    with pytest.raises(MissingEvidenceError, match="expired"):
        await archive.content(run_id, end_ms)
    assert not await upkeep.erase_overdue(archive.database, end_ms + GATHERING_MS)
    assert await archive.limitations([long_kept, run_id]) == [None, "expired"]
    assert await archive.rows(select(feedback)) == []


async def test_over_its_size_an_endpoint_loses_its_oldest_unreviewed_requests(archive):
    async def trim(max_bytes):
        while await archive.database.read(find_overdue, now_ms(), max_bytes):
            await archive.database.write(trim_store, archive.endpoint_id, now_ms(), max_bytes)
        return await archive.limitations(ids)

    def aged(age_ms):
        return archive.call(lane="learning", run=answered(archive.run(at_ms=start_ms - age_ms), 1))

    start_ms = now_ms()
    reference = archive.submission(calibration=True, completed_at_ms=start_ms - 1_000)
    ids = [(await archive.admit(reference)).id]
    ids += await archive.take(*map(aged, range(103, 0, -1)))
    await archive.execute(update(windows).values(state="reviewed"))
    size = (await archive.progress()).kept_bytes

    assert await trim(size) == [None] * 104
    assert await trim(size - 1) == [None] * 101 + ["evicted", None, None]
    assert await trim(200) == [None] + ["evicted"] * 103
