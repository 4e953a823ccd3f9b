import httpx
import pytest

from loadtests.simulator_process import start_simulator


@pytest.fixture(scope="session")
def lone_simulator(tmp_path_factory):
    """No gateway calls it, so its counts are exact."""
    with start_simulator(tmp_path_factory.mktemp("simulator")) as simulator:
        yield simulator.control


@pytest.fixture
def google(lone_simulator):
    lone_simulator.reset()
    return lone_simulator


@pytest.fixture
def http(google):
    """A client with no credential. It speaks no TLS, so it is spared loading certificates."""
    with httpx.Client(base_url=google.base_url, trust_env=False, verify=False) as client:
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
