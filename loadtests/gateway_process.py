"""Sets up, starts and inspects a gateway through its command line, as an operator would."""

import json
import subprocess
import sys
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

from gateway.keyring import generate_signing_key
from gateway.settings import load_settings
from gateway.simulator.messages import TOKEN_PATH
from ledger.accounts.vault import MasterKeys
from loadtests.errors import LoadTestError
from loadtests.server import HOST, Server, clean_environment, free_port
from loadtests.simulator_process import PROVIDER_KEY

PROGRAM = Path(sys.executable).with_name("dharma-gateway")
BACKLOG_GAUGE = "dharma_journal_backlog_bytes"
COMMAND_SECONDS = 120
DRAIN_SECONDS = 120


def secret_variables():
    return {
        "DHARMA_MASTER_KEY": MasterKeys.generate(),
        "DHARMA_SIGNING_KEY": generate_signing_key(),
    }


def fleet_variables(database_url, redis_url):
    return {
        "DHARMA_DATABASE_URL": database_url,
        "DHARMA_REDIS_URL": redis_url,
        **secret_variables(),
    }


class GatewayProcess:
    """One installation in `folder`. It can be started again after a stop or a kill."""

    def __init__(self, folder, upstream_url, variables=None):
        self.folder = folder
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.server = None
        self.variables = {
            "DHARMA_DATA_DIR": str(folder / "data"),
            "DHARMA_GEMINI_URL": upstream_url,
            "DHARMA_TOKEN_URL": upstream_url + TOKEN_PATH,
            "GEMINI_API_KEY": PROVIDER_KEY,
            **(variables or {}),
        }
        self.settings = load_settings(self.variables)
        self._client = httpx.Client(base_url=self.url, trust_env=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.close()
        if self.server is not None:
            self.server.stop()

    def command(self, *arguments):
        """Run a `dharma-gateway` command on this installation, and return what it prints."""
        result = subprocess.run(
            [PROGRAM, *arguments],
            cwd=self.folder,
            env=clean_environment(self.folder, self.variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=COMMAND_SECONDS,
            check=False,
        )
        if result.returncode != 0:
            output = result.stdout + result.stderr
            raise LoadTestError(f"`{PROGRAM.name} {' '.join(arguments)}` failed:\n{output}")
        return result.stdout

    def json_command(self, *arguments):
        return json.loads(self.command(*arguments, "--json"))

    def init(self):
        return self.json_command("init")

    def status(self):
        return self.json_command("status")

    def publish_skill(self, text, *options):
        path = self.folder / "skill.md"
        path.write_text(text)
        self.command("skill", "publish", str(path), *options)

    def enable_learning(self, *options, cap_usd=0):
        """Give the policy's id. With no budget, learning keeps every request and makes no call."""
        caps = "--daily-cap-usd", str(cap_usd), "--monthly-cap-usd", str(cap_usd)
        enable = "learning", "enable", "--consent-to-store-content"
        return self.json_command(*enable, *caps, *options)["policyId"]

    def start(self, *arguments):
        command = [PROGRAM, "serve", "--port", str(self.port), *arguments]
        self.server = Server("dharma", command, self.folder, self.variables)
        self.server.wait_until_ready(f"{self.url}/readyz")

    def wait_until_drained(self):
        """Wait for an empty journal, and return the status at that moment."""
        return self.server.wait_for(self._status_if_drained, "drain its journal", DRAIN_SECONDS)

    def backlog_bytes(self):
        metrics = self._client.get("/metrics").raise_for_status().text
        for family in text_string_to_metric_families(metrics):
            if family.name == BACKLOG_GAUGE and family.samples:
                return sum(sample.value for sample in family.samples)
        raise LoadTestError(f"The gateway's /metrics has no {BACKLOG_GAUGE}.")

    def _status_if_drained(self):
        # The gauge is cheap to poll but may lag; the database has the last word.
        if self.backlog_bytes() > 0:
            return None
        status = self.status()
        return status if status["journalBacklogBytes"] == 0 else None
