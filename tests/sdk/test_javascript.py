"""@google/genai, with nothing changed but the base URL and the key."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from gateway.simulator.control import Fault, Verbatim
from gateway.simulator.media import VIDEO
from loadtests.server import clean_environment
from tests.gateway.dialects import wait_until_charged
from tests.gateway.harness import MODEL
from tests.gateway.resource_calls import upload

FOLDER = Path(__file__).parent

pytestmark = pytest.mark.skipif(
    not (FOLDER / "node_modules").is_dir() and not os.environ.get("CI"),
    reason="scripts/test installs @google/genai",
)


def run_node(gateway, script, *arguments, **variables):
    environment = clean_environment(
        gateway.folder, {"BASE_URL": gateway.url, "MODEL": MODEL} | variables
    )
    command = ["node", FOLDER / script, *arguments]
    return json.loads(subprocess.check_output(command, env=environment, timeout=60))


def run(tenant, *scenarios):
    return run_node(tenant.gateway, "scenarios.mjs", *scenarios, GATEWAY_KEY=tenant.key)


def test_every_kind_of_call_works(tenant, google):
    unary, stream, loop, image, schema = run(
        tenant, "unary", "stream", "toolLoop", "image", "schema"
    )
    assert "simulated" in unary
    assert len(stream) > 1
    assert "simulated" in "".join(stream)
    assert (loop["name"], "simulated" in loop["text"]) == ("weather", True)
    assert "IMAGE" in image
    assert isinstance(schema["age"], int)
    assert [b"in French" in call.body for call in google.calls()] == [True] * 6


def test_a_stream_that_google_cuts_short_raises(tenant):
    half_an_event = Verbatim([b'data: {"candidates": [{"content": {"parts": [{"text": "Ha'])
    tenant.script(Fault("stream_unfinished"), Fault("stream_cut"), half_an_event)
    assert run(tenant, *["stream"] * 3) == [{"ApiError": 503}] * 3


def test_interactions_and_live_sessions_work(tenant, google):
    google.configure(background_seconds=60)
    interactions, live = run(tenant, "interactions", "live")
    assert "simulated" in interactions["streamed"]
    assert interactions["statuses"] == ["in_progress", "cancelled", 404]
    assert "simulated" in live
    wait_until_charged(tenant, 3)


def test_every_kind_of_resource_works(gateway, tmp_path):
    managed = gateway.new_tenant()
    upload(gateway.new_tenant(sharing=managed))
    printed = run_node(
        gateway,
        "resources.mjs",
        DOWNLOAD_PATH=str(tmp_path / "download"),
        MANAGED_KEY=managed.key,
        BYOK_KEY=gateway.new_tenant(funding="byok").key,
        VERTEX_KEY=gateway.new_tenant("vertex_express_key").key,
    )
    assert printed == {
        "size": str(9 * 2**20),
        "files": 2,
        "cached": True,
        "caches": 1,
        "inline": 1,
        "result": "a",
        "embedded": 1,
        "batches": 2,
        "deleted": 404,
        "images": 2,
        "managedVideo": 400,
        "video": VIDEO.decode(),
        "documents": 1,
    }
