import pytest

from ledger.accounts.onboarding import create_tenant
from tests.ledger.books import Books


@pytest.fixture
def books(database, first, settings):
    return Books(database, first, settings.journal_dir)


@pytest.fixture
def keys(installation):
    return installation.keyring.master_keys()


@pytest.fixture
async def neighbour(database, operator, keys, settings):
    """Another tenant's books. It brings its own key."""
    tenant = await database.write(create_tenant, operator, keys, "neighbour", "byok")
    return Books(database, tenant, settings.journal_dir)
