"""History's contract: who may call, what is refused and in which order, and how pages end."""

import contextlib

import msgspec
import pytest
import schemathesis
from sqlalchemy import update

from gateway.api.openapi import describe
from learning.history import admission, reading
from learning.history.pages import MAX_PAGE_BYTES
from learning.history.selections import CatalogFilter, CatalogQuery, EvidenceQuery
from learning.release.tables import comparisons
from ledger.accounts.onboarding import NewTenant
from tests.gateway.api.historian import (
    PAIRED,
    ROOT,
    SUBMISSION,
    Historian,
    append_pairs,
    arm,
    checked,
    ids_of,
    pair,
)
from tests.learning.archive import embedded
from tests.learning.release.rig import Rig
from tests.ledger.books import OPERATOR

ROUTES = ("/query", "/read", "/evidence/query", "/evidence/read")


@pytest.fixture
def history(api, first):
    return Historian(api.http, first.admin_token)


@pytest.fixture
async def rig(installation, first):
    rig = await Rig.enrol(installation, first)
    await rig.propose()
    return rig


@pytest.fixture
def file_pairs(rig, history):
    """Gives the procedure that has them."""

    async def file_pairs(*pairs):
        await rig.database.write(append_pairs, rig.keys, rig.endpoint_id, pairs)
        return await history.newest("procedure")

    return file_pairs


def bodies(resource):
    """A good one for each route."""
    selections = (
        {"query": {"kind": "procedure"}},
        {"resource": resource},
        {"query": {"resource": resource, "kind": SUBMISSION}},
        {"evidence": {"resource": resource, "kind": SUBMISSION, "id": "pair-1"}},
    )
    return {r: {"contract_version": 1, **s} for r, s in zip(ROUTES, selections, strict=True)}


@embedded
async def test_only_a_companys_admin_or_the_operator_reads_it(api, root, admin, first, file_pairs):
    resource, ours = await file_pairs(pair()), first.organization_id
    made = await root.ok("POST", "/orgs", {"name": "other", "funding": "byok"})
    other = msgspec.convert(made, NewTenant)
    scopes = ["evals:read", "evals:run", "skills:read", "traces:read", "usage:read"]
    developer = await admin.ok(
        "POST", "/tokens", {"name": "d", "role": "developer", "scopes": scopes}
    )
    revoked = await admin.ok("POST", "/tokens", {"name": "r", "role": "admin"})
    await admin.ok("DELETE", f"/tokens/{revoked['id']}")
    schema = schemathesis.openapi.from_dict(describe(api.app))

    for route, body in bodies(resource).items():
        for token, params, status, code in [
            (None, {}, 401, "unauthorized"),
            (revoked["secret"], {}, 401, "unauthorized"),
            (first.gateway_key, {}, 403, "forbidden"),
            (developer["secret"], {}, 403, "forbidden"),
            (other.admin_token, {"company_id": ours}, 403, "forbidden"),
            (first.operator_token, {}, 400, "invalid_request"),
            (first.operator_token, {"company_id": "none"}, 404, "record_not_found"),
        ]:
            assert (
                checked(await Historian(api.http, token, **params).send(route, body), status)
                == code
            )
        for token, params in [
            (first.admin_token, {}),
            (first.operator_token, {"company_id": ours}),
        ]:
            reply = await Historian(api.http, token, **params).send(route, body)
            assert checked(reply, 200)["company_id"] == ours
            assert schema[ROOT + route]["POST"].is_valid_response(reply)
        theirs = await Historian(api.http, other.admin_token).send(route, body)
        if route == "/query":
            assert checked(theirs, 200)["page"]["entries"] == []
        else:
            assert checked(theirs, 404) == "record_not_found"


