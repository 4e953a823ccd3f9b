import csv

from ledger.accounts.onboarding import create_tenant
from ledger.clock import date_of, day_of, now_ms
from ledger.runs.ids import new_run_id

RELEASE = {"resolution": "release", "reason": "Not on the invoice."}


async def test_a_receipt_is_pending_until_its_run_reaches_the_ledger(admin, first, store_run):
    pending = new_run_id(first.organization_id, now_ms())
    reply = await admin.send("GET", f"/runs/{pending}")
    assert (reply.status_code, reply.headers["retry-after"]) == (202, "1")
    assert reply.json() == {"runId": pending, "status": "pending"}
    await admin.refused(404, "GET", f"/runs/{new_run_id('another', now_ms())}")

    run_id = await store_run()
    receipt = await admin.ok("GET", f"/runs/{run_id}")
    assert (receipt["runId"], receipt["billingStatus"]) == (run_id, "settled")
    assert receipt["costMicrousd"] == 120
    assert [attempt["outcome"] for attempt in receipt["attempts"]] == ["answered"]


async def test_runs_are_paged_newest_first(admin, store_run):
    stored = [await store_run() for _ in range(3)]
    page = await admin.ok("GET", "/runs", params={"limit": 2})
    rest = await admin.ok("GET", "/runs", params={"limit": 2, "cursor": page["nextCursor"]})
    assert [run["runId"] for run in page["runs"] + rest["runs"]] == sorted(stored, reverse=True)
    assert rest["nextCursor"] is None


async def test_an_admin_cannot_lift_the_operators_ceiling(root, admin, first, store_run):
    await store_run()
    await root.ok("PATCH", f"/orgs/{first.organization_id}/budget", {"dailyMicrousd": 1000})
    for cap, limit in ((5000, 1000), (500, 500), (None, 1000)):
        (budget,) = (await admin.ok("PATCH", "/budget", {"dailyMicrousd": cap}))["items"]
        assert (budget["limitMicrousd"], budget["settledMicrousd"]) == (limit, 120)


async def test_endpoints_and_keys_have_caps_of_their_own(admin, first):
    (key,) = await admin.items("/keys")
    await admin.ok("PATCH", f"/endpoints/{first.endpoint_id}/budget", {"dailyMicrousd": 7})
    await admin.ok("PATCH", f"/keys/{key['id']}/budget", {"monthlyMicrousd": 9})
    budgets = await admin.items("/budgets")
    assert [(b["scopeId"], b["period"], b["limitMicrousd"]) for b in budgets] == [
        (first.endpoint_id, "daily", 7),
        (key["id"], "monthly", 9),
    ]


async def test_only_the_operator_reconciles_a_managed_run_and_only_once(root, admin, store_run):
    run_id = await store_run(uncertain=True)
    (doubt,) = await admin.items("/uncertain-runs")
    assert (doubt["subjectId"], doubt["uncertainMicrousd"]) == (run_id, 900)
    assert doubt["receipt"]["costMicrousd"] is None

    decision = {"subjectIds": [run_id], "resolution": "cost", "reason": "Invoice 7."}
    await root.refused(400, "POST", "/reconciliations", decision)
    decision["costMicrousd"] = 250
    await admin.refused(403, "POST", "/reconciliations", decision)
    assert (await root.ok("POST", "/reconciliations", decision))["chargedMicrousd"] == 250
    again = await root.refused(409, "POST", "/reconciliations", decision)
    assert again["code"] == "already_reconciled"
    receipt = await admin.ok("GET", f"/runs/{run_id}")
    assert (receipt["costMicrousd"], receipt["entries"][-1]["reason"]) == (250, "Invoice 7.")


