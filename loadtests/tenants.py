"""Fills an installation with tenants, each with a cap, a skill and capture of its own."""

import asyncio

from gateway.installation import open_installation
from learning.policies.enrolment import enable_learning
from learning.skills.publishing import publish_skill
from ledger.accounts.actors import Actor
from ledger.accounts.onboarding import create_tenant
from ledger.accounts.organizations import OrganizationChange, change_organization
from ledger.budgets.caps import CapChange, set_caps
from ledger.clock import now_ms

OPERATOR = Actor("load test", "operator")
DAILY_CAP_MICROUSD = 100_000 * 10**6
SKILL = """\
- Give the order's number and date before anything else.
- Quote a price or a delivery date only when the conversation contains it.
- When a detail is missing, name it and ask one question.
- Keep what the customer has said apart from what the shop has confirmed.
- End with the next step, and say who takes it.
"""


def add_tenants(settings, count, learning_cap_microusd=0):
    """Give their gateway keys."""

    async def add():
        async with open_installation(settings) as installation:
            keys, signer = installation.keyring.master_keys(), installation.keyring.signer()
            return await installation.database.write(
                lambda tx: [
                    _add(tx, keys, signer, f"t{n}", learning_cap_microusd) for n in range(count)
                ]
            )

    return asyncio.run(add())


def _add(tx, keys, signer, name, learning_cap_microusd):
    tenant = create_tenant(tx, OPERATOR, keys, name, "managed")
    place = tenant.organization_id, tenant.endpoint_id
    change_organization(tx, OPERATOR, place[0], OrganizationChange(learning_granted=True))
    cap = CapChange(daily_microusd=DAILY_CAP_MICROUSD)
    set_caps(tx, OPERATOR, place[0], "organization", place[0], cap, now_ms())
    publish_skill(tx, OPERATOR, signer, *place, f"{SKILL}- Sign as {name}.", now_ms())
    enable_learning(tx, OPERATOR, *place, learning_cap_microusd, learning_cap_microusd)
    return tenant.gateway_key