@embedded
async def test_a_bad_request_is_refused_in_the_contracts_own_shape(api, history, file_pairs):
    resource = await file_pairs(pair())
    scope = resource["scope"]
    for query in [
        *({"limit": each} for each in (0, 51, "5", 2**70)),
        *({"max_scanned_records": each} for each in (0, 1001)),
        *({"text": each} for each in ("", " \t", "é" * 129)),
        {"company_id": "other"},
        {"namespace": "other"},
        {"kind": "experience_event"},
        {"kind": "no_such_kind"},
        {"resource": resource | {"scope": None}},
        {"resource": resource | {"id": "x" * 513}},
        {"resource": resource | {"private_subject_id": "someone"}},
        {"resource": resource | {"scope": scope | {"visibility": "private"}}},
        {"resource": {"kind": "policy", "id": scope["mission_id"]}},
    ]:
        query = {"resource": resource, "kind": SUBMISSION} | query
        assert await history.ask("/evidence/query", 400, query=query) == "invalid_request", query
    assert await history.catalog("policy", 400, filter={"project_id": "p"}) == "invalid_request"
    assert await history.receipt(resource, "pair-1", "experience_event", 400) == "invalid_request"
    assert await history.ask("/read", 400, resource=resource, company_id="c") == "invalid_request"

    for route, body in bodies(resource).items():
        reply = await history.send(route, body | {"contract_version": 2})
        assert checked(reply, 400) == "unsupported_contract_version"
        assert checked(await history.send(route, content=b"{"), 400) == "invalid_request"
        largest = msgspec.json.encode(body).ljust(65_536)
        checked(await history.send(route, content=largest), 200)
        assert checked(await history.send(route, content=largest + b" "), 413) == "invalid_request"
    assert checked(await history.send("/nothing", {}), 404) == "not_found"
    assert checked(await api.http.get(f"{ROOT}/query"), 405) == "method_not_allowed"


@embedded
async def test_every_part_of_a_selection_must_match(history, rig, file_pairs):
    resource = await file_pairs(pair())
    await rig.fill(1)
    experience = await history.newest("experience")
    for wrong in [
        resource | {"id": "other"},
        resource | {"kind": "strategy"},
        *(
            resource | {"scope": resource["scope"] | {part: "other"}}
            for part in ("project_id", "agent_id", "mission_id")
        ),
        resource | {"scope": resource["scope"] | {"mission_id": None}},
        resource | {"scope": experience["scope"], "private_subject_id": "someone"},
    ]:
        assert await history.evidence(wrong, status=404) == "record_not_found"
    someone_elses = experience | {"private_subject_id": "0" * 16}
    assert await history.ask("/read", 404, resource=someone_elses) == "record_not_found"
    for missing in ("pair-2", "pair-0", "pair-01", "event-1", "pair-" + "9" * 30, "1"):
        assert await history.receipt(resource, missing, status=404) == "record_not_found"


@embedded
async def test_a_slot_is_sought_after_the_caller_and_version_and_before_the_fields(
    api, history, first, installation, monkeypatch
):
    monkeypatch.setattr(admission, "WAIT_SECONDS", 0.001)
    missing = {"kind": "procedure", "id": ""}
    async with contextlib.AsyncExitStack() as slots:
        for _ in range(admission.READS_AT_ONCE):
            await slots.enter_async_context(installation.retrievals.take())
        for route, body in bodies(missing).items():
            checked(await Historian(api.http, None).send(route, content=b"{"), 401)
            checked(await Historian(api.http, first.gateway_key).send(route, content=b"{"), 403)
            checked(await history.send(route, body | {"contract_version": 2}), 400)
            busy = await history.send(route, body)
            assert (checked(busy, 503), busy.headers["retry-after"]) == ("retrieval_busy", "5")
    for _ in range(admission.READS_AT_ONCE + 1):
        assert await history.ask("/read", 400, resource=missing) == "invalid_request"


