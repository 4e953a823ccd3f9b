"""An installation for each test, on each database, and nothing from the caller's environment."""

import os
import ssl
from pathlib import Path

import certifi
import hypothesis
import pytest
from sqlalchemy import Engine, event

from gateway.installation import open_installation, set_up
from gateway.keyring import generate_signing_key
from gateway.settings import Settings
from ledger.accounts.actors import Actor
from ledger.accounts.vault import MasterKeys
from loadtests.simulator_process import start_simulator
from loadtests.stores import Postgres, Redis
from tests.databases import EMPTY_POSTGRES, CompiledStatements, migrated, prepare_data_folder
from tests.gateway.harness import Gateway

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")
event.listen(Engine, "engine_connect", CompiledStatements().lend)


@pytest.fixture(scope="session", autouse=True)
def _clean_environment(tmp_path_factory):
    """No test may meet a real key, a proxy or the caller's own installation."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("DHARMA_", "GEMINI_", "GOOGLE_")) or name[-6:].upper() == "_PROXY":
                patch.delenv(name)
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data-home")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _one_authority(tmp_path_factory):
    """Each new HTTP client parses every public authority's certificate, and no test needs one."""
    first, end, _ = Path(certifi.where()).read_text("utf-8").partition(ssl.PEM_FOOTER)
    path = tmp_path_factory.mktemp("authorities") / "one.pem"
    path.write_text(first + end, "utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(certifi, "where", lambda: str(path))
        patch.setenv("SSL_CERT_FILE", str(path))
        yield


@pytest.fixture(scope="session")
def postgres():
    """Shared by the session: a test that stops it must start it again."""
    with Postgres(fsync=False) as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def shared_google(tmp_path_factory):
    with start_simulator(tmp_path_factory.mktemp("simulator")) as simulator:
        yield simulator.control


@pytest.fixture(scope="session")
def shared_gateway(shared_google, tmp_path_factory):
    with Gateway(tmp_path_factory.mktemp("gateway"), shared_google) as gateway:
        gateway.start()
        yield gateway


@pytest.fixture(scope="session")
def shared_postgres_url(postgres):
    return migrated(postgres.create_database())


@pytest.fixture
def postgres_url(postgres, shared_postgres_url):
    """Migrated, and empty. A test that changes the schema must create a database of its own."""
    postgres.execute(shared_postgres_url, EMPTY_POSTGRES)
    return shared_postgres_url


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """None is the embedded database. Override this fixture to run on one database alone."""
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else None


@pytest.fixture
def settings(database_url, tmp_path):
    if database_url is None:
        return Settings(data_dir=tmp_path / "data")
    return Settings(
        data_dir=tmp_path / "data",
        database_url=database_url,
        master_key=MasterKeys.generate(),
        signing_key=generate_signing_key(),
    )


@pytest.fixture
async def first(settings):
    """Sets the installation up, and gives its first ids and tokens."""
    prepare_data_folder(settings)
    return await set_up(settings)


@pytest.fixture
async def installation(settings, first):
    async with open_installation(settings) as opened:
        yield opened


@pytest.fixture
def database(installation):
    return installation.database


@pytest.fixture
def operator():
    return Actor("test", "operator")
