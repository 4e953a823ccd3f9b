"""What history shows of real releases, campaigns, captures and calibrations."""

import contextlib

import msgspec
import pytest
from sqlalchemy import delete, select, update

from gateway.console.templating import create_templates
from learning.calibration.driver import advance_calibration
from learning.calibration.tables import events, revisions
from learning.calls.model import BudgetEmptyError
from learning.evaluations.campaigns.handoff import hand_off
from learning.evaluations.campaigns.tables import remediations
from learning.evidence.members import decode_facts, encode_facts
from learning.evidence.tables import evidence
from learning.history import procedures, walks
from learning.history.reading import EvidenceReply, ResourceReply
from learning.judges.judge import Grader
from learning.release.tables import comparisons, receipts, releases
from learning.skills.tables import skills
from ledger.clock import DAY_MS, now_ms
from tests.database_dump import every_row
from tests.gateway.api.historian import PAIRED, Historian, append_pairs, arm, ids_of, pair
from tests.learning.archive import chat, embedded
from tests.learning.calibration.panel import Panel
from tests.learning.campaigns.packages import add_campaign
from tests.learning.release.rig import Rig, shrink
from tests.learning.review.bench import Bench
from tests.learning.workshop import open_workshop
from tests.ledger.books import OPERATOR

TEMPLATES = create_templates({})
EVENT, DEVELOPMENT = "experience_event", "tool_development_event"


@pytest.fixture
def history(api, first):
    return Historian(api.http, first.admin_token)


@pytest.fixture
async def rig(installation, first, monkeypatch):
    shrink(monkeypatch, 3)
    return await Rig.enrol(installation, first)


@contextlib.asynccontextmanager
async def tampered(database, table, **values):
    """Every row of the table has these values for a while."""

    def write(tx, rows):
        for row in rows:
            key = {column.name: row[column.name] for column in table.primary_key}
            tx.execute(update(table).filter_by(**key).values({name: row[name] for name in values}))

    rows = await database.read(lambda tx: tx.execute(select(table)).mappings().all())
    await database.write(write, [{**row, **values} for row in rows])
    yield
    await database.write(write, rows)


async def shown(history, route="/read", **selection):
    """The reply as the console words it."""
    kind, name = (ResourceReply, "resource") if route == "/read" else (EvidenceReply, "receipt")
    reply = msgspec.convert(await history.ask(route, **selection), kind)
    template = TEMPLATES.get_template(f"history/{name}.html")
    return template.render(reply=reply, names={}, has_evidence=True, observed_at_ms=0)


async def test_a_release_keeps_its_evidence_whatever_becomes_of_it(api, history, rig, admin):
    writer = await admin.ok("POST", "/tokens", {"name": "writer", "role": "admin"})
    release = await rig.to_active(text="Keep  to the\npoint.")
    (entry,) = (await history.catalog("procedure"))["entries"]
    resource = entry["resource"]
    assert (entry["title"], entry["status"]) == ("Release 1: Keep to the point.", "active")
    assert (resource["id"], resource["scope"]["project_id"]) == (release.id, rig.endpoint_id)

    submissions, paired = await history.evidence(resource), await history.evidence(resource, PAIRED)
    assert ids_of(submissions) == ids_of(paired) == ["pair-1", "pair-2", "pair-3"]
    first = submissions["entries"][0]
    assert first.keys() == {"evidence", "title", "status", "revision", "recorded_at_millis"}
    assert (first["status"], first["revision"]) == ("accepted", None)
    admitted = await history.receipt(resource, "pair-1")
    assert admitted["evaluation"] == await history.receipt(resource, "pair-1", PAIRED)
    assert first["title"] == admitted["submission"]["detail"]
    assert paired["entries"][0]["title"] == admitted["submission"]["evidence_ref"]
    measured = admitted["evaluation"]["evaluation"]
    assert (measured["baseline_utility"], measured["candidate_utility"]) == (0, 1)
    assert (measured["phase"], admitted["state_after"]) == ("Qualification", "Candidate")

    policy = f"/orgs/{rig.organization_id}/agent-fabric/learning-policies/{rig.policy.id}"
    await api.client(writer["secret"]).ok("POST", f"{policy}/releases/1/rollback")
    await admin.ok("DELETE", f"/tokens/{writer['id']}")
    await rig.withdraw(everything=True)
    await rig.sweep()

    stored, changes = await rig.database.read(every_row), api.changes
    assert await history.receipt(resource, "pair-1") == admitted
    record = (await history.record(resource))["record"]
    assert (record["state"], record["mean_improvement"]) == ("Suspended", 1)
    assert (record["qualification_count"], record["monitoring_count"]) == (3, 0)
    last = record["decisions"][-1]
    assert (last["from"], last["to"]) == ("Active", "Suspended")
    assert "gates passed" in await shown(history, resource=resource)
    assert last["actor"] == f"token:{writer['id']}"
    assert (await history.catalog("procedure"))["entries"][0]["status"] == "suspended"
    await history.evidence(await history.newest("experience"), EVENT)
    assert (await rig.database.read(every_row), api.changes) == (stored, changes)