async def test_pages_follow_the_stored_order_and_say_why_they_stopped(history, file_pairs):
    resource = await file_pairs(*[pair()] * 129, pair(outcome="loss"))

    def ending(page):
        return len(page["entries"]), page["scanned_records"], page["stop_reason"]

    page = await history.evidence(resource)
    assert ending(page) == (25, 25, "entry_limit")
    assert page["observed_at_millis"] > 10**12
    seen = ids_of(page)
    for limits, expected in [
        ({"limit": 5, "max_scanned_records": 5}, (5, 5, "entry_limit")),
        ({"limit": 50, "max_scanned_records": 1}, (1, 1, "scan_limit")),
        ({"limit": 49}, (49, 49, "entry_limit")),
        ({"limit": 50}, (50, 50, "exhausted")),
    ]:
        page = await history.evidence(resource, cursor=page["next_cursor"], **limits)
        assert ending(page) == expected
        seen += ids_of(page)
    assert (seen, page["next_cursor"]) == ([f"pair-{n}" for n in range(1, 131)], None)

    empty = await history.evidence(resource, text="loss")
    assert ending(empty) == (0, 100, "scan_limit")
    await file_pairs(pair(outcome="loss"))
    rest = await history.evidence(resource, text="loss", cursor=empty["next_cursor"])
    assert (ending(rest), ids_of(rest)) == ((2, 31, "exhausted"), ["pair-130", "pair-131"])
    whole = await history.evidence(resource, text="loss", max_scanned_records=1000)
    assert ending(whole) == (2, 131, "exhausted")


@embedded
async def test_the_counters_are_of_the_visited_rows_alone(history, file_pairs):
    resource = await file_pairs(*[pair()] * 3)
    one, two = [await history.evidence(resource, limit=limit) for limit in (1, 2)]
    record_bytes = len(msgspec.json.encode(pair()))
    assert record_bytes < one["scanned_record_bytes"] < record_bytes + 128
    assert two["scanned_record_bytes"] == 2 * one["scanned_record_bytes"]


@embedded
async def test_a_page_takes_no_more_work_as_records_pile_up(rig, file_pairs):
    def ask(tx, service, query):
        """The page, and the number of instructions that SQLite ran for it."""
        steps, sqlite = [], tx.connection.driver_connection
        sqlite.set_progress_handler(lambda: steps.append(1), 1)
        page = service(tx, OPERATOR, rig.keys, rig.organization_id, query, 0).page
        sqlite.set_progress_handler(None, 0)
        return page, len(steps)

    async def work_after_adding(count):
        await file_pairs(*[pair()] * count)
        oldest = (await rig.fill(count))[0]
        releases, _ = await rig.database.read(ask, reading.query_catalog, CatalogQuery("procedure"))
        work = []
        for service, query in [
            (reading.query_catalog, CatalogQuery("experience", limit=1)),
            (reading.query_catalog, CatalogQuery("experience", CatalogFilter(text=oldest))),
            (reading.query_evidence, EvidenceQuery(releases.entries[0].resource, PAIRED, limit=1)),
        ]:
            page, first_steps = await rig.database.read(ask, service, query)
            query = msgspec.structs.replace(query, cursor=page.next_cursor)
            work += [first_steps, (await rig.database.read(ask, service, query))[1]]
        return work

    few, many = await work_after_adding(70), await work_after_adding(280)
    # Passing over a row takes several instructions, so any scan would add hundreds.
    assert all(after < before + 100 for before, after in zip(few, many, strict=True)), (few, many)


@embedded
async def test_a_page_stops_at_four_mebibytes_and_a_larger_record_fails(history, file_pairs):
    def sized(share):
        return pair(baseline=arm(0.0, replay_run_id="r" * int(MAX_PAGE_BYTES * share)))

    resource = await file_pairs(sized(0.6), sized(0.6), pair(), sized(1))
    first = await history.evidence(resource)
    assert (ids_of(first), first["stop_reason"]) == (["pair-1"], "byte_limit")
    cursor = first["next_cursor"]
    assert ids_of(await history.evidence(resource, cursor=cursor, limit=2)) == ["pair-2", "pair-3"]
    assert await history.evidence(resource, cursor=cursor, status=500) == "storage_inconsistency"
    assert await history.receipt(resource, "pair-4", status=500) == "storage_inconsistency"


