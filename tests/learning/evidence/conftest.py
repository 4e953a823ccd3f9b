import pytest

from learning.policies.enrolment import enable_learning
from ledger.accounts.endpoints import create_endpoint, get_endpoint
from ledger.accounts.onboarding import NewTenant
from tests.learning.archive import Archive


@pytest.fixture
async def archive(installation, first, operator):
    place = (first.organization_id, first.endpoint_id)
    await installation.database.write(enable_learning, operator, *place, 1, 1)
    return await Archive.open(installation, first)


@pytest.fixture
async def neighbour(installation, first, operator):
    """Another enrolled endpoint of the same organization."""

    def enrol(tx):
        binding_id = get_endpoint(tx, operator, owner, first.endpoint_id).binding_id
        endpoint = create_endpoint(tx, operator, owner, "neighbour", binding_id)
        enable_learning(tx, operator, owner, endpoint.id, 1, 1)
        return NewTenant(owner, endpoint.id, "", "")

    owner = first.organization_id
    return await Archive.open(installation, await installation.database.write(enrol))
