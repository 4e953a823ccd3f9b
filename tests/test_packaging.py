"""The built wheel, installed away from the checkout. Its dependencies are this environment's."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import httpx

from gateway import __version__
from loadtests.server import Server, free_port
from tests.gateway.harness import MODEL, PROMPT, eventually

ROOT = Path(__file__).resolve().parents[1]


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def install_wheel(folder):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    (wheel,) = folder.glob("*.whl")
    venv.create(folder / "env", symlinks=True)
    python = folder / "env" / "bin" / "python"
    pip = (sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check")
    run(*pip, "install", "--no-index", "--no-deps", "--no-compile", wheel, cwd=folder)
    # A folder that is added this way has its own .pth files ignored, the checkout's among them.
    (packages,) = folder.glob("env/lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return python


def test_the_wheel_serves_and_prices_a_call(tmp_path):
    python = install_wheel(tmp_path)
    assert (
        str(ROOT)
        not in run(
            python, "-c", "import sys; print(*sys.path, sep='\\n')", cwd=tmp_path
        ).splitlines()
    )

    port = free_port()
    command = [python.with_name("dharma-gateway"), "serve", "--simulate", "--port", str(port)]
    with (
        Server("wheel", command, tmp_path, {"DHARMA_DATA_DIR": "data"}) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http,
    ):
        server.wait_until_ready(str(http.base_url.join("/readyz")))
        first = json.loads((tmp_path / "data" / "first-keys.json").read_text())
        url = f"/v1beta/models/{MODEL}:generateContent"
        reply = http.post(url, json=PROMPT, headers={"x-goog-api-key": first["gatewayKey"]})
        assert reply.headers["x-dharma-billing-status"] == "settled"

        url = f"/api/v1/orgs/{first['organizationId']}/runs/{reply.headers['x-dharma-run-id']}"
        http.headers["authorization"] = f"Bearer {first['adminToken']}"
        assert eventually(lambda: http.get(url).json().get("gatewayVersion")) == __version__