@embedded
async def test_text_matches_the_title_id_and_status_and_nothing_else(history, file_pairs):
    spaced = pair(member_id="Straße \n\t " + "\U0001f600" * 200 + "tail", phase="monitoring")
    ungraded = pair(outcome="incomparable", candidate=arm(None, scores=None))
    resource = await file_pairs(pair(), pair(), spaced, ungraded)

    titles = [each["title"] for each in (await history.evidence(resource, PAIRED))["entries"]]
    shortened = "monitoring:Straße ".ljust(160, "\U0001f600")
    assert titles == ["validation:member", "validation:member", shortened]
    for kind, text, numbers in [
        (SUBMISSION, None, [1, 2, 3, 4]),
        (SUBMISSION, "WIN IN VALID", [1, 2]),
        (SUBMISSION, "PAIR-2", [2]),
        (SUBMISSION, "Incomplete", [4]),
        (SUBMISSION, "source-support", []),
        (SUBMISSION, "%", []),
        (PAIRED, "STRASSE \U0001f600", [3]),
        (PAIRED, "qualif", [1, 2]),
        (PAIRED, "tail", []),
    ]:
        page = await history.evidence(resource, kind, text=text)
        assert ids_of(page) == [f"pair-{n}" for n in numbers], text


async def test_a_cursor_holds_only_for_its_own_company_and_selection(
    api, root, history, rig, file_pairs
):
    resource = await file_pairs(pair(), pair())
    await rig.publish("Be brief.")
    manual = (await history.catalog("procedure"))["entries"][1]["resource"]
    cursor = (await history.evidence(resource, text="win", limit=1))["next_cursor"]
    assert cursor.keys() == {"version", "company_id", "filter_digest", "position"}
    good = {"resource": resource, "kind": SUBMISSION, "text": "win", "cursor": cursor}
    assert ids_of(await history.evidence(**good)) == ["pair-2"]

    keys = ([-1], [2**63], [1, "\0"], "text")
    positions = ["", "0", "ZZ", "c1", "91" * 6000, *(msgspec.msgpack.encode(k).hex() for k in keys)]
    for change in [
        {"resource": manual},
        {"kind": PAIRED},
        {"text": "Win"},
        {"text": None},
        {"cursor": cursor | {"version": 2}},
        {"cursor": cursor | {"company_id": "other"}},
        *({"cursor": cursor | {"position": each}} for each in positions),
    ]:
        assert await history.evidence(**good | change, status=400) == "invalid_request", change
    furthest = cursor | {"position": msgspec.msgpack.encode([2**63 - 1]).hex()}
    assert ids_of(await history.evidence(**good | {"cursor": furthest})) == []
    assert await history.evidence(resource | {"id": "x"}, status=404, cursor=cursor)

    cursor = (await history.catalog("procedure", limit=1))["next_cursor"]
    assert await history.catalog("procedure", 400, cursor=cursor, filter={"text": "e"})
    made = await root.ok("POST", "/orgs", {"name": "other", "funding": "byok"})
    stranger = Historian(api.http, made["adminToken"])
    assert await stranger.catalog("procedure", 400, cursor=cursor) == "invalid_request"
    relabelled = cursor | {"company_id": made["organizationId"]}
    assert ids_of(await stranger.catalog("procedure", cursor=relabelled)) == []


@embedded
async def test_an_altered_row_fails_each_page_that_visits_it_and_no_other(history, rig, file_pairs):
    resource = await file_pairs(*[pair(outcome="loss")] * 4)
    altered = {"record": msgspec.json.encode(pair()).decode()}
    await rig.database.write(
        lambda tx: tx.execute(update(comparisons).filter_by(number=3).values(altered)).close()
    )
    before = await history.evidence(resource, limit=2)
    assert ids_of(before) == ["pair-1", "pair-2"]
    for query in ({}, {"kind": PAIRED}, {"text": "nothing"}, {"cursor": before["next_cursor"]}):
        assert await history.evidence(resource, status=500, **query) == "storage_inconsistency"
    assert await history.receipt(resource, "pair-3", status=500) == "storage_inconsistency"
    assert (await history.receipt(resource, "pair-4"))["outcome"] == "accepted"
