"""Every route, against every caller that must be refused and the least one that must not."""

from typing import get_args

import schemathesis

from gateway.api.openapi import describe, operations
from ledger.accounts.actors import Scope
from tests.gateway.api.templates import CHUNK, CONFIG, OBSERVATION, fill
from tests.learning.archive import add_evidence
from tests.learning.calibration.panel import add_calibration
from tests.learning.campaigns.packages import LOOKUP, add_campaign, request_for
from tests.learning.evaluations.bureau import add_evaluations, event_with
from tests.learning.proofs.study import add_proof, chat
from tests.learning.release.rig import add_release

SCOPES = get_args(Scope)
SIGNED = {"signedManifest": "{signedManifest}", "signatureBase64": "{signatureBase64}"}
NAME = {"name": "new"}
CAP = {"dailyMicrousd": 1}
RELEASE = {"resolution": "release", "reason": "Not on the invoice."}
PRICE = {"inputMicrousdPerMtok": 1, "outputMicrousdPerMtok": 2}
AGENT_CONFIG = CONFIG | {"endpointId": None, "managedAgentId": "{agentId}"}
ACTIVATION = {"action": "activate", "confirmation": "ACTIVATE EVALUATION CONTRACT {contractId}"}
PROOF_PLAN = {
    "studyId": "new",
    "bindingId": "{bindingId}",
    "evidencePolicyId": "{evidencePolicyId}",
    "budgetMicrousd": 1,
}
# For each route, the least role or scopes that may call it, and a body or query that it takes.
RULES = {
    "create_organization": ("operator", NAME | {"funding": "byok"}),
    "list_organizations": ("operator", None),
    "get_organization": ("member", None),
    "change_organization": ("operator", {"learningGranted": True}),
    "issue_operator_token": ("operator", NAME),
    "list_operator_tokens": ("operator", None),
    "revoke_operator_token": ("operator", None),
    "add_pool_credential": ("operator", {"secret": "new-key"}),
    "list_pool_credentials": ("operator", None),
    "remove_pool_credential": ("operator", None),
    "assign_resource": ("operator", {"name": "files/new"}),
    "list_resources": ("admin", None),
    "unassign_resource": ("operator", {"name": "files/ours"}),
    "create_endpoint": ("admin", NAME | {"bindingId": "{bindingId}"}),
    "list_endpoints": ("member", None),
    "get_endpoint": ("member", None),
    "bind_endpoint": ("admin", {"bindingId": "{bindingId}"}),
    "issue_key": ("admin", NAME | {"endpointId": "{endpointId}"}),
    "list_keys": ("admin", None),
    "revoke_key": ("admin", None),
    "limit_key": ("admin", {"concurrency": 1}),
    "issue_token": ("admin", NAME | {"role": "admin"}),
    "list_tokens": ("admin", None),
    "revoke_token": ("admin", None),
    "create_binding": ("admin", NAME),
    "list_bindings": ("admin", None),
    "add_credential": ("admin", {"secret": "new-key"}),
    "list_credentials": ("admin", None),
    "remove_credential": ("admin", None),
    "publish_skill": ("skills:write", {"text": "New."}),
    "list_skills": ("skills:read", None),
    "roll_back_skill": ("skills:write", {}),
    "list_skill_events": ("skills:read", None),
    "list_budgets": ("usage:read", None),
    "cap_organization": ("admin", CAP),
    "list_learning_ceilings": ("usage:read", None),
    "set_learning_ceilings": ("operator", CAP),
    "cap_endpoint": ("admin", CAP),
    "cap_key": ("admin", CAP),
    "list_runs": ("usage:read", None),
    "get_run": ("usage:read", None),
    "list_uncertain_runs": ("usage:read", None),
    "reconcile": ("admin", RELEASE | {"subjectIds": ["{runId}"]}),
    "reconcile_matching": ("admin", RELEASE | {"matching": {"olderThanHours": 1}}),
    "list_all_uncertain_runs": ("operator", None),
    "reconcile_anywhere": ("operator", RELEASE | {"subjectIds": ["{managedRunId}"]}),
    "reconcile_matching_anywhere": ("operator", RELEASE | {"matching": {"olderThanHours": 1}}),
    "get_standing_rule": ("operator", None),
    "set_standing_rule": ("operator", RELEASE | {"afterHours": 48}),
    "remove_standing_rule": ("operator", None),
    "get_usage": ("usage:read", {"groupBy": "endpoint"}),
    "export_usage": ("usage:read", {"groupBy": "endpoint"}),
    "get_all_usage": ("operator", None),
    "export_all_usage": ("operator", None),
    "list_prices": ("usage:read", None),
    "list_shared_prices": ("operator", None),
    "set_override": ("operator", {"model": "new", "price": PRICE}),
    "list_overrides": ("operator", None),
    "remove_override": ("operator", None),
    "grant_consent": ("admin", {}),
    "list_consents": ("evals:read", None),
    "withdraw_consent": ("admin", None),
    "list_contracts": ("evals:read", None),
    "install_starter_contract": ("admin", None),
    "change_contract": ("admin", ACTIVATION | {"contractId": "{contractId}"}),
    "create_agent": ("admin", NAME | {"endpointId": "{endpointId}"}),
    "list_agents": ("evals:read", None),
    "list_policies": ("evals:read", None),
    "create_policy": ("admin", {"config": AGENT_CONFIG}),
    "replace_policy": ("admin", {"expectedRevision": 1, "config": CONFIG}),
    "preflight": ("evals:read", {"model": "gemini-3.8-flash", "request": {"contents": []}}),
    "read_policy": ("evals:read", None),
    "list_policy_revisions": ("evals:read", None),
    "preview_skill": ("evals:read", {"requestId": "new"}),
    "pin_skill": ("evals:read+learning:ingest", {"requestId": "new"}),
    "list_windows": ("evals:read", None),
    "get_window": ("evals:read", None),
    "get_atlas": ("evals:read", None),
    "list_atlas_checkpoints": ("evals:read", None),
    "list_atlas_findings": ("evals:read", None),
    "list_releases": ("evals:read", None),
    "get_release": ("evals:read", None),
    "list_release_receipts": ("evals:read", None),
    "list_release_comparisons": ("evals:read", None),
    "roll_back_release": ("skills:write", None),
    "give_feedback": ("learning:ingest", {"score": 1}),
    "withdraw_evidence": ("admin", {"logicalRequestId": "unsent"}),
    "get_withdrawal": ("admin", None),
    "revise_agent": ("admin", {"model": "gemini-3.8-flash"}),
    "list_agent_revisions": ("evals:read", None),
    "register_tool": ("admin", LOOKUP),
    "list_tools": ("evals:read", None),
    "preflight_campaign": ("evals:run", request_for("{evaluatedAgentId}")),
    "launch_campaign": ("evals:run", request_for("{evaluatedAgentId}")),
    "list_campaigns": ("evals:read", {"campaignId": "{campaignId}"}),
    "read_campaign": ("evals:read", None),
    "list_campaign_sessions": ("evals:read", None),
    "list_campaign_trajectories": ("evals:read", None),
    "read_campaign_report": ("evals:read", None),
    "cancel_campaign": ("evals:run", None),
    "erase_campaign": ("admin", None),
    "read_trace": ("traces:read", None),
    "list_remediations": ("evals:read", None),
    "hand_off_remediation": ("admin", {"policyId": "{productionPolicyId}"}),
    "create_proof": ("admin", PROOF_PLAN),
    "list_proofs": ("evals:read", None),
    "create_budget_group": ("admin", NAME | {"capMicrousd": 1}),
    "list_budget_groups": ("evals:read", None),
    "read_proof_report": ("evals:read", None),
    "add_proof_cases": ("admin", {"cases": [{"id": "a", "set": "final", "request": chat("Hi")}]}),
    "cancel_proof": ("admin", None),
    "attach_proof": ("admin", {"groupId": "{groupId}"}),
    "read_budget_snapshot": ("evals:read", None),
    "continue_budget": ("admin", {"snapshotHash": "{snapshotHash}", "supplementalMicrousd": 1}),
    "submit_event": ("evals:run", event_with()),
    "list_events": ("evals:read", None),
    # Either of two scopes will do, which the sidecar's own tests check.
    "read_event": ("developer", None),
    "request_analysis": ("evals:run", {"reprocessWindowId": "{analysisId}"}),
    "list_analyses": ("evals:read", None),
    "read_analysis": ("evals:read", None),
    "list_trajectories": ("evals:read", {"windowId": "{analysisId}"}),
    "list_failures": ("evals:read", {"windowId": "{analysisId}"}),
    "list_proposed_rules": ("evals:read", {"windowId": "{analysisId}"}),
    "observe": ("learning:ingest", OBSERVATION),
    "upload_capture": ("learning:ingest", CHUNK),
    "admit_authority": ("admin", NAME | {"publicKey": "1" * 43}),
    "list_authorities": ("evals:read", None),
    "revoke_authority": ("admin", None),
    "upload_reference": ("learning:calibration-ingest", CHUNK),
    "list_reserved_references": ("evals:read", None),
    "name_reference": ("learning:calibration-ingest", None),
    "submit_calibration_references": ("admin", SIGNED | {"expectedRevision": 1}),
    "list_calibration_sets": ("evals:read", None),
    "read_calibration_set": ("admin", None),
    "list_grader_revisions": ("evals:read", None),
    "list_grader_events": ("evals:read", None),
}
# They change nothing that serving holds in memory.
UNANNOUNCED = {
    "upload_reference",
    "submit_calibration_references",
    "submit_event",
    "request_analysis",
    "add_proof_cases",
    "preflight_campaign",
    "launch_campaign",
    "pin_skill",
    "observe",
    "upload_capture",
    "preflight",
    "give_feedback",
}
# They need an enabled proof, or would make the paused one's snapshot stale.
OTHER_PROOFS = {
    "add_proof_cases": "{enabledProofId}",
    "attach_proof": "{spareProofId}",
    "cancel_proof": "{spareProofId}",
}
FOR_GATEWAY_KEYS = {"give_feedback"}
# The learning routes that take a body and need no Idempotency-Key.
UNKEYED = {"give_feedback", "withdraw_evidence", "preflight"}
# The other routes that need one.
KEYED = {"launch_campaign", "submit_event"}


