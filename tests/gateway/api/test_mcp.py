"""The official MCP client, against the tools at /mcp."""

import contextlib
import json
import uuid

import httpx2
import msgspec
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.learning.archive import Archive, embedded
from tests.learning.calibration.panel import Panel

pytestmark = embedded

MUTATION = {"organizationId", "confirmed", "idempotencyKey"}
# Each tool's required and optional arguments, and whether it is read-only, destructive, open.
PUBLISHED = {
    "fabric_list_learning_policies": (
        {"organizationId"},
        {"cursor", "limit"},
        (True, False, False),
    ),
    "fabric_get_learning_policy": ({"organizationId", "policyId"}, set(), (True, False, False)),
    "fabric_list_learning_windows": (
        {"organizationId", "policyId"},
        {"cursor", "limit"},
        (True, False, False),
    ),
    "fabric_create_learning_policy": (MUTATION | {"config"}, set(), (False, False, True)),
    "fabric_update_learning_policy": (
        MUTATION | {"config", "policyId", "expectedRevision"},
        set(),
        (False, True, True),
    ),
    "fabric_submit_calibration_references": (
        MUTATION | {"policyId", "expectedRevision", "signedManifest", "signatureBase64"},
        set(),
        (False, False, False),
    ),
}


@contextlib.asynccontextmanager
async def connected(api, token, **options):
    headers = {"authorization": f"Bearer {token}"}
    async with httpx2.AsyncClient(
        headers=headers, trust_env=False, verify=False, timeout=60
    ) as http:
        transport = streamable_http_client(f"{api.http.base_url}/mcp", http_client=http)
        async with Client(transport, **options) as client:
            yield client


async def answer(client, name, **arguments):
    result = await client.call_tool(f"fabric_{name}", arguments)
    assert not result.is_error, result.content[0].text
    return result.structured_content


async def refusal(client, name, **arguments):
    result = await client.call_tool(f"fabric_{name}", arguments)
    assert result.is_error
    return json.loads(result.content[0].text)["error"]["code"]


def confirmed(studio, **arguments):
    key = str(uuid.uuid4())
    return {
        "organizationId": studio.ids["orgId"],
        "confirmed": True,
        "idempotencyKey": key,
    } | arguments


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_tools_are_listed_with_their_schemas_and_hints(api, first, mode):
    async with connected(api, first.admin_token, mode=mode) as client:
        tools = (await client.list_tools()).tools
    found = {}
    for tool in tools:
        required, hints = set(tool.input_schema["required"]), tool.annotations
        assert hints.idempotent_hint
        assert tool.output_schema["type"] == "object"
        found[tool.name] = (
            required,
            set(tool.input_schema["properties"]) - required,
            (hints.read_only_hint, hints.destructive_hint, hints.open_world_hint),
        )
    assert found == PUBLISHED


async def test_the_reads_give_what_http_gives(api, studio):
    org = {"organizationId": studio.ids["orgId"]}
    policy = org | {"policyId": studio.id}
    reader = await studio.developer("evals:read")
    async with connected(api, reader.token) as client:
        for name, arguments, path in [
            ("list_learning_policies", org | {"limit": 5, "cursor": None}, "/learning-policies"),
            ("get_learning_policy", policy, studio.path),
            ("list_learning_windows", policy, f"{studio.path}/windows"),
        ]:
            assert await answer(client, name, **arguments) == await reader.ok("GET", path)


async def test_a_change_is_made_once_whichever_way_it_is_sent_again(api, studio):
    spare = studio.config(endpointId=studio.ids["spareEndpointId"])
    async with connected(api, studio.tenant.admin_token) as client:
        creation = confirmed(studio, config=spare)
        made = await answer(client, "create_learning_policy", **creation)
        key = creation["idempotencyKey"]
        assert made == await studio.admin.ok(
            "POST", "/learning-policies", {"config": spare}, key=key
        )
        change = {
            "policyId": made["policyId"],
            "expectedRevision": 1,
            "config": spare | {"name": "b"},
        }
        changed = await answer(client, "update_learning_policy", **confirmed(studio, **change))
        assert (changed["revision"], changed["config"]["name"]) == (2, "b")
        stale = await refusal(client, "update_learning_policy", **confirmed(studio, **change))
    assert stale == "revision_conflict"


async def test_a_change_needs_an_admin_a_confirmation_and_a_valid_config(api, studio, first):
    change = confirmed(
        studio, policyId=studio.id, expectedRevision=1, config=studio.config(name="b")
    )
    admin, developer = studio.tenant.admin_token, await studio.developer("evals:run")
    for token, fields, code in [
        (developer.token, {}, "forbidden"),
        (first.admin_token, {}, "not_found"),
        (admin, {"confirmed": False}, "confirmation_required"),
        (admin, {"confirmed": "true"}, "confirmation_required"),
        (admin, {"config": studio.config(batchSize=99)}, "invalid_request"),
        (admin, {"policyId": "../../tokens"}, "invalid_request"),
    ]:
        async with connected(api, token) as client:
            assert await refusal(client, "update_learning_policy", **change | fields) == code
    assert (await studio.admin.ok("GET", studio.path))["revision"] == 1


async def test_a_reference_set_is_submitted_as_over_http(api, studio, installation, monkeypatch):
    panel = await Panel.small(await Archive.open(installation, studio.tenant), monkeypatch)
    body, name = msgspec.to_builtins(panel.signed()), "submit_calibration_references"
    submission = confirmed(studio, policyId=studio.id, **body)
    async with connected(api, studio.tenant.admin_token) as client:
        for fields, code in [
            ({"confirmed": False}, "confirmation_required"),
            ({"signatureBase64": ""}, "invalid_signature"),
        ]:
            assert await refusal(client, name, **submission | fields) == code
        admitted = await answer(client, name, **submission)
    again = await studio.admin.ok("POST", f"{studio.path}/calibration-references", body)
    assert (admitted["replayed"], again) == (False, admitted | {"replayed": True})


async def test_the_server_answers_only_a_token_of_the_api(api, first):
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    for token, status in [("", 401), ("wrong", 401), (first.gateway_key, 403)]:
        reply = await api.http.post(
            "/mcp", json=listing, headers={"authorization": f"Bearer {token}".strip()}
        )
        assert reply.status_code == status
