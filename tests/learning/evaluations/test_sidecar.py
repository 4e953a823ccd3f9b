import asyncio
import base64
import hashlib
import json

import msgspec
import pytest
from sqlalchemy import select

from learning.calls.ceilings import set_ceilings
from learning.calls.model import BudgetEmptyError, PausedError, ProviderBusyError
from learning.calls.tables import jobs
from learning.evaluations.sidecar import intake, records, scoring
from learning.evaluations.sidecar.charging import ADJUSTMENTS_KEY, CALLS_KEY
from learning.evaluations.sidecar.receipts import list_events
from learning.evidence.members import open_evidence
from learning.evidence.retention import trim_store
from learning.evidence.tables import evidence, sheets
from learning.evidence.upkeep import erase_withdrawn
from learning.policies.consents import ConsentTerms, grant_consent, withdraw_consent
from ledger.accounts.bindings import create_binding
from ledger.accounts.endpoints import create_endpoint
from ledger.accounts.organizations import OrganizationChange, change_organization
from ledger.budgets.caps import CapChange
from ledger.clock import DAY_MS
from ledger.errors import LedgerError
from ledger.runs.charges import Decision
from ledger.runs.reconciliation import Selection, reconcile_all
from tests.database_dump import every_row
from tests.desk import simulated
from tests.learning.archive import embedded
from tests.learning.evaluations.bureau import (
    KEPT,
    PNG,
    REFERENCE,
    SCORED,
    desk_events,
    event_with,
    inline,
)
from tests.learning.refusals import code_of
from tests.ledger.books import OPERATOR

MIB = 1024 * 1024
GOOGLE_KEY = "AIza" + "x" * 35
JPEG, WEBP = b"\xff\xd8\xff\xe0 jpeg", b"RIFF\n\0\0\0WEBPVP8 "


def rows(bureau, table):
    return bureau.database.read(lambda tx: tx.execute(select(table)).all())


async def refusal(bureau, body, key=None):
    with pytest.raises((LedgerError, msgspec.ValidationError)) as raised:
        await bureau.submit(body, key)
    return getattr(raised.value, "code", "shape")


def reference(**changes):
    return {"fileData": REFERENCE | changes}


async def test_by_default_an_event_is_free_and_leaves_only_hashes_and_lengths(bureau):
    images = inline(), inline(JPEG, "image/jpeg"), inline(WEBP, "image/webp"), reference()
    event = await bureau.submit(event_with(*images, {"text": "It is in Tromsø."}, traceId="t-1"))

    assert (event.status, event.content_policy, event.content) == (
        "completed",
        "metadata_only",
        "not_kept",
    )
    assert (event.semantic.verdict, event.semantic.dimensions) == ("insufficient_evidence", [])
    assert [each.id for each in event.checks if not each.passed] == ["evidence_complete"]
    question, echo, answer = event.texts
    assert question.keyed_hash != echo.keyed_hash == answer.keyed_hash
    assert answer.size_bytes == len("It is in Tromsø.".encode())
    assert [each.sha256.removeprefix("sha256:") for each in event.images] == [
        *(hashlib.sha256(each).hexdigest() for each in (PNG, JPEG, WEBP)),
        "ab" * 32,
    ]
    assert event.images[-1].uri == "https://pictures.example/a.png"
    assert await bureau.event(event.event_id) == event
    stored = str(await bureau.database.read(every_row))
    assert "t-1" in stored
    secrets = "parcel", "Troms", "hunter2", "=signed", images[0]["inlineData"]["data"]
    assert [each for each in secrets if each in stored] == []
    assert [await rows(bureau, each) for each in (evidence, sheets, jobs)] == [[], [], []]
    assert (event.billing.charged_credits, await bureau.settled()) == (0, {})


