import pytest
from sqlalchemy import update

from learning.policies.enrolment import enable_learning, get_policy, set_learning_state
from learning.policies.tables import consents
from ledger.accounts.onboarding import create_tenant
from ledger.errors import ForbiddenError, InvalidError, NotFoundError


@pytest.fixture
def endpoint(first, operator):
    return operator, first.organization_id, first.endpoint_id


async def test_caps_and_state_raise_the_revision_but_not_the_version(database, endpoint):
    policy = await database.write(enable_learning, *endpoint, 1, 2)
    assert await database.write(enable_learning, *endpoint, 1, 2) == policy
    paused = await database.write(set_learning_state, *endpoint, "paused")
    resumed = await database.write(enable_learning, *endpoint, 3, 4)

    assert (paused.config.state, resumed.config.state) == ("paused", "enabled")
    assert (resumed.id, resumed.revision, resumed.version) == (policy.id, 3, 1)
    assert await database.read(get_policy, *endpoint) == resumed


async def test_enrolling_after_a_withdrawal_is_a_new_consent_and_version(database, endpoint):
    before = await database.write(enable_learning, *endpoint, 1, 2)
    await database.write(lambda tx: tx.execute(update(consents).values(withdrawn_at_ms=1)))
    after = await database.write(enable_learning, *endpoint, 1, 2)
    assert after.config.evidence_policy_id != before.config.evidence_policy_id
    assert after.version == 2


async def test_a_daily_cap_above_the_monthly_one_changes_nothing(database, endpoint):
    with pytest.raises(InvalidError):
        await database.write(enable_learning, *endpoint, 3, 2)
    with pytest.raises(NotFoundError):
        await database.read(get_policy, *endpoint)
    policy = await database.write(enable_learning, *endpoint, 1, 2)
    with pytest.raises(InvalidError):
        await database.write(enable_learning, *endpoint, 3, 2)
    assert await database.read(get_policy, *endpoint) == policy


async def test_a_tenant_needs_the_operators_grant(installation, database, operator):
    keys = installation.keyring.master_keys()
    new = await database.write(create_tenant, operator, keys, "new", "byok")
    with pytest.raises(ForbiddenError, match="not granted"):
        await database.write(enable_learning, operator, new.organization_id, new.endpoint_id, 1, 2)