@embedded
async def test_an_accepted_pair_is_no_promotion_and_an_unknown_cost_is_null(history, rig):
    await rig.propose("Feeble")
    await rig.hold_out()
    await rig.settle()
    resource = await history.newest("procedure")
    admitted = await history.receipt(resource, "pair-1")
    assert (admitted["outcome"], admitted["state_after"]) == ("accepted", "Rejected")

    refused = arm(0.0, cost_microusd=None, latency_ms=None)
    later = [
        pair(candidate=refused, member_id="a request that was never stored"),
        pair(outcome="incomparable", candidate=arm(None)),
        pair(outcome="incomparable", candidate=arm(None, scores=None)),
    ]
    await rig.database.write(append_pairs, rig.keys, rig.endpoint_id, later)
    measured = (await history.receipt(resource, "pair-4", PAIRED))["evaluation"]
    assert (measured["candidate_cost_units"], measured["candidate_latency_ms"]) == (None, None)
    assert measured["evidence_ref"] == "validation:a request that was never stored"
    for name, reason in [("pair-5", "utility_unknown"), ("pair-6", "incomplete_evidence")]:
        left = await history.receipt(resource, name)
        assert (left["outcome"], left["reason"], left["evaluation"]) == ("incomplete", reason, None)
        assert await history.receipt(resource, name, PAIRED, 404) == "record_not_found"


@embedded
async def test_a_long_lived_release_shows_its_first_and_last_decisions(history, rig, monkeypatch):
    monkeypatch.setattr(procedures, "DECISIONS_AT_EACH_END", 2)
    await rig.to_active()
    later = [pair(state_after="active"), pair(phase="monitoring", state_after="active")]
    await rig.database.write(append_pairs, rig.keys, rig.endpoint_id, later)
    record = (await history.record(await history.newest("procedure")))["record"]
    assert [each["original"]["number"] for each in record["decisions"]] == [1, 2, 6, 7]
    counts = [record[f"{name}_count"] for name in ("decision", "qualification", "monitoring")]
    assert counts == [7, 3, 2]


