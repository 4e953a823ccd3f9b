import asyncio
from unittest import mock

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import func, update

from learning.evidence.sink import RunSink
from learning.skills import signing
from learning.skills.events import list_events, record_verification_failure
from learning.skills.publishing import list_skills, publish_skill, roll_back_skill
from learning.skills.signing import SKILL_LIFETIME_MS, Signer, renew_skills
from learning.skills.tables import skills
from ledger.accounts.actors import Actor
from ledger.clock import DAY_MS
from ledger.errors import ConflictError, ForbiddenError, InvalidError
from tests.learning.archive import embedded
from tests.ledger.books import OPERATOR, Books, answered, record_of, refused
from wire.skill import MAX_SKILL_BYTES, TrustedKeys


def new_signer(*also_trusted):
    key = Ed25519PrivateKey.generate()
    keys = [key, *(signer.key for signer in also_trusted)]
    return Signer(key, TrustedKeys(each.public_key() for each in keys))


class Shelf(Books):
    """One endpoint's skills, at a time that the test sets."""

    def __init__(self, database, tenant):
        super().__init__(database, tenant, None)
        self.signer, self.at_ms = new_signer(), 0
        self.owner = self.organization_id, self.endpoint_id

    def publish(self, text, actor=OPERATOR):
        return self.database.write(publish_skill, actor, self.signer, *self.owner, text, self.at_ms)

    def roll_back(self, to_revision=None):
        arguments = OPERATOR, self.signer, *self.owner, self.at_ms, to_revision
        return self.database.write(roll_back_skill, *arguments)

    def renew(self):
        return renew_skills(self.database, self.signer, self.at_ms)

    async def states(self):
        """Oldest first."""
        arguments = OPERATOR, self.signer.trusted, *self.owner, self.at_ms
        return [each.state for each in await self.database.read(list_skills, *arguments)][::-1]

    async def events(self):
        return [each.kind for each in await self.database.read(list_events, OPERATOR, *self.owner)]


@pytest.fixture
async def shelf(database, first):
    shelf = Shelf(database, first)
    await shelf.publish("One.")
    await shelf.publish("Two.\nLines.")
    return shelf


async def test_publishing_the_served_skill_again_changes_nothing(shelf):
    for saved in ("Two.\r\nLines.\r\n", "\ufeffTwo.\nLines."):
        assert (await shelf.publish(saved)).revision == 2
    assert await shelf.states() == ["superseded", "published"]


@embedded
async def test_a_change_verifies_no_more_signatures_as_revisions_pile_up(shelf):
    with mock.patch.object(
        shelf.signer.trusted, "verify", wraps=shelf.signer.trusted.verify
    ) as spy:
        counts = set()
        for text in "abcd":
            spy.reset_mock()
            await shelf.publish(text)
            counts.add(spy.call_count)
    assert len(counts) == 1


async def test_racing_publishers_each_get_a_revision(shelf):
    published = await asyncio.gather(*(shelf.publish(text) for text in "abc"))
    assert {each.revision for each in published} == {3, 4, 5}


@embedded
async def test_publishing_needs_its_scope_and_text_of_a_size_that_can_be_served(shelf):
    with pytest.raises(ForbiddenError):
        await shelf.publish("x", Actor("dev", "developer", shelf.organization_id, ("skills:read",)))
    for text in (" \n", "a\0b", "é" * (MAX_SKILL_BYTES // 2 + 1)):
        with pytest.raises(InvalidError):
            await shelf.publish(text)
    assert (await shelf.publish("x" * MAX_SKILL_BYTES)).state == "published"


async def test_a_rollback_signs_its_target_afresh_and_never_returns_to_what_it_revoked(shelf):
    shelf.at_ms = SKILL_LIFETIME_MS
    assert await shelf.states() == ["unverified", "unverified"]

    rollback = await shelf.roll_back()

    assert (rollback.revoked_revisions, rollback.serving.text) == ([2], "One.")
    with pytest.raises(ConflictError):
        await shelf.roll_back(2)
    assert (await shelf.roll_back(0)).serving is None
    with pytest.raises(ConflictError, match="no skill"):
        await shelf.roll_back()


async def test_skills_are_renewed_in_good_time_and_a_batch_at_a_time(shelf, monkeypatch):
    monkeypatch.setattr(signing, "RENEWAL_BATCH", 1)
    with mock.patch.object(shelf.database, "write", wraps=shelf.database.write) as write:
        assert (await shelf.renew(), write.call_count) == (0, 0)
        shelf.at_ms = 16 * DAY_MS
        assert (await shelf.renew(), write.call_count) == (2, 2)
    shelf.at_ms = SKILL_LIFETIME_MS + DAY_MS
    assert await shelf.states() == ["superseded", "published"]


@pytest.mark.parametrize(
    "tampering",
    [
        {"signed_payload": func.replace(skills.c.signed_payload, "Two", "Ten")},
        {"signature_base64": "é"},
        {"key_id": "unknown"},
        {"revision": 3},
    ],
    ids=lambda change: next(iter(change)),
)
@embedded
async def test_a_tampered_row_is_neither_served_nor_signed_again(shelf, tampering):
    await shelf.execute(update(skills).filter_by(revision=2).values(tampering))
    shelf.at_ms = 16 * DAY_MS
    assert await shelf.renew() == 1
    assert await shelf.states() == ["published", "unverified"]


async def test_a_new_signing_key_takes_over_only_skills_whose_key_it_trusts(shelf):
    old = shelf.signer
    shelf.signer = new_signer()
    assert (await shelf.renew(), await shelf.states()) == (0, ["unverified", "unverified"])

    shelf.signer = new_signer(old)
    assert await shelf.renew() == 2

    shelf.signer = Signer(shelf.signer.key, TrustedKeys([shelf.signer.key.public_key()]))
    assert await shelf.states() == ["superseded", "published"]


async def test_a_verification_failure_is_recorded_once(shelf):
    for _ in range(2):
        await shelf.database.write(record_verification_failure, shelf.endpoint_id, 2, "expired")
    assert await shelf.events() == ["verification_failed", "published", "published"]


async def test_a_skill_is_active_once_google_has_answered_with_it(shelf, installation):
    sink = RunSink(installation.keyring.master_keys)

    async def take(ending, *, skill_sent, **fields):
        run = shelf.run(skill_revision=2, skill_hash="sha256:x", **fields)
        run.attempts = [msgspec.structs.replace(run.attempts[0], skill_sent=skill_sent)]
        run = ending(run)
        await shelf.database.write(sink, [(run, record_of(run))])
        return (await shelf.states())[-1]

    def served(run):
        return answered(run, 1)

    assert await take(refused, skill_sent=True) == "published"
    assert await take(served, skill_sent=False) == "published"
    assert await take(served, skill_sent=True, operation="countTokens") == "published"
    assert [await take(served, skill_sent=True) for _ in range(2)] == ["active", "active"]
    assert (await shelf.events()).count("adopted") == 1
