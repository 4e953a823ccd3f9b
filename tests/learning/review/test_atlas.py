import msgspec
import pytest
from sqlalchemy import func, select, update

from gateway.simulator.model.inspecting import STALE
from learning.evidence.tables import sheets
from learning.judges.proposals import Brief
from learning.policies.paying import payer_of
from learning.review.atlas import list_checkpoints, list_findings, read_atlas
from learning.review.covering import ReviewJob
from learning.review.editing import UNSEEN_VERSIONS
from learning.review.job import review_into_atlas
from learning.review.reviews import Review, begin_review, current_judge
from learning.review.tables import checkpoints
from ledger.accounts.endpoints import create_endpoint, get_endpoint
from ledger.accounts.onboarding import NewTenant
from ledger.clock import DAY_MS
from ledger.database.rows import new_id
from ledger.errors import ConflictError, InvalidError, NotFoundError
from tests.database_dump import every_row
from tests.learning.archive import embedded
from tests.learning.review.bench import Bench, edited
from tests.learning.workshop import open_workshop
from tests.ledger.books import OPERATOR
from wire.skill import hash_text

OWNER = "an owner that is no policy"


async def review_into_own_atlas(bench, member_ids):
    judge = await bench.database.read(current_judge, bench.policy)
    review = Review(new_id(), bench.policy.organization_id, OWNER, member_ids, judge, bench.clock())
    await bench.database.write(begin_review, review)
    workshop = open_workshop(bench.installation, bench.models, bench.clock)
    ask = workshop.calls.asker(payer_of(bench.policy), review.id)
    return await review_into_atlas(ReviewJob(workshop, review, ask), Brief())


async def review_some(bench, *kinds, edits=None):
    requests = [each for kind in kinds for each in bench.requests(12, kind, 1)]
    if edits:
        bench.stand_ins["proposer"] = lambda call: edited(
            call, lambda written: written.update(familyEdits=edits, ruleEdits=[])
        )
    return await review_into_own_atlas(bench, await bench.send(requests))


def edit(action, family, **fields):
    blank = {"reason": "Why.", "name": "", "description": "", "absorbs": [], "findings": []}
    return blank | {"action": action, "family": family, "dimension": "source-support"} | fields


def reading(bench, function, *arguments):
    place = bench.archive.keys, bench.policy.organization_id, OWNER
    return bench.database.read(function, OPERATOR, *place, *arguments)


async def test_checkpoints_add_merge_correct_and_retire_families_and_revise_nothing(bench):
    first = await review_some(bench, "correction", "two_questions", "decimal_figure")
    as_it_was = await reading(bench, read_atlas)
    one, two, three = first.families
    assert [change.action for change in first.changes] == ["add"] * 3

    edits = [edit("merge", "F1", absorbs=["F2"]), edit("correct", "F1", name="Misreads")]
    second = await review_some(
        bench, "correction", "two_questions", edits=[*edits, edit("retire", "F3")]
    )
    assert [change.action for change in second.changes] == ["merge", "correct", "retire"]
    assert (second.version, second.parent_hash) == (2, first.hash)
    record = msgspec.to_builtins(second)
    del record["kind"], record["hash"]
    assert hash_text(msgspec.json.encode(record).decode()) == second.hash

    families = {each.id: each for each in (await reading(bench, read_atlas)).families}
    merged = families[one.id]
    assert [families[each.id].status for each in (one, two, three)] == ["open", "merged", "retired"]
    assert (merged.name, merged.absorbed_ids) == ("Misreads", (two.id,))
    assert merged.requests == second.failing_requests > 0
    assert merged.total_requests == one.requests + two.requests + merged.requests
    assert await reading(bench, read_atlas, 1) == as_it_was

    evidence, cursor = [], None
    while not evidence or cursor:
        page = await reading(bench, list_findings, one.id, 7, cursor)
        evidence, cursor = evidence + page.items, page.next_cursor
    assert len({each.member_id for each in evidence}) == len(evidence) == merged.total_requests
    assert STALE.summary in {each.summary for each in evidence}

    place = OPERATOR, bench.policy.organization_id, OWNER
    newest = await bench.database.read(list_checkpoints, *place, 1)
    oldest = await bench.database.read(list_checkpoints, *place, 1, newest.next_cursor)
    assert (newest.items, oldest.items, oldest.next_cursor) == ([second], [first], None)
    assert (await bench.atlas()).version == 0

    # Neither an altered record nor one whose hash is altered to match can be read.
    forged = msgspec.json.encode(record).decode()
    for columns in ({"record": forged}, {"hash": hash_text(forged)}):
        forging = update(checkpoints).filter_by(version=1).values(columns)
        await bench.database.write(lambda tx, query: tx.execute(query).close(), forging)
        with pytest.raises(ConflictError, match="not as it was written"):
            await reading(bench, read_atlas, 1)