@embedded
async def test_what_is_outside_the_contract_is_refused_and_its_limits_are_taken(bureau):
    half = PNG.ljust(3 * MIB // 2)
    unwrapped = {"inlineData": {"mimeType": "image/png", "data": "not base64!"}}
    refused = [
        ("too_many_images", event_with(*[inline()] * 5, *[reference()] * 4)),
        ("image_too_large", event_with(inline(half), inline(half + b"!"))),
        ("invalid_image", event_with(inline(JPEG))),
        ("invalid_image", event_with(inline(b""))),
        ("invalid_image", event_with(unwrapped)),
        ("invalid_image", event_with(reference(fileUri="http://pictures.example/a.png"))),
        ("invalid_image", event_with(reference(fileUri="https://["))),
        ("image_not_inline", event_with(reference(), **SCORED)),
        ("shape", event_with(inline(b"GIF89a", "image/gif"))),
        ("shape", event_with(reference(sizeBytes=20 * MIB + 1))),
        ("shape", event_with(reference(sha256="abc"))),
        (
            "shape",
            event_with({"fileData": {"fileUri": "https://a.example", "mimeType": "image/png"}}),
        ),
        ("shape", event_with(geminiResponse={"sdkHttpResponse": {}})),
        ("shape", event_with(schema="dharma.evaluation-sidecar.gemini/v2")),
        ("shape", event_with(**SCORED | {"semanticMaxCredits": 0})),
        ("invalid_request", event_with({"text": "Both"} | inline())),
        ("invalid_request", event_with(*[{"text": "x"}] * 1999)),
        ("not_found", event_with(agentId="nobody")),
        *(
            (
                "semantic_not_authorized",
                event_with(**{k: v for k, v in SCORED.items() if k != gone}),
            )
            for gone in SCORED
        ),
    ]
    assert [await refusal(bureau, body) for _, body in refused] == [code for code, _ in refused]
    assert (await bureau.open(list_events, 10, None)).items == []

    wrapped = {"mimeType": "image/png", "data": base64.encodebytes(PNG).decode().rstrip("=\n")}
    assert len((await bureau.submit(event_with(*[{"inlineData": wrapped}] * 8))).images) == 8
    assert (await bureau.score(event_with(inline(half), inline(half), **SCORED))).failure is None


async def test_a_repeated_key_or_request_id_gets_the_first_event_and_no_second_charge(bureau):
    body, key = event_with(**SCORED), "a-key-of-sixteen"
    racing = await asyncio.gather(*(bureau.submit(body, each) for each in (key, key, None, None)))
    first = await bureau.finish(racing[0].event_id)
    await bureau.database.write(lambda tx: tx.execute(jobs.delete()))
    later = await bureau.submit(body | {"traceId": "other"})
    await bureau.finish(later.event_id)

    assert {each.event_id for each in [*racing, later]} == {first.event_id}
    assert [each.status for each in (racing[0], later)] == ["pending", "completed"]
    assert (later.trace_id, await rows(bureau, jobs), len(bureau.models.sent)) == (None, [], 1)
    assert sum((await bureau.settled()).values()) == first.billing.charged_microusd
    assert await refusal(bureau, event_with(), key) == "idempotency_conflict"


async def test_a_score_is_charged_after_it_is_made_in_whole_credits(bureau):
    body = next(body for body, is_right in desk_events(9, "missing_field") if not is_right)
    body["geminiRequest"]["contents"][0]["parts"] += [inline(), {"text": GOOGLE_KEY}]
    pending = await bureau.submit(body | SCORED)
    assert (pending.status, bureau.models.sent, await bureau.settled()) == ("pending", [], {})

    event = await bureau.finish(pending.event_id)

    (call,) = bureau.models.sent
    assert inline() in json.loads(call.body)["contents"][0]["parts"]
    assert (GOOGLE_KEY.encode() in call.body, event.redacted_secrets) == (False, 1)
    assert [each.id for each in event.checks if not each.passed] == ["secret_boundary"]
    worst = event.semantic.dimensions[0]
    assert (event.semantic.verdict, worst.dimension, worst.score) == ("fail", "source-support", 0)
    assert worst.reason not in str(await bureau.database.read(every_row))
    judge = event.semantic.judge
    assert (judge.scorer, judge.model, judge.prompt_version) == ("generic_judge", call.model, 1)
    bill = event.billing
    assert (bill.cost_microusd, bill.charged_credits, bill.charged_microusd) == (450, 3, 600)
    assert await bureau.settled() == {CALLS_KEY: 450, ADJUSTMENTS_KEY: 150}

    bureau.models.cost_microusd = 0
    assert (await bureau.score(event_with(**SCORED))).billing.charged_credits == 1


def unscorable(call):
    return simulated(call).replace(b"pass", b"unscorable")


@embedded
async def test_with_no_score_the_customer_pays_nothing_and_the_ledger_has_googles_cost(bureau):
    cases = [
        # The judge, one call's cost, the event's changes, its failure, and the calls made.
        (simulated, 450, {"semanticMaxCredits": 4}, "ceiling_exceeded", 0),
        (simulated, 10_001, {"semanticMaxCredits": 50}, "ceiling_exceeded", 1),
        (lambda _: "Nonsense", 5_001, {"semanticMaxCredits": 50}, "ceiling_exceeded", 1),
        (lambda _: "Nonsense", 450, {}, "judge_malformed", 2),
        (unscorable, 450, {}, "insufficient_evidence", 1),
        (lambda _: 400, 0, {}, "judge_refused", 1),
        (simulated, 450, {"geminiResponse": {}}, "no_output", 0),
    ]
    paid = 0
    for respond, cost, changes, code, calls in cases:
        models = bureau.models
        models.respond, models.cost_microusd, models.sent = respond, cost, []
        event = await bureau.score(event_with(**SCORED | changes))
        paid += cost * calls

        assert (event.status, event.failure.code, len(models.sent)) == ("failed", code, calls)
        assert (event.semantic.verdict, event.semantic.dimensions) == ("insufficient_evidence", [])
        assert (event.billing.charged_credits, event.billing.cost_microusd) == (0, cost * calls)
    assert await bureau.settled() == {CALLS_KEY: paid, ADJUSTMENTS_KEY: -paid}


@embedded
async def test_intake_weighs_the_ceiling_and_only_byok_must_fit_the_worst_case(bureau):
    fifty = SCORED | {"semanticMaxCredits": 50}
    long = await bureau.submit(event_with({"text": "word " * 40_000}, **fifty))
    assert (long.status, long.failure.code, long.content) == ("failed", "ceiling_exceeded", "kept")
    assert (await rows(bureau, jobs), await bureau.settled()) == ([], {})

    binding = await bureau.write(create_binding, "own", "byok")
    own = await bureau.write(create_endpoint, "own", binding.id)
    bureau.models.hold_microusd = 27_400
    managed = await bureau.score(event_with(**fifty))
    byok = await bureau.score(event_with(**fifty, endpointId=own.id))

    assert (managed.billing.charged_credits, len(bureau.models.sent)) == (3, 1)
    assert "could cost 137 credits" in byok.failure.message


async def test_a_waived_failure_still_counts_against_the_operators_ceiling(bureau):
    await bureau.write(set_ceilings, CapChange(daily_microusd=1_400), bureau.clock())
    bureau.models.respond = unscorable
    assert (await bureau.score(event_with(**SCORED))).billing.cost_microusd == 450

    with pytest.raises(BudgetEmptyError, match="daily ceiling"):
        await bureau.score(event_with(**SCORED))


@embedded
async def test_a_lost_call_that_is_reconciled_before_its_job_resumes_is_not_paid_again(
    bureau, monkeypatch
):
    bureau.models.respond = lambda _: 504
    event_id = (await bureau.submit(event_with(**SCORED))).event_id
    with monkeypatch.context() as patch:
        patch.setattr(scoring, "save_outcome", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await bureau.finish(event_id)
    decision = Decision("reserved", "On the invoice.")
    await reconcile_all(
        bureau.database, OPERATOR, bureau.org, Selection(), decision, bureau.clock()
    )
    bureau.models.respond = simulated

    event = await bureau.finish(event_id)

    assert (len(bureau.models.sent), sum((await bureau.settled()).values())) == (1, 0)
    assert event.failure.code == "scoring_interrupted"


async def test_an_event_is_deleted_after_a_year_unless_its_job_lives(bureau):
    await bureau.submit(event_with(reference()))
    waiting = await bureau.submit(event_with(**SCORED))
    bureau.clock.advance(records.KEPT_MS + 1)
    recent = await bureau.submit(event_with())

    assert await bureau.database.write(records.expire_events, bureau.clock()) == 1
    left = (await bureau.open(list_events, 10, None)).items
    assert [each.event_id for each in left] == [recent.event_id, waiting.event_id]


@embedded
async def test_events_are_paged_newest_first_and_a_made_up_cursor_is_refused(bureau):
    older = await bureau.submit(event_with())
    bureau.clock.advance(1)
    newer = await bureau.submit(event_with())

    first = await bureau.open(list_events, 1, None)
    last = await bureau.open(list_events, 1, first.next_cursor)

    assert (first.items + last.items, last.next_cursor) == ([newer, older], None)
    assert await code_of(bureau.open(list_events, 1, "page-2")) == "invalid_cursor"


async def test_a_lost_answer_is_not_asked_again_and_its_reconciliation_is_waived(bureau):
    bureau.models.respond = lambda _: 504
    event = await bureau.score(event_with(**SCORED))
    assert (event.failure.code, event.billing.cost_microusd) == ("scoring_interrupted", None)
    assert await scoring.score_event(bureau.workshop, event.event_id) > bureau.clock()

    decision = Decision("reserved", "On the invoice.")
    await reconcile_all(
        bureau.database, OPERATOR, bureau.org, Selection(), decision, bureau.clock()
    )

    for _ in range(2):
        assert await scoring.score_event(bureau.workshop, event.event_id) is None
    assert (await bureau.event(event.event_id)).billing.cost_microusd == 1_000
    assert await bureau.settled() == {CALLS_KEY: 1_000, ADJUSTMENTS_KEY: -1_000}
    assert len(bureau.models.sent) == 1


@embedded
async def test_a_crash_between_the_answer_and_the_charge_costs_nothing_more(bureau, monkeypatch):
    event_id = (await bureau.submit(event_with(**SCORED))).event_id
    with monkeypatch.context() as patch:
        patch.setattr(scoring, "save_outcome", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await bureau.finish(event_id)
    bureau.restart()

    assert (await bureau.finish(event_id)).semantic.verdict == "pass"
    assert (len(bureau.models.sent), sum((await bureau.settled()).values())) == (1, 600)


@embedded
async def test_scoring_waits_a_day_for_the_judge_and_the_grant_in_a_bounded_queue(
    bureau, monkeypatch
):
    monkeypatch.setattr(intake, "MAX_PENDING_EVENTS", 1)
    bureau.models.respond = lambda _: 503
    event_id = (await bureau.submit(event_with(**SCORED))).event_id
    assert await refusal(bureau, event_with(**SCORED)) == "queue_full"
    with pytest.raises(ProviderBusyError):
        await bureau.finish(event_id)

    bureau.restart()
    await bureau.write(change_organization, OrganizationChange(learning_granted=False))
    with pytest.raises(PausedError):
        await bureau.finish(event_id)
    assert await refusal(bureau, event_with(**KEPT)) == "entitlement_required"
    assert (await bureau.submit(event_with())).status == "completed"

    bureau.clock.advance(DAY_MS)
    assert (await bureau.finish(event_id)).failure.code == "judge_unavailable"
    assert sum((await bureau.settled()).values()) == 0


@embedded
async def test_scoring_waits_a_day_for_room_under_the_operators_ceiling(bureau):
    await bureau.write(set_ceilings, CapChange(daily_microusd=0), bureau.clock())
    event_id = (await bureau.submit(event_with(**SCORED))).event_id
    with pytest.raises(BudgetEmptyError, match="daily ceiling"):
        await bureau.finish(event_id)
    bureau.clock.advance(DAY_MS + 60_000)
    assert (await bureau.finish(event_id)).failure.code == "judge_unavailable"
    assert not bureau.models.sent


@embedded
async def test_a_byok_event_is_judged_on_its_own_binding_and_is_charged_no_credits(bureau):
    binding = await bureau.write(create_binding, "own", "byok")
    endpoint = await bureau.write(create_endpoint, "own", binding.id)

    event = await bureau.score(event_with(**SCORED, endpointId=endpoint.id))

    assert [call.binding_id for call in bureau.models.sent] == [binding.id]
    assert (event.status, event.billing.charged_credits) == ("completed", 0)
    assert await bureau.settled() == {CALLS_KEY: 450}


async def test_content_and_the_judges_words_go_by_withdrawal_and_by_age(bureau):
    brief = await bureau.write(grant_consent, ConsentTerms(retention_days=1, allowed_mime_types=()))
    ways = [{}, {"sessionId": "s"}, {"evidencePolicyId": brief.id}, {}]
    events = [await bureau.score(event_with(**SCORED, **each)) for each in ways]
    waiting = await bureau.submit(event_with(**SCORED, sessionId="s"))
    place = bureau.keys, bureau.org, bureau.tenant.endpoint_id

    async def contents():
        found = [await bureau.event(each.event_id) for each in events]
        for each in found:
            assert (each.semantic.dimensions[0].reason is None) == (each.content != "kept")
            assert each.semantic.verdict == "pass"
        return [each.content for each in found]

    kept = await bureau.database.read(open_evidence, *place, events[0].event_id, bureau.clock())
    assert b"Where is parcel" in kept.request
    await bureau.withdraw(run_id=events[0].event_id)
    await bureau.withdraw(session_id="s")
    assert await contents() == ["withdrawn", "withdrawn", "kept", "kept"]
    assert (await bureau.finish(waiting.event_id)).failure.code == "evidence_withdrawn"
    assert await refusal(bureau, event_with(**KEPT, sessionId="s")) == "evidence_withdrawn"
    assert (
        await refusal(bureau, event_with(inline(), **KEPT, **ways[2])) == "mime_type_not_consented"
    )

    bureau.clock.advance(DAY_MS)
    await bureau.database.write(trim_store, place[2], bureau.clock())
    await bureau.write(withdraw_consent, events[3].evidence_policy_id)
    while await erase_withdrawn(bureau.database):
        pass
    assert await contents() == ["withdrawn", "withdrawn", "expired", "withdrawn"]
    assert not any(any(sheet.data) for sheet in await rows(bureau, sheets))
    assert await refusal(bureau, event_with(**KEPT)) == "consent_withdrawn"
