"""A campaign, so that the console has one to show."""

import asyncio
import time

import msgspec

from gateway.demo.local_gateway import LocalGateway
from gateway.demo.narrator import Say
from gateway.demo.tour import PATIENCE_SECONDS, PAUSE_SECONDS
from gateway.installation import local_operator
from learning.evaluations.campaigns.agents import set_up_agent
from learning.evaluations.campaigns.catalog import Campaign, read_campaign
from learning.evaluations.campaigns.drafts import check_package, draft_package
from learning.evaluations.campaigns.launching import launch_campaign
from learning.evaluations.campaigns.package import PackageFile
from learning.policies.agents import Behaviour
from learning.policies.config import DEFAULT_GRADER_MODEL
from ledger.accounts.endpoints import get_endpoint
from ledger.accounts.onboarding import NewTenant
from ledger.accounts.vault import MasterKeys
from ledger.clock import now_ms
from ledger.database.engine import Database
from ledger.errors import UnavailableError

_AGENT = Behaviour(DEFAULT_GRADER_MODEL, "You work a refund desk.")


async def run_campaign(gateway: LocalGateway, package: bytes, say: Say) -> Campaign:
    database, keys = gateway.installation.database, gateway.installation.keyring.master_keys()
    campaign = await _launch(database, keys, gateway.first, package)
    place = local_operator(), campaign.organization_id, campaign.id
    deadline = time.monotonic() + PATIENCE_SECONDS
    while campaign.status == "running":
        gateway.require_running()
        if time.monotonic() > deadline:
            raise UnavailableError("The demo gave up waiting for its campaign.")
        await asyncio.sleep(PAUSE_SECONDS)
        campaign = await database.read(read_campaign, *place)
    passed = sum(each.passed for each in campaign.results)
    say(f"Campaign: {passed} of {campaign.trajectory_count} trajectories passed.")
    return campaign


async def _launch(database: Database, keys: MasterKeys, tenant: NewTenant, data: bytes) -> Campaign:
    actor, owner = local_operator(), tenant.organization_id
    binding_id = (await database.read(get_endpoint, actor, owner, tenant.endpoint_id)).binding_id
    agent = await database.write(
        set_up_agent, actor, owner, keys, "refund-desk", binding_id, _AGENT
    )
    package = msgspec.json.decode(data, type=PackageFile)
    draft = draft_package(package, check_package(package), agent.id)
    return await launch_campaign(database, actor, owner, keys, draft, None, now_ms())