@embedded
async def test_a_release_that_contradicts_its_bindings_fails(history, rig, first):
    release = await rig.to_active()
    resource, terms = await history.newest("procedure"), msgspec.to_builtins(release.terms)
    other = await Rig.enrol(rig.installation, first, "other")
    for table, values in [
        (releases, {"state": "rolled_back"}),
        (releases, {"skill_hash": "sha256:0"}),
        (releases, {"sealed_candidate": b"\1" * 80}),
        (releases, {"policy_id": other.policy.id}),
        (releases, {"terms": terms | {"evaluationContractId": "other"}}),
        (releases, {"terms": terms | {"contract": {"name": "lax", "dimensions": []}}}),
        (releases, {"terms": terms | {"baselineRevision": 7}}),
        (releases, {"terms": {}}),
        (receipts, {"digest": "0"}),
    ]:
        async with tampered(rig.database, table, **values):
            assert await history.catalog("procedure", 500) == "storage_inconsistency", values
            assert await history.evidence(resource, status=500) == "storage_inconsistency"

    foreign, miscounted = arm(1.0, scores={"tone": 1.0}), arm(0.0, utility=1.0)
    wrong = [pair(candidate=foreign), pair(candidate=miscounted)]
    await rig.database.write(append_pairs, rig.keys, rig.endpoint_id, wrong)
    await rig.database.write(lambda tx: tx.execute(delete(comparisons).filter_by(number=2)).close())
    assert (await history.receipt(resource, "pair-1"))["outcome"] == "accepted"
    for name in ("pair-2", "pair-4", "pair-5"):
        assert await history.receipt(resource, name, status=500) == "storage_inconsistency"


async def test_the_catalog_pages_through_every_endpoint_and_misses_nothing(
    history, rig, first, monkeypatch
):
    monkeypatch.setattr(walks, "CHUNK_ROWS", 2)
    other = await Rig.enrol(rig.installation, first, "other")
    captured = [*await rig.fill(5), *await other.fill(2)][::-1]
    for each in (rig, rig, other):
        await each.publish(f"Be brief {each.question()}.")
    released = [(await each.propose()).id for each in (rig, other)]

    async def every(kind, **query):
        page, found = {"next_cursor": None}, []
        while page["next_cursor"] or "entries" not in page:
            page = await history.catalog(kind, limit=3, cursor=page["next_cursor"], **query)
            found += page["entries"]
        return found

    procedures = await every("procedure")
    assert {each["resource"]["id"] for each in procedures[:2]} == set(released)
    manual = [(each["revision"], each["status"]) for each in procedures[2:]]
    assert sorted(manual) == [(1, "active"), (1, "suspended"), (2, "active")]
    times = [each["recorded_at_millis"] for each in procedures[2:]]
    assert times == sorted(times, reverse=True)
    for entry in procedures:
        assert (await history.record(entry["resource"]))["record"]["decisions"]
    assert len(await every("procedure", filter={"project_id": other.endpoint_id})) == 2

    experiences = await every("experience")
    assert ids_of({"entries": experiences}) == captured
    owner = experiences[3]["resource"]["private_subject_id"]
    for wanted, expected in [
        ({"project_id": rig.endpoint_id}, captured[2:]),
        ({"agent_id": other.endpoint_id}, captured[:2]),
        ({"mission_id": other.policy.id, "visibility": "private"}, captured[:2]),
        ({"visibility": "shared"}, []),
        ({"private_subject_id": owner}, [captured[3]]),
        ({"text": captured[4][-12:].upper()}, [captured[4]]),
        ({"text": captured[4], "project_id": other.endpoint_id}, []),
    ]:
        found = await every("experience", filter=wanted, max_scanned_records=2)
        assert ids_of({"entries": found}) == expected, wanted
    direct = await history.catalog("experience", filter={"text": captured[-1]})
    assert (ids_of(direct), direct["scanned_records"]) == ([captured[-1]], 1)

    cursor = (await history.catalog("experience", limit=1))["next_cursor"]
    (behind,) = await other.fill(1)
    assert ids_of(await history.catalog("experience", cursor=cursor)) == captured[1:]
    assert ids_of(await history.catalog("experience")) == [behind, *captured]

    async with tampered(rig.database, skills, hash="sha256:0"):
        assert await history.catalog("procedure", 500) == "storage_inconsistency"


