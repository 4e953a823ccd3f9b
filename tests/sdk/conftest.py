import pytest

from tests.gateway.conftest import gateway, google  # noqa: F401


@pytest.fixture
def tenant(gateway):  # noqa: F811
    """It has a skill, since with none the gateway changes nothing that an SDK could trip on."""
    tenant = gateway.new_tenant()
    tenant.publish_skill("Answer in French.")
    return tenant
