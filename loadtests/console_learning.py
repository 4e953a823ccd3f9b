"""What the Learning and Campaigns pages are timed over: the demo, and the largest campaign."""

import json
from types import SimpleNamespace

from gateway.demo.campaign import run_campaign
from gateway.demo.local_gateway import LocalGateway
from gateway.demo.tour import take_tour
from gateway.installation import open_installation
from learning.evaluations.campaigns.package import MAX_TASKS, package_template
from learning.evaluations.campaigns.results import load_sessions
from learning.evidence.windows import load_window
from learning.review.checkpoints import find_head

PAGES = (
    "{org}/learning/{policy}",
    "{org}/learning/{policy}/atlas",
    "{org}/learning/{policy}/atlas/{family}",
    "{org}/learning/{policy}/windows",
    "{org}/learning/{policy}/windows/{window}",
    "{org}/learning/{policy}/windows/{window}?section=receipts",
    "{org}/learning/{policy}/evidence/{member}",
    "{org}/learning/{policy}/releases",
    "{org}/learning/{policy}/releases/1",
    "{org}/learning/{policy}/skills",
    "{org}/campaigns/new",
    "{org}/campaigns/{campaign}",
    "{org}/campaigns/{campaign}/rubrics",
    "{org}/campaigns/{campaign}/trajectories/{trajectory}",
)


async def learn(settings, first, url, policy_id):
    """Gives the names in PAGES."""
    package, owner = json.loads(package_template()), first.organization_id
    package["tasks"] = [
        package["tasks"][number % 2] | {"task_id": f"task-{number}"} for number in range(MAX_TASKS)
    ]
    async with open_installation(settings) as installation:
        gateway = LocalGateway(installation, first, SimpleNamespace(returncode=None), url)
        await take_tour(gateway, 0, lambda _: None)
        campaign = await run_campaign(gateway, json.dumps(package).encode(), print)
        read = installation.database.read
        head = await read(find_head, owner, policy_id)
        window = await read(load_window, policy_id, head.review_id)
        [session] = await read(load_sessions, campaign.id, 0, 1)
    return {
        "family": head.families[0].id,
        "window": window.id,
        "member": window.member_ids[0],
        "campaign": campaign.id,
        "trajectory": session.outcomes[0].trajectory_id,
    }