def request(method, path, given, ids):
    place = "params" if method in ("GET", "DELETE") else "body"
    return {
        "method": method,
        "path": fill(path.removeprefix("/api/v1"), ids),
        place: fill(given, ids),
    }


async def furnish_fully(furnish, installation, name):
    """An organization, and an id for every blank in a route's path or in RULES."""
    tenant, ids = await furnish(name)
    ids |= await add_evidence(installation, tenant, ids["runId"])
    for add in (add_campaign, add_release, add_proof, add_evaluations, add_calibration):
        ids |= await add(installation, tenant)
    return tenant, ids


async def callers(api, root, tenant):
    """Clients by name. `-scope` holds every scope but that one, and `developer` holds all."""
    tokens = {"nobody": None, "gateway": tenant.gateway_key, "admin": tenant.admin_token}
    grants = {"developer": SCOPES, "member": ["traces:read"]}
    grants |= {least: least.split("+") for least, _ in RULES.values() if "+" in least}
    for scope in SCOPES:
        grants |= {scope: [scope], f"-{scope}": [each for each in SCOPES if each != scope]}
    for name, scopes in grants.items():
        body = {"name": name, "role": "developer", "scopes": scopes}
        issued = await root.ok("POST", f"/orgs/{tenant.organization_id}/tokens", body)
        tokens[name] = issued["secret"]
    return {name: api.client(token) for name, token in tokens.items()} | {"operator": root}


