import asyncio

from ledger.replies.store import Claim, expire_replies, make_claim, read_claim, release_claims
from tests.ledger.books import PromptWriter, answered, record_of

EXPIRY_MS = 1_000


def claim(run_id, key=b"key", journal_id="journal", expires_at_ms=EXPIRY_MS):
    return Claim("endpoint", key, b"request", run_id, journal_id, expires_at_ms)


async def test_racing_claims_all_learn_of_one_winner(database):
    stood = await asyncio.gather(*(database.write(make_claim, claim(run), 0) for run in "abcdef"))
    assert len({each.run_id for each in stood}) == 1


async def test_a_key_is_free_again_once_it_is_released_or_expired(database):
    await database.write(make_claim, claim("a"), 0)
    await database.write(release_claims, ["a"])
    assert (await database.write(make_claim, claim("b"), 0)).run_id == "b"
    later = claim("c", expires_at_ms=2 * EXPIRY_MS)
    assert (await database.write(make_claim, later, EXPIRY_MS - 1)).run_id == "b"
    assert (await database.write(make_claim, later, EXPIRY_MS)).run_id == "c"

    assert await database.write(expire_replies, EXPIRY_MS) == 0
    assert await database.write(expire_replies, 2 * EXPIRY_MS) == 1


async def test_after_a_crash_only_a_call_that_never_left_frees_its_key(books, database):
    writer = PromptWriter(books.root, 2**30)
    runs = {b"ended": books.run(), b"cut": books.run(), b"unsent": books.run()}
    for key, run in runs.items():
        await database.write(make_claim, claim(run.id, key, writer.id), 0)
    writer.open_run(record_of(runs[b"cut"]))
    writer.open_run(record_of(runs[b"ended"]))
    writer.close_run_with_content(record_of(answered(runs[b"ended"], 1), reply=b"sealed"))
    writer.close()

    await books.drain()

    ended, cut, unsent = [await database.read(read_claim, "endpoint", key) for key in runs]
    assert (ended.sealed, cut.sealed, unsent) == (b"sealed", b"", None)


async def test_a_lost_journal_frees_no_key(books, database):
    await database.write(make_claim, claim("a"), 0)
    await books.give_up()
    assert (await database.read(read_claim, "endpoint", b"key")).sealed == b""
