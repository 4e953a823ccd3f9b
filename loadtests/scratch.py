"""Throwaway installations: a temporary folder, and SQLite or a private PostgreSQL server."""

import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gateway.settings import load_settings
from loadtests.gateway_process import GatewayProcess, secret_variables
from loadtests.simulator_process import start_simulator
from loadtests.stores import Postgres


@contextmanager
def scratch_settings(postgres=False):
    """For a script that calls the service functions itself. Nothing is set up yet."""
    with _scratch(postgres) as (_, variables):
        yield load_settings(variables)


@contextmanager
def scratch_gateway(postgres=False):
    """A gateway that is not yet set up or started, and the control of the simulator behind it."""
    with (
        _scratch(postgres) as (folder, variables),
        start_simulator(folder) as simulator,
        GatewayProcess(folder, simulator.url, variables) as gateway,
    ):
        yield gateway, simulator.control


@contextmanager
def _scratch(postgres):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dharma-scratch-")))
        variables = {"DHARMA_DATA_DIR": str(folder / "data"), **secret_variables()}
        if postgres:
            variables["DHARMA_DATABASE_URL"] = stack.enter_context(Postgres()).create_database()
        yield folder, variables
