import json

from tests.gateway.harness import service_account

GOOGLE_KEY = "AIza-test-0123456789-abcdefghijklmnop"


async def test_a_new_organization_works_until_it_is_suspended(api, root):
    tenant = await root.ok("POST", "/orgs", {"name": "acme", "funding": "byok"})
    path = f"/orgs/{tenant['organizationId']}"
    theirs = api.client(tenant["adminToken"], path)
    assert [each["id"] for each in await theirs.items("/endpoints")] == [tenant["endpointId"]]
    assert [each["name"] for each in await root.items("/orgs")] == ["acme", "default"]
    taken = await root.refused(409, "POST", "/orgs", {"name": "acme", "funding": "managed"})
    assert taken["code"] == "name_taken"

    await root.ok("PATCH", path, {"learningGranted": True})
    await root.ok("PATCH", path, {"markupBasisPoints": 1500})
    seen = await theirs.ok("GET")
    assert (seen["learningGranted"], seen["markupBasisPoints"]) == (True, 1500)

    await root.ok("PATCH", path, {"suspended": True})
    assert (await theirs.refused(403, "GET"))["code"] == "organization_suspended"


async def test_an_operator_token_works_until_it_is_revoked(api, root):
    issued = await root.ok("POST", "/operator-tokens", {"name": "deploys"})
    second = api.client(issued["secret"])
    listed = await second.items("/operator-tokens")
    assert [each["name"] for each in listed] == ["default", "deploys"]
    assert issued["secret"] not in json.dumps(listed)
    assert (await root.ok("DELETE", f"/operator-tokens/{issued['id']}"))["revokedAtMs"]
    await second.refused(401, "GET", "/orgs")


async def test_a_developer_token_works_until_it_is_revoked(api, admin, first):
    body = {"name": "billing", "role": "developer", "scopes": ["usage:read"]}
    issued = await admin.ok("POST", "/tokens", body)
    developer = api.client(issued["secret"], f"/orgs/{first.organization_id}")
    assert await developer.items("/budgets") == []
    assert [each["role"] for each in await admin.items("/tokens")] == ["admin", "developer"]
    await admin.refused(404, "DELETE", f"/keys/{issued['id']}")
    await admin.ok("DELETE", f"/tokens/{issued['id']}")
    await developer.refused(401, "GET", "/budgets")


async def test_an_admin_cannot_issue_an_operator_token_or_a_managed_binding(admin):
    await admin.refused(400, "POST", "/tokens", {"name": "mine", "role": "operator"})
    await admin.refused(403, "POST", "/bindings", {"name": "free", "funding": "managed"})


async def test_a_key_is_issued_limited_and_revoked(admin, first):
    key = await admin.ok("POST", "/keys", {"name": "web", "endpointId": first.endpoint_id})
    assert key["secret"].startswith("dharma_key_")
    path = f"/keys/{key['id']}"
    await admin.ok("PUT", f"{path}/limits", {"concurrency": 2})
    await admin.ok("PUT", f"{path}/limits", {"requestsPerMinute": 60, "models": ["gemini-3*"]})
    await admin.refused(404, "DELETE", f"/tokens/{key['id']}")
    await admin.ok("DELETE", path)
    kept, revoked = await admin.items("/keys")
    assert kept["revokedAtMs"] is None
    assert revoked["revokedAtMs"] is not None
    assert revoked["limits"] == {
        "requestsPerMinute": 60,
        "tokensPerMinute": None,
        "concurrency": None,
        "models": ["gemini-3*"],
    }


async def test_an_endpoint_moves_between_bindings(admin):
    own = await admin.ok("POST", "/bindings", {"name": "own"})
    managed, listed = await admin.items("/bindings")
    assert (listed, own["funding"]) == (own, "byok")
    endpoint = await admin.ok("POST", "/endpoints", {"name": "chat", "bindingId": own["id"]})
    path = f"/endpoints/{endpoint['id']}"
    await admin.ok("PATCH", path, {"bindingId": managed["id"]})
    assert await admin.ok("GET", path) == endpoint | {"bindingId": managed["id"]}


async def test_a_service_account_is_the_same_as_an_object_or_as_saved_text(admin):
    account = service_account("acme")
    binding = await admin.ok("POST", "/bindings", {"name": "vertex"})
    path = f"/bindings/{binding['id']}/credentials"
    saved = "\ufeff" + json.dumps(account, indent=2).replace("\n", "\r\n")
    stored = await admin.ok("POST", path, {"secret": account, "location": "us-east1"})
    assert await admin.ok("POST", path, {"secret": saved, "location": "us-east1"}) == stored
    assert (stored["kind"], stored["project"]) == ("vertex_service_account", "acme")
    assert await admin.items(path) == [stored]
    assert "PRIVATE" not in json.dumps(stored)

    foreign = account | {"token_uri": "http://127.0.0.1:1/token"}
    assert "token_uri" in (await admin.refused(400, "POST", path, {"secret": foreign}))["message"]
    await admin.ok("DELETE", f"{path}/{stored['id']}")
    assert await admin.items(path) == []


async def test_a_pool_shows_only_a_hint_of_its_key(root):
    path = "/pools/default/credentials"
    stored = await root.ok("POST", path, {"secret": GOOGLE_KEY + "\r\n"})
    assert (stored["kind"], stored["hint"]) == ("developer_key", "...mnop")
    assert await root.items(path) == [stored]
    await root.refused(404, "DELETE", f"/pools/other/credentials/{stored['id']}")
    await root.ok("DELETE", f"{path}/{stored['id']}")
    assert await root.items(path) == []


async def test_a_resource_is_assigned_and_taken_away(root, admin, first):
    path, name = f"/orgs/{first.organization_id}/resources", "gs://bucket/a b/"
    await root.ok("POST", path, {"name": name})
    assert [each["name"] for each in await admin.items("/resources")] == [name]
    await root.ok("DELETE", path, params={"name": name})
    assert await admin.items("/resources") == []
