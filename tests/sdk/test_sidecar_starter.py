"""The TypeScript starter as the gateway serves it: type-checked, and run beside @google/genai."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from loadtests.server import clean_environment
from tests.gateway.harness import MODEL
from tests.learning.evaluations.bureau import inline

FOLDER = Path(__file__).parent
TSC = FOLDER / "node_modules" / ".bin" / "tsc"

pytestmark = pytest.mark.skipif(
    not TSC.exists() and not os.environ.get("CI"), reason="scripts/test installs TypeScript"
)


def compile_application(gateway, folder):
    starter = gateway.http.get("/examples/evaluation-sidecar-gemini-v1.ts").raise_for_status()
    (folder / "starter.ts").write_bytes(starter.content)
    (folder / "node_modules").symlink_to(FOLDER / "node_modules")
    for name in ("package.json", "sidecar.ts"):
        shutil.copy(FOLDER / name, folder)
    options = "--strict --skipLibCheck --module nodenext --target es2022 --types node"
    subprocess.run([TSC, *options.split(), "sidecar.ts"], cwd=folder, check=True, timeout=120)


def test_the_starter_reports_a_call_and_no_failure_reaches_the_application(
    gateway, google, tmp_path
):
    tenant = gateway.new_tenant()
    tenant.api("PATCH", body={"learningGranted": True})
    sender = {"name": "sender", "role": "developer", "scopes": ["evals:run"]}
    variables = {
        "GEMINI_URL": google.base_url,
        "GEMINI_KEY": tenant.google_key,
        "MODEL": MODEL,
        "IMAGE": inline()["inlineData"]["data"],
        "ORIGIN": gateway.url,
        "ORG": tenant.id,
        "TOKEN": tenant.api("POST", "/tokens", sender)["secret"],
    }
    compile_application(gateway, tmp_path)

    printed = subprocess.check_output(
        ["node", tmp_path / "sidecar.js"], env=clean_environment(tmp_path, variables), timeout=120
    )

    results, untouched = json.loads(printed).values()
    refusals = {name: (r["code"], r["retry"]) for name, r in results.items() if not r["ok"]}
    assert refusals == {
        "unauthorized": ("semantic_not_authorized", False),
        "noOrganization": ("invalid_observation", False),
        "noModel": ("invalid_observation", False),
        "cached": ("invalid_observation", False),
        "full": ("http_error", True),
        "down": ("unreachable", True),
        "slow": ("unreachable", True),
    }
    first, again, kept, scored, capped = (r["receipt"] for r in results.values() if r["ok"])
    assert (first, first["traceId"], first["agentRevisionId"]) == (again, "trace", "revision")
    assert (first["content"], len(first["texts"]), len(first["images"])) == ("not_kept", 3, 1)
    assert (kept["content"], kept["semantic"]["status"]) == ("kept", "not_requested")
    assert (scored["semantic"]["verdict"], scored["billing"]["ceilingCredits"]) == ("pass", 500)
    assert capped["failure"]["code"] == "ceiling_exceeded"
    ours = [c for c in google.calls() if c.headers.get("x-goog-api-key") == tenant.google_key]
    # The application's own call, and one grade.
    assert (untouched, len(ours)) == (True, 2)
