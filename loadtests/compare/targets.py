"""What is compared: how each target is configured, started and called."""

import json
import secrets
import subprocess
import sys
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path
from string import Template

import msgspec

from gateway import __version__
from loadtests import tools
from loadtests.bodies import GENERATE_PATH, MODEL, STREAM_PATH, Chat, gemini_body, openai_body
from loadtests.compare.cached_setup import fill_or_copy
from loadtests.compare.results import Stored
from loadtests.gateway_process import GatewayProcess, fleet_variables
from loadtests.server import HOST, Server, free_port
from loadtests.simulator_process import PROVIDER_KEY
from loadtests.stores import Postgres, Redis
from loadtests.tenants import SKILL, add_tenants

HERE = Path(__file__).parent
TENANT_COUNT = 10_000

# Without these LiteLLM fetches files from the internet as it starts.
LITELLM_OFFLINE_VARIABLES = (
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS",
    "LITELLM_LOCAL_BLOG_POSTS",
    "LITELLM_LOCAL_MODEL_COST_MAP",
    "LITELLM_LOCAL_POLICY_TEMPLATES",
)


class Target(msgspec.Struct, frozen=True):
    server: Server
    version: str
    origin: str
    headers: dict[str, str]
    body: Callable[[Chat, bool], bytes] = gemini_body
    # For a target that takes every call at one path.
    path: str | None = None
    # A file of gateway keys, which requests take in turn.
    keys_path: Path | None = None
    # Other servers whose CPU counts as its own.
    stores: tuple[Postgres | Redis, ...] = ()
    warm_up_seconds: float = 3
    # Waits for work that outlasts the replies, and returns what has been stored so far.
    settle: Callable[[], Stored | None] = lambda: None

    def url(self, streamed):
        return self.origin + (self.path or (STREAM_PATH if streamed else GENERATE_PATH))

    def cpu_seconds(self):
        return sum(server.cpu_seconds() for server in (self.server, *self.stores))


def direct(simulator):
    headers = {"x-goog-api-key": PROVIDER_KEY}
    return Target(simulator.server, "to the simulator", simulator.url, headers, warm_up_seconds=1)


@contextmanager
def dharma(folder, upstream_url):
    with GatewayProcess(folder, upstream_url) as gateway:
        yield _started(gateway, _set_up(gateway))


@contextmanager
def fleet(folder, upstream_url):
    with Postgres() as postgres, Redis() as redis:
        variables = fleet_variables(postgres.create_database(), redis.url)
        with GatewayProcess(folder, upstream_url, variables) as gateway:
            key = _set_up(gateway)
            # Without a limit, Redis would have nothing to do.
            gateway.command("key", "limit", "--requests-per-minute", "100000000")
            yield _started(gateway, key, stores=(postgres, redis))


@contextmanager
def tenants(folder, upstream_url):
    with GatewayProcess(folder, upstream_url) as gateway:
        keys_path = folder / "keys"

        def fill():
            _set_up(gateway)
            keys_path.write_text("\n".join(add_tenants(gateway.settings, TENANT_COUNT)))

        fill_or_copy(folder, f"tenants-{TENANT_COUNT}", fill)
        key = keys_path.read_text().split()[0]
        yield _started(gateway, key, keys_path=keys_path, warm_up_seconds=45)


def _set_up(gateway):
    key = gateway.init()["gatewayKey"]
    gateway.publish_skill(SKILL)
    gateway.enable_learning()
    gateway.command("budget", "set", "--daily-usd", "100000")
    return key


def _started(gateway, key, **more):
    def settle():
        return msgspec.convert(gateway.wait_until_drained(), Stored)

    gateway.start()
    headers = {"x-goog-api-key": key}
    return Target(gateway.server, __version__, gateway.url, headers, settle=settle, **more)


@contextmanager
def nginx(folder, upstream_url):
    program = tools.system_program("nginx", package="nginx-light")
    address = f"{HOST}:{free_port()}"
    config = Template((HERE / "nginx.conf").read_text()).substitute(
        listen_address=address, upstream_address=upstream_url.removeprefix("http://")
    )
    (folder / "nginx.conf").write_text(config)
    command = [program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with Server("nginx", command, folder) as server:
        server.wait_until_ready(f"http://{address}/ready")
        release = _printed_by(program, "-v").rpartition("/")[2]
        url, headers = f"http://{address}", {"x-goog-api-key": PROVIDER_KEY}
        yield Target(server, release, url, headers, warm_up_seconds=1)


@contextmanager
def bare(folder, upstream_url):
    port = free_port()
    command = [sys.executable, "-m", "loadtests.compare.bare_relay", str(port), upstream_url]
    with Server("bare", command, folder, {"PYTHONPATH": str(HERE.parents[1])}) as server:
        server.wait_until_ready(f"http://{HOST}:{port}/v1beta/models")
        yield Target(server, "uvicorn and pyreqwest alone", f"http://{HOST}:{port}", {})


@contextmanager
def portkey(folder, upstream_url):
    node = tools.system_program("node", package="nodejs npm")
    port = free_port()
    command = [node, "--require", HERE / "loopback.cjs", tools.portkey_script()]
    command += ["--headless", f"--port={port}"]
    with Server("portkey", command, folder, {"NODE_ENV": "production"}) as server:
        server.wait_until_ready(f"http://{HOST}:{port}/")
        yield Target(
            server,
            version=f"{tools.PORTKEY_VERSION} on Node {_printed_by(node, '--version')}",
            origin=f"http://{HOST}:{port}",
            path="/v1/chat/completions",
            headers={
                "authorization": f"Bearer {PROVIDER_KEY}",
                "x-portkey-provider": "google",
                "x-portkey-custom-host": upstream_url,
            },
            body=openai_body,
            warm_up_seconds=15,  # V8 goes on optimizing for thousands of requests.
        )


@contextmanager
def litellm(folder, upstream_url):
    port, key = free_port(), f"sk-{secrets.token_hex(24)}"
    route = {
        "model": f"gemini/{MODEL}",
        "api_key": PROVIDER_KEY,
        "api_base": f"{upstream_url}/v1beta",
    }
    config = {
        "model_list": [{"model_name": MODEL, "litellm_params": route}],
        "litellm_settings": {"telemetry": False},
        "general_settings": {"master_key": key, "disable_spend_logs": True},
    }
    (folder / "litellm.yaml").write_text(json.dumps(config))
    command = [tools.litellm_program(), "--config", "litellm.yaml"]
    command += ["--host", HOST, "--port", str(port)]
    variables = {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
    variables |= dict.fromkeys(LITELLM_OFFLINE_VARIABLES, "True")
    with Server("litellm", command, folder, variables) as server:
        server.wait_until_ready(f"http://{HOST}:{port}/health/liveliness")
        url, headers = f"http://{HOST}:{port}", {"x-goog-api-key": key}
        yield Target(server, tools.LITELLM_VERSION, url, headers, warm_up_seconds=5)


def _printed_by(*command):
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True).strip()
