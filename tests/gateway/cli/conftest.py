import asyncio
import json
import shlex

import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from gateway.installation import open_installation
from gateway.settings import load_settings
from ledger.accounts.onboarding import NewTenant
from tests.databases import prepare_data_folder
from tests.ledger.books import Books


class Cli:
    """Runs a command line, written as in a shell, on one installation."""

    def __init__(self, environment):
        self.environment = environment

    def run(self, line, input=None):
        arguments = shlex.split(line) if isinstance(line, str) else line
        return CliRunner().invoke(
            main, arguments, input=input, env=self.environment, catch_exceptions=False
        )

    def text(self, line, input=None):
        result = self.run(line, input)
        assert result.exit_code == 0, result.output
        return result.stdout

    def json(self, line, input=None):
        return json.loads(self.text(f"{line} --json", input))

    def refusal(self, line, input=None):
        result = self.run(line, input)
        assert (result.exit_code, result.stdout) == (1, "")
        (message,) = result.stderr.splitlines()
        return message

    def opened(self, work):
        """Await `work(installation)`, for what no command does or shows."""

        async def run():
            async with open_installation(load_settings(self.environment)) as installation:
                return await work(installation)

        return asyncio.run(run())

    def read(self, work, *arguments):
        return self.opened(lambda installation: installation.database.read(work, *arguments))

    def execute(self, statement):
        self.opened(lambda opened: opened.database.write(lambda tx: tx.execute(statement).close()))

    def books(self, tenant=None):
        """A maker of runs for a tenant that `init` or `org create` printed."""
        tenant = tenant or self.first
        return Books(None, NewTenant(tenant["organizationId"], tenant["endpointId"], "", ""), None)

    def store(self, *runs):
        books = self.books()

        def work(installation):
            books.database = installation.database
            return books.store(*runs)

        return self.opened(work)


@pytest.fixture
def blank(settings, tmp_path, monkeypatch):
    """The command, in an empty working folder, before `init`."""
    monkeypatch.chdir(tmp_path)
    names = ("data_dir", "database_url", "master_key", "signing_key")
    values = {f"DHARMA_{name.upper()}": getattr(settings, name) for name in names}
    return Cli({name: str(value) for name, value in values.items() if value})


@pytest.fixture
def cli(blank, settings):
    prepare_data_folder(settings)
    blank.first = blank.json("init")
    return blank
