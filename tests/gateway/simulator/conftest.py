import subprocess
import sys

import httpx
import pytest

from gateway.simulator.control import SimulatorControl


@pytest.fixture(scope="session")
def running_simulator():
    command = [sys.executable, "-m", "gateway.simulator"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with SimulatorControl(process.stdout.readline().strip()) as control:
                yield control
        finally:
            process.terminate()


@pytest.fixture
def control(running_simulator):
    running_simulator.reset()
    return running_simulator


@pytest.fixture
def http(control):
    """A client with no credential."""
    with httpx.Client(base_url=control.base_url, trust_env=False) as client:
        yield client


@pytest.fixture
def call(http):
    """Call a model, with a plain prompt unless `fields` replace it."""

    def call(
        method="generateContent",
        *,
        model="gemini-3.8-flash",
        prefix="/v1beta",
        key="test-key",
        headers=None,
        timeout=10,
        **fields,
    ):
        return http.post(
            f"{prefix}/models/{model}:{method}",
            json={"contents": [{"parts": [{"text": "Hello, world"}]}]} | fields,
            headers={"x-goog-api-key": key} | (headers or {}),
            timeout=timeout,
        )

    return call