async def test_a_bulk_decision_takes_the_matches_that_its_caller_may_settle(root, admin, store_run):
    await store_run(uncertain=True, funding="byok")
    managed = await store_run(uncertain=True)
    other = await store_run(uncertain=True, funding="byok", model="other")
    page = await root.ok("GET", "/uncertain-runs", params={"limit": 2})
    assert len(await root.items("/uncertain-runs", cursor=page["nextCursor"])) == 1

    await admin.refused(400, "POST", "/reconciliations/bulk", RELEASE)
    bulk = RELEASE | {"matching": {"model": "gemini-x"}}
    done = await admin.ok("POST", "/reconciliations/bulk", bulk)
    assert (done["count"], done["skipped"]) == (1, 1)
    (left,) = await root.items("/uncertain-runs", model="gemini-x")
    assert left["subjectId"] == managed
    await root.ok("POST", "/reconciliations/bulk", bulk)
    assert [each["subjectId"] for each in await root.items("/uncertain-runs")] == [other]


async def test_the_standing_rule_is_set_and_removed(root):
    await root.ok("PUT", "/standing-rule", RELEASE | {"afterHours": 48})
    assert (await root.ok("GET", "/standing-rule"))["rule"]["afterHours"] == 48
    await root.ok("DELETE", "/standing-rule")
    assert await root.ok("GET", "/standing-rule") == {"rule": None}


async def test_usage_is_grouped_and_bounded_as_asked(admin, store_run):
    for model in ("a", "a", "b"):
        await store_run(model=model)
    report = await admin.ok("GET", "/usage")
    today = date_of(day_of(now_ms()))
    assert (report["firstDay"], report["lastDay"]) == (str(today.replace(day=1)), str(today))
    assert [(row["day"], row["runs"]) for row in report["rows"]] == [(str(today), 3)]
    for query in ("groupBy=model,funding", "groupBy=model&groupBy=funding"):
        rows = (await admin.ok("GET", f"/usage?{query}"))["rows"]
        assert [(row["model"], row["funding"], row["settledMicrousd"]) for row in rows] == [
            ("a", "managed", 240),
            ("b", "managed", 120),
        ]
    assert (await admin.ok("GET", "/usage?lastDay=2020-02-29"))["rows"] == []
    assert "lastDay" in (await admin.refused(400, "GET", "/usage?lastDay=2021-02-29"))["message"]


async def test_usage_across_tenants_is_csv_whose_names_stay_text(
    root, admin, installation, operator, store_run
):
    keys = installation.keyring.master_keys()
    tenant = await installation.database.write(create_tenant, operator, keys, "=1+1", "byok")
    await store_run(tenant=tenant)
    await store_run()
    reply = await root.send("GET", "/usage.csv?groupBy=organization")
    assert reply.headers["content-type"] == "text/csv; charset=utf-8"
    rows = csv.DictReader(reply.text.splitlines())
    costs = {row["organization_name"]: row["settled_microusd"] for row in rows}
    assert costs == {"'=1+1": "120", "default": "120"}
    assert (await root.ok("GET", "/usage"))["total"]["runs"] == 2
    (own,) = csv.DictReader((await admin.send("GET", "/usage.csv")).text.splitlines())
    assert own["runs"] == "1"


async def test_an_organizations_price_wins_over_the_shared_one(root, admin, first):
    async def set_rate(rate, **more):
        price = {"inputMicrousdPerMtok": rate, "outputMicrousdPerMtok": 9}
        body = {"model": "house", "backend": "vertex", "price": price} | more
        return await root.ok("POST", "/price-overrides", body)

    async def rates(client):
        prices = (await client.ok("GET", "/prices"))["prices"]
        return [p["price"]["inputMicrousdPerMtok"] for p in prices if p["model"] == "house"]

    await set_rate(1)
    await set_rate(3, effectiveAtMs=now_ms() + 86_400_000)
    own = await set_rate(2, organizationId=first.organization_id)
    assert (await rates(root), await rates(admin)) == ([1], [2])
    assert own in await root.items("/price-overrides", organizationId=first.organization_id)
    await root.ok("DELETE", f"/price-overrides/{own['id']}")
    assert await rates(admin) == [1]