async def test_every_route_admits_only_its_own_callers(api, root, furnish, installation):
    routes = {handler.handler_name: (method, path) for method, path, handler in operations(api.app)}
    # History has its own error body, and test_history.py has its callers.
    routes = {name: route for name, route in routes.items() if "/company/" not in route[1]}
    assert routes.keys() == RULES.keys()
    tenant, ours = await furnish_fully(furnish, installation, "ours")
    other, theirs = await furnish_fully(furnish, installation, "theirs")
    clients, stranger = await callers(api, root, tenant), api.client(other.admin_token)
    schema = schemathesis.openapi.from_dict(describe(api.app))

    # Deletions go last, so that each id is still good for the routes that come before.
    for name, (method, path) in sorted(routes.items(), key=lambda route: route[1][0] == "DELETE"):
        least, given = RULES[name]
        called = path.replace("{proofId}", OTHER_PROOFS.get(name, "{proofId}"))
        call, changes = request(method, called, given, ours), api.changes

        await clients["nobody"].refused(401, **call)
        lesser = {"operator": ["developer", "admin"], "admin": ["developer"]}.get(least, [])
        for role in lesser if name in FOR_GATEWAY_KEYS else ("gateway", *lesser):
            await clients[role].refused(403, **call)
        for scope in set(least.split("+")).intersection(SCOPES):
            assert (await clients[f"-{scope}"].refused(403, **call))["code"] == "missing_scope"

        await stranger.refused(404 if "{orgId}" in path else 403, **call)
        for id_name in (
            ours.keys() - {"orgId", "snapshotHash", *SIGNED} if "{orgId}" in path else ()
        ):
            mixed = request(method, called, given, ours | {id_name: theirs[id_name]})
            if mixed != call:
                await clients[least].refused(404, **mixed)
                await root.refused(404, **mixed)
        keyed = "/agent-fabric/" in path and method != "GET" and name not in UNKEYED
        keyed = keyed or name in KEYED
        documented = schema[path][method].definition.raw["parameters"]
        assert keyed == any(each["name"] == "Idempotency-Key" for each in documented), name
        if keyed:
            await clients[least].refused(400, **call, key=None)
        assert api.changes == changes, name

        call["key"] = name.ljust(16, "-")
        reply = await clients[least].send(**call)
        assert reply.is_success, f"{name}: {reply.text}"
        assert schema[path][method].is_valid_response(reply), name
        assert api.changes == changes + (method != "GET" and name not in UNANNOUNCED), name
        if keyed:
            assert (await clients[least].ok(**call)) == reply.json(), name
            await clients["member"].refused(403, **call)
        if least != "operator":
            assert not [each for each in theirs.values() if each in reply.text], name
