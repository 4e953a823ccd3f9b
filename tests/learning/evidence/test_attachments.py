import base64
import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import delete, update

from learning.evidence import attachments as module
from learning.evidence.members import MissingEvidenceError
from learning.evidence.sheets import SHEET_BYTES
from learning.evidence.tables import attachments, sheets
from ledger.errors import ConflictError, TooLargeError
from tests.learning.archive import embedded, picture

IMAGE = random.Random(1).randbytes(100_000)
DATA = base64.b64encode(IMAGE).decode()


async def test_an_attachment_is_stored_once_and_goes_with_its_last_request(archive):
    reply = b'{"candidates":[{"content":{"parts":[{"inlineData":{"data": "%b"}}]}}]}'
    calls = [archive.call(picture(DATA, text), reply=reply % DATA.encode()) for text in "abc"]
    ids = await archive.take(*calls[:2]) + await archive.take(calls[2])
    assert len(IMAGE) < (await archive.progress()).kept_bytes < len(IMAGE) + 2_000

    for run_id, text in zip(ids, "abc", strict=True):
        kept = await archive.content(run_id)
        assert (kept.request, kept.reply) == (picture(DATA, text), reply % DATA.encode())
        await archive.withdraw(run_id=run_id)
    assert ((await archive.progress()).kept_bytes, await archive.sheet_count()) == (0, 0)


@embedded
async def test_an_image_is_one_content_group_in_any_base64(archive):
    requests = [
        picture(DATA),
        picture(DATA).replace(b"/", b"\\/"),
        picture(base64.urlsafe_b64encode(IMAGE).decode()),
        picture(DATA.replace("+", "-")),
        picture("A" + DATA[1:]),
        # Its spare bits are set, so decoding would lose them.
        picture(DATA[:-3] + "B=="),
        picture(DATA.rstrip("=")),
    ]
    ids = await archive.take(*map(archive.call, requests))
    found = [member.content_group for member in await archive.members(ids)]
    assert set(found[:4]) == {found[0]} != {found[4]}
    assert [(await archive.content(each)).request for each in ids] == requests


@embedded
async def test_an_attachment_that_was_stored_as_text_is_read_beside_a_decoded_copy(
    archive, monkeypatch
):
    def as_version_0_2_did(keys, data, start, end):
        return module._as_written(keys, data[start:end])

    with monkeypatch.context() as patch:
        patch.setattr(module, "_attachment", as_version_0_2_did)
        ids = await archive.take(archive.call(picture(DATA)))
    ids += await archive.take(archive.call(picture(DATA)))

    assert len({member.content_group for member in await archive.members(ids)}) == 1
    for run_id in ids:
        assert (await archive.content(run_id)).request == picture(DATA)
        await archive.withdraw(run_id=run_id)
    assert await archive.sheet_count() == 0


PIECES = st.sampled_from([b'"data":"', b'"data" : "', b'"', b"\\", b"A" * 4096, b"B" * 4095, b"-"])


@embedded
@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(PIECES, min_size=1).map(b"".join))
async def test_any_bytes_come_back_exactly(archive, text):
    text = b'"data":"' + text
    (run_id,) = await archive.take(archive.call(text, reply=text * 2))
    kept = await archive.content(run_id)
    assert (kept.request, kept.reply) == (text, text * 2)


@pytest.mark.parametrize(
    "damage",
    [delete(attachments), delete(sheets), update(sheets).values(data=b"x" * SHEET_BYTES)],
    ids=["no attachment", "no sheets", "other bytes"],
)
@embedded
async def test_missing_or_changed_content_is_refused_and_never_made_up(archive, damage):
    (run_id,) = await archive.take(archive.call(picture(DATA)))
    await archive.execute(damage)
    with pytest.raises(MissingEvidenceError, match="damaged"):
        await archive.content(run_id)


@embedded
async def test_only_media_within_the_consent_is_kept(archive):
    await archive.change_consent(allowed_mime_types=("image/png",), max_image_bytes=len(IMAGE))
    too_large = picture(base64.b64encode(IMAGE + b"!").decode())
    other_type = picture("AAAA", mime_type="audio/wav")
    ids = await archive.take(*map(archive.call, (picture(DATA), too_large, other_type)))

    assert [member.id for member in await archive.members(ids)] == ids[:1]
    assert (await archive.progress()).not_stored == {"outside_consent": 2}
    with pytest.raises(TooLargeError):
        await archive.admit(archive.submission(too_large))
    with pytest.raises(ConflictError, match="MIME"):
        await archive.admit(archive.submission(other_type))


@embedded
async def test_media_in_a_request_too_tangled_to_read_needs_a_consent_to_any_type(archive):
    tangled = picture("A" * 5_000, text="[" * 200_001, mime_type="audio/wav")
    assert (await archive.admit(archive.submission(tangled))).not_replayable == "unreadable"
    await archive.change_consent(allowed_mime_types=("image/png",))
    with pytest.raises(ConflictError, match="MIME type"):
        await archive.admit(archive.submission(tangled))