@embedded
async def test_guidance_that_repeats_a_rule_is_dropped(bench):
    def tell(written):
        written["graderGuidance"] = f"Pass answers that obey this. {STALE.lesson}"

    bench.stand_ins["proposer"] = lambda call: edited(call, tell)
    checkpoint = await review_some(bench, "correction")
    assert checkpoint.rule_edits_note_id
    assert [each.action for each in checkpoint.changes] == ["add"]


@embedded
async def test_a_family_that_is_no_longer_seen_is_retired(bench):
    await review_some(bench, "correction")
    later = [await review_some(bench, "plain") for _ in range(UNSEEN_VERSIONS)]
    assert [each.families[0].status for each in later] == ["open"] * 4 + ["retired"]
    assert [(each.action, each.cause) for each in later[-1].changes] == [("retire", "unseen")]


async def test_an_atlas_takes_learning_requests_of_any_endpoint_of_its_organization(bench, first):
    def add_endpoint(tx):
        binding_id = get_endpoint(tx, OPERATOR, owner, first.endpoint_id).binding_id
        return NewTenant(
            owner, create_endpoint(tx, OPERATOR, owner, "other", binding_id).id, "", ""
        )

    owner = first.organization_id
    other = await Bench.open(bench.installation, await bench.database.write(add_endpoint))
    ids = await bench.send(bench.requests(8, "correction", 1))
    ids += await other.send(other.requests(8, "correction", 1))
    for wrong, error in [
        (await bench.send(bench.requests(1), lane="held_out"), InvalidError),
        (["unknown"], NotFoundError),
    ]:
        with pytest.raises(error):
            await review_into_own_atlas(bench, ids + wrong)
    assert (await review_into_own_atlas(bench, ids)).covered_requests == 16

    await other.archive.withdraw(everything=True)
    assert (await reading(bench, read_atlas)).families[0].limitation == "withdrawn"
    await bench.archive.withdraw(everything=True)
    assert [(await each.archive.progress()).kept_bytes for each in (bench, other)] == [0, 0]


async def test_a_models_words_are_encrypted_and_go_with_their_evidence(bench):
    await bench.review("correction")
    await bench.reject()

    stored = str(await bench.database.read(every_row))
    assert not any(words in stored for words in (STALE.summary, STALE.lesson, STALE.pattern))
    failed = [each for each in await bench.items("results") if each.findings]
    await bench.archive.withdraw(run_id=failed[0].member_id)

    gone, kept, *_ = [each for each in await bench.items("results") if each.findings]
    assert (gone.outcome, gone.limitation_kind) == ("failed", "missing_evidence")
    assert (gone.findings[0].summary, kept.findings[0].summary) == (None, STALE.summary)
    for name in ("atlas", "changes", "candidates"):
        section = await bench.section(name)
        assert (section.limitations, section.items[0].limitation) == ({"withdrawn": 1}, "withdrawn")
        assert STALE.pattern not in repr(section) and STALE.lesson not in repr(section)  # noqa: PT018

    # The family goes on, in the words of evidence that remains.
    await bench.review()
    (family,), (change,) = await bench.items("atlas"), await bench.items("changes")
    assert (family.name, family.total_requests) == (STALE.pattern, len(failed))
    assert (change.action, change.cause) == ("correct", "evidence_gone")

    await bench.archive.withdraw(everything=True)
    assert await bench.database.read(lambda tx: tx.scalar(select(func.count(sheets.c.key)))) == 0


@embedded
async def test_a_family_whose_evidence_has_expired_is_retired(bench):
    await review_some(bench, "correction")
    bench.clock.advance(31 * DAY_MS)
    await bench.archive.change_consent(retention_days=60)
    (change,) = (await review_some(bench, "plain")).changes
    assert (change.action, change.cause) == ("retire", "evidence_gone")
