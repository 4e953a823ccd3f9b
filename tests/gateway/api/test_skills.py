import pytest

from wire.skill import MAX_SKILL_BYTES


@pytest.fixture
def skills(first):
    return f"/endpoints/{first.endpoint_id}/skills"


async def test_a_rollback_serves_the_earlier_skill_and_is_on_record(admin, skills):
    for text in ("One.", "Two.", "Three."):
        await admin.ok("POST", skills, {"text": text})
    assert (await admin.ok("POST", f"{skills}/rollback"))["serving"]["text"] == "Two."
    assert [s["state"] for s in await admin.items(skills)] == ["revoked", "published", "superseded"]
    events = await admin.items(f"{skills}/events")
    assert [(e["kind"], e["revision"]) for e in events[:2]] == [("restored", 2), ("revoked", 3)]

    cleared = await admin.ok("POST", f"{skills}/rollback", {"toRevision": 0})
    assert cleared == {"revokedRevisions": [2, 1], "serving": None}
    await admin.refused(409, "POST", f"{skills}/rollback")


async def test_the_largest_skill_fits_even_when_every_byte_is_escaped(admin, skills):
    await admin.ok("POST", skills, {"text": "\x01" * MAX_SKILL_BYTES})
    error = await admin.refused(400, "POST", skills, {"text": "a" * (MAX_SKILL_BYTES + 1)})
    assert str(MAX_SKILL_BYTES) in error["message"]