async def test_a_strategy_has_the_evidence_of_the_release_that_it_opened(
    history, installation, first
):
    ids, database = await add_campaign(installation, first), installation.database
    (entry,) = (await history.catalog("strategy"))["entries"]
    resource, keys = entry["resource"], installation.keyring.master_keys()
    assert (resource["scope"]["agent_id"], entry["status"]) == (
        ids["evaluatedAgentId"],
        "candidate",
    )
    assert (await history.record(resource))["original"]["state"] == "validated"
    assert ids_of(await history.evidence(resource)) == []
    assert "until it is handed off" in await shown(history, resource=resource)

    handing = keys, installation.keyring.trusted_keys(), resource["id"], ids["productionPolicyId"]
    await database.write(hand_off, OPERATOR, first.organization_id, *handing, 1)
    procedure = await history.newest("procedure")
    await database.write(append_pairs, keys, procedure["scope"]["project_id"], [pair()])
    assert (await history.record(resource))["procedure"] == await history.record(procedure)
    assert await history.receipt(resource, "pair-1") == await history.receipt(procedure, "pair-1")
    assert "1 in qualification" in await shown(history, resource=resource)
    async with tampered(database, remediations, release_id="another"):
        assert await history.evidence(resource, status=500) == "storage_inconsistency"

    for kind, title in [("executor", "desk"), ("context", "starter"), ("policy", "enrolled")]:
        entry = (await history.catalog(kind, filter={"text": title.upper()}))["entries"][0]
        assert (entry["status"], entry["resource"]["scope"]) == ("registered", None)
        assert entry["resource"]["id"] in (await history.record(entry["resource"])).values()
        assert "Identifier" in await shown(history, resource=entry["resource"])


async def test_a_capture_keeps_reported_cost_apart_from_its_lower_bound(history, rig, root):
    run, record = rig.served(request=chat("A private question"))
    timed_out = msgspec.structs.replace(run.attempts[0], outcome="uncertain", reserved_microusd=50)
    run.attempts.insert(0, timed_out)
    run.settled_microusd, run.uncertain_microusd, run.duration_ms = 100, 50, 7
    await rig.take((run, record))
    resource = await history.newest("experience")

    def consumption(found):
        return found["reported_cost_units"], found["observed_cost_units"]

    captured = await history.receipt(resource, "event-1", EVENT)
    assert (consumption(captured["record"]), captured["command"]["latency_ms"]) == ((None, 100), 7)
    said = {"subjectIds": [run.id], "resolution": "reserved", "reason": "On the invoice."}
    await root.ok("POST", "/reconciliations", said)
    entries = (await history.evidence(resource, EVENT))["entries"]
    assert [(e["status"], e["revision"]) for e in entries] == [("succeeded", 1), ("succeeded", 2)]
    assert entries[0]["title"] == f"gateway:{run.id}"
    assert consumption((await history.receipt(resource, "event-2", EVENT))["record"]) == (150, 150)
    current = await history.record(resource)
    assert (consumption(current), current["member"]["limitation"]) == ((150, 150), None)
    assert "private question" not in str([captured, current, entries])

    (row,) = await rig.rows(select(evidence))
    for change in ({"status": "failed"}, {"model": "other"}, {"tag": b"0" * 16}):
        facts = encode_facts(msgspec.structs.replace(decode_facts(row.facts), **change))
        async with tampered(rig.database, evidence, facts=facts):
            assert await history.evidence(resource, EVENT, 500) == "storage_inconsistency"
    async with tampered(rig.database, evidence, facts=b"\xc1"):
        assert await history.catalog("experience", 500) == "storage_inconsistency"

    await rig.withdraw(run_id=run.id)
    await rig.sweep()
    assert await history.receipt(resource, "event-1", EVENT) == captured
    assert (await history.record(resource))["member"]["limitation"] == "withdrawn"

    before_ms = now_ms()
    await rig.admit(
        rig.submission(logical_id="order-7", status="failed", completed_at_ms=before_ms - DAY_MS)
    )
    observed = await history.receipt(await history.newest("experience"), "event-1", EVENT)
    assert (consumption(observed["record"]), observed["actor"]) == ((None, None), None)
    assert before_ms <= observed["recorded_at_millis"] <= now_ms()
    command = observed["command"]
    assert (command["outcome"], command["evidence"]["reference"]) == ("failed", "observed:order-7")


