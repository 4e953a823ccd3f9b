"""The demo, as a user runs it: from the installed wheel, away from the checkout."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import httpx
import pytest
from click.testing import CliRunner

from gateway import __version__
from gateway.cli.main import main
from gateway.demo.scenarios import SCENARIOS, scenario_of
from gateway.demo.tickets import Ticket
from tests.gateway.api.historian import trace_rollback
from tests.gateway.harness import MODEL, PROMPT, eventually

ROOT = Path(__file__).resolve().parents[1]


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def install_wheel(folder):
    """Gives its command. Its dependencies are this environment's."""
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=ROOT)
    (wheel,) = folder.glob("*.whl")
    venv.create(folder / "env", symlinks=True)
    python = folder / "env" / "bin" / "python"
    pip = (sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check")
    run(*pip, "install", "--no-index", "--no-deps", "--no-compile", wheel, cwd=folder)
    # A folder that is added this way has its own .pth files ignored, the checkout's among them.
    (packages,) = folder.glob("env/lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    searched = run(python, "-c", "import sys; print(*sys.path, sep='\\n')", cwd=folder)
    assert str(ROOT) not in searched.splitlines()
    return python.with_name("dharma-gateway")


def receipt_of_a_call(summary, owner):
    with httpx.Client(trust_env=False, timeout=60) as http:
        url = f"{summary['baseUrl']}/v1beta/models/{MODEL}:generateContent"
        reply = http.post(url, json=PROMPT, headers={"x-goog-api-key": summary["gatewayKey"]})
        url = f"{owner}/runs/{reply.headers['x-dharma-run-id']}"
        http.headers["authorization"] = f"Bearer {summary['adminToken']}"
        eventually(lambda: http.get(url).status_code == 200)
        return http.get(url).json()


def test_a_skill_is_learned_released_and_rolled_back(tmp_path):
    command = [install_wheel(tmp_path), "demo", "--json", "--stay"]
    with socket.create_server(("127.0.0.1", 0)) as trap, (tmp_path / "progress").open("w+") as log:
        trap.setblocking(False)
        theirs = f"http://127.0.0.1:{trap.getsockname()[1]}"
        variables = {
            **dict.fromkeys(("DHARMA_GEMINI_URL", "GOOGLE_GEMINI_BASE_URL", "http_proxy"), theirs),
            "DHARMA_DATA_DIR": str(tmp_path / "theirs"),
            "TMPDIR": str(tmp_path),
        }
        with subprocess.Popen(
            command, cwd=tmp_path, env=os.environ | variables, stdout=subprocess.PIPE, stderr=log
        ) as demo:
            try:
                printed = b"".join(iter(lambda: demo.stdout.readline() or b"}\n", b"}\n"))
                log.seek(0)
                progress = log.read()
                assert printed, progress
                summary = json.loads(printed + b"}")
                owner = f"{summary['baseUrl']}/api/v1/orgs/{summary['organizationId']}"
                receipt = receipt_of_a_call(summary, owner)
                with httpx.Client(trust_env=False) as browser:
                    token = {"token": summary["operatorToken"]}
                    browser.post(f"{summary['baseUrl']}/console/sign-in", data=token)
                    learning = browser.get(summary["consoleUrl"])
                    campaigns = browser.get(learning.url.join("campaigns"))
                asyncio.run(trace_rollback(summary["baseUrl"], summary["adminToken"]))
            finally:
                demo.terminate()
        with pytest.raises(BlockingIOError):
            trap.accept()

    assert (summary["simulated"], summary["rolledBack"]) == (True, True)
    assert summary["accuracyBefore"] < 0.75 < 0.9 < summary["accuracyAfter"]
    assert summary["accuracyBeforeRollback"] < 0.6 < 0.9 < summary["accuracyAfterRollback"]
    assert "The model is simulated" in progress
    told = [progress.index(f" {step}: ") for step in ("Review", "Validation", "Canary", "Rollback")]
    assert told == sorted(told)

    assert (receipt["billingStatus"], receipt["gatewayVersion"]) == ("settled", __version__)
    assert "<b>1</b> rolled back" in learning.text
    assert "refund-desk-starter" in campaigns.text
    assert "Running" not in campaigns.text

    assert demo.returncode == 0
    assert not [*tmp_path.glob("theirs"), *tmp_path.glob("dharma-demo-*")]
    with pytest.raises(httpx.ConnectError):
        httpx.get(owner, trust_env=False)


def test_the_demo_leaves_a_folder_that_is_in_use_alone(tmp_path):
    (tmp_path / "dharma.db").write_text("theirs")
    result = CliRunner().invoke(main, ["demo", "--data-dir", str(tmp_path)])
    assert (result.exit_code, [each.name for each in tmp_path.iterdir()]) == (1, ["dharma.db"])
    assert "is not empty" in result.stderr


def test_seeds_draw_every_fault():
    assert {scenario_of(seed) for seed in range(-2, 2)} == set(SCENARIOS)


@pytest.mark.parametrize(
    ("answer", "is_right"),
    [
        ("The weight is 2.50 kg.\nThe record does not give the code.", True),
        ("The weight is 2 kg.", False),
        ("The weight is 2.50 kg.\nThe code is 7.", False),
        ("", False),
    ],
)
def test_the_application_checks_an_answer_against_its_own_truth(answer, is_right):
    assert Ticket("", "", {"weight": "2.50 kg", "code": None}).is_met_by(answer) == is_right