async def test_a_calibration_is_a_development_and_its_grader_an_artifact(
    history, installation, first, monkeypatch
):
    bench = await Bench.open(installation, first)
    workshop = open_workshop(installation, bench.models, bench.clock)
    await (await Panel.small(bench.archive, monkeypatch, dropped_units=0)).bind()
    assert await advance_calibration(workshop, bench.policy)

    resource, artifact = (
        await history.newest("tool_development"),
        await history.newest("tool_artifact"),
    )
    entries = (await history.evidence(resource, DEVELOPMENT))["entries"]
    assert [(each["revision"], each["status"]) for each in entries] == [
        *((1, "requested"), (2, "pending_or_unknown"), (3, "succeeded"))
    ]
    during, after = [await history.receipt(resource, f"event-{n}", DEVELOPMENT) for n in (2, 3)]
    assert (during["record"]["cost_units"], during["record"]["artifact_id"]) == (None, None)
    assert (after["record"]["cost_units"], after["record"]["latency_ms"]) == (10 * 100, None)
    assert (entries[2]["title"], after["command"]["expected_revision"]) == ("It clears the bar.", 2)
    assert (await history.record(resource), artifact["id"]) == (after["record"], resource["id"])
    digest = (await history.record(artifact))["graderHash"]
    assert digest == f"sha256:{after['record']['artifact_digest']}"

    assert "It clears the bar." in await shown(history, resource=resource)
    assert "Severe" in await shown(history, resource=artifact)
    assert "Severe" in await shown(history, "/evidence/read", evidence=entries[2]["evidence"])

    lenient = Grader(guidance="Be lenient.")
    for table, values in [
        (revisions, {"state": "rejected"}),
        (revisions, {"event_count": 2, "state": "calibrating"}),
        (revisions, {"grader": msgspec.to_builtins(lenient)}),
        (revisions, {"grader": msgspec.to_builtins(lenient), "grader_hash": lenient.hash}),
        (events, {"record": "{}"}),
    ]:
        async with tampered(bench.database, table, **values):
            assert await history.catalog("tool_development", 500) == "storage_inconsistency"
            assert await history.evidence(resource, DEVELOPMENT, 500) == "storage_inconsistency"


@embedded
async def test_a_cancellation_is_only_requested_until_the_worker_confirms_it(
    history, installation, first, monkeypatch
):
    bench = await Bench.open(installation, first)
    workshop = open_workshop(installation, bench.models, bench.clock)
    await (await Panel.small(bench.archive, monkeypatch)).bind()
    await bench.archive.change(daily_cap_microusd=1)
    with pytest.raises(BudgetEmptyError):
        await advance_calibration(workshop, bench.policy)
    resource = await history.newest("tool_development")

    async def standing():
        last = (await history.evidence(resource, DEVELOPMENT))["entries"][-1]
        return (await history.record(resource))["state"], last["status"]

    assert await standing() == ("pending_or_unknown", "pending_or_unknown")
    await bench.archive.change(calibration_set_id=None)
    assert await standing() == ("cancellation_requested", "pending_or_unknown")
    await advance_calibration(workshop, bench.policy)
    assert await standing() == ("cancelled", "cancelled")
    assert ids_of(await history.catalog("tool_artifact")) == []


@embedded
async def test_sidecar_events_are_skipped_within_the_scan_budget(history, rig):
    (captured,) = await rig.fill(1)
    for _ in range(2):
        await rig.admit(rig.submission(source="sidecar"))
    page = await history.catalog("experience", max_scanned_records=2)
    assert (page["entries"], page["skipped_non_platform_records"]) == ([], 2)
    assert ids_of(await history.catalog("experience", cursor=page["next_cursor"])) == [captured]
