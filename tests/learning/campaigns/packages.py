"""Task packages and answers to test with, and campaigns run with no server."""

import copy
import json

import msgspec

from gateway.simulator.model.agent import envelope_for
from gateway.simulator.prompts import Turn
from learning.evaluations.campaigns import catalog
from learning.evaluations.campaigns.campaign import CampaignRequest
from learning.evaluations.campaigns.drafts import read_draft
from learning.evaluations.campaigns.driver import advance_campaign
from learning.evaluations.campaigns.launching import launch_campaign
from learning.evaluations.campaigns.package import package_template
from learning.evaluations.campaigns.preflight import preflight_campaign
from learning.policies.agents import Behaviour, create_agent, revise_agent
from learning.policies.editing import create_policy
from learning.policies.enrolment import enable_learning
from ledger.accounts.endpoints import create_endpoint, get_endpoint
from tests.learning.workshop import Clock, FunctionModels, open_workshop
from tests.ledger.books import OPERATOR

MODEL = "gemini-3.8-flash"
DIRECT, STATEFUL, BACKTEST = "direct_baseline", "stateful_dharma_runtime", "held_out_backtest"
LOOKUP = {"name": "lookup", "description": "Finds an order.", "parameters": {"type": "object"}}
SCOPE = {
    "version": 1,
    "requestShape": "any",
    "model": MODEL,
    "imageMimeTypes": [],
    "minImages": 0,
    "maxImages": 0,
}


def template():
    return json.loads(package_template())


def changed(document, changes):
    """A copy, with a value set at each dotted path. `...` removes the key."""
    document = copy.deepcopy(document)
    for path, value in changes.items():
        *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
        node = document
        for step in steps:
            node = node[step]
        if value is ...:
            del node[last]
        else:
            node[last] = value
    return document


def request_for(agent_id, changes=None):
    """The template. With the simulated agent, the stateful arm fails its second task alone."""
    package = template()
    request = {
        "name": "Smoke",
        "agentId": agent_id,
        "packageId": package["package_id"],
        "arms": [DIRECT, STATEFUL],
        "tasks": package["tasks"],
        "evaluationContract": package["evaluation_contract"],
    }
    return changed(request, changes or {})


def backtest_of(candidate_id):
    """Changes that keep the first task as a control, and put a new case in place of the second."""
    return {
        "arms": [BACKTEST],
        "policyCandidateId": candidate_id,
        "evaluationContract.comparison": {"mode": "single_held_out", "primaryArm": BACKTEST},
        "tasks.1.scenario.request": "Your manager said yes to a refund for order 3001.",
    }


def simulated_agent(call):
    body = json.loads(call.body)
    turns = [Turn(**turn) for turn in body["contents"]]
    return envelope_for(json.dumps(body["systemInstruction"]), turns)


class Lab:
    """An agent on an endpoint of its own, and a worker that runs only when it is told to."""

    actor = OPERATOR

    def __init__(self, installation, organization_id):
        self.database, self.org = installation.database, organization_id
        self.keys = installation.keyring.master_keys()
        self.clock, self.models = Clock(), FunctionModels(simulated_agent)
        self.workshop = open_workshop(installation, self.models, self.clock)

    async def set_up(self, endpoint_id):
        self.binding_id = (await self.read(get_endpoint, endpoint_id)).binding_id
        self.endpoint = await self.write(create_endpoint, "evaluation", self.binding_id)
        self.agent = await self.write(create_agent, "desk", self.endpoint.id, False)
        await self.revise()
        return self

    def read(self, service, *arguments):
        return self.database.read(service, OPERATOR, self.org, *arguments)

    def write(self, service, *arguments):
        return self.database.write(service, OPERATOR, self.org, *arguments)

    def revise(self, instruction="You work a refund desk.", tools=(), model=MODEL):
        behaviour = Behaviour(model, instruction, tools)
        return self.write(revise_agent, self.keys, self.agent.id, behaviour)

    def draft(self, changes):
        return read_draft(msgspec.convert(request_for(self.agent.id, changes), CampaignRequest))

    def preflight(self, changes=None):
        caller = self.database, OPERATOR, self.org, self.keys
        return preflight_campaign(*caller, self.draft(changes), self.clock())

    async def launch(self, changes=None, mutation=None):
        caller = self.database, OPERATOR, self.org, self.keys
        return (await launch_campaign(*caller, self.draft(changes), mutation, self.clock())).id

    async def finish(self, campaign_id):
        await advance_campaign(self.workshop, campaign_id)
        return await self.read(catalog.read_report, campaign_id)

    async def run(self, changes=None):
        return await self.finish(await self.launch(changes))

    async def add_policy(self):
        """A production endpoint's policy, which is ready to validate a release."""
        first = await self.write(create_endpoint, "enrolled", self.binding_id)
        config = (await self.write(enable_learning, first.id, 10**6, 10**7)).config
        production = await self.write(create_endpoint, "production", self.binding_id)
        fields = {"endpointId": production.id, "validationEvidenceContract": SCOPE}
        config = msgspec.convert(msgspec.to_builtins(config) | fields, type(config))
        return await self.write(create_policy, config)


async def add_campaign(installation, tenant):
    """A finished campaign with a validated candidate. Gives its ids by their names in paths."""
    lab = await Lab(installation, tenant.organization_id).set_up(tenant.endpoint_id)
    report = await lab.run()
    await lab.run(backtest_of(report.remediation.id))
    return {
        "evaluatedAgentId": lab.agent.id,
        "campaignId": report.campaign.id,
        "trajectoryId": report.sessions[0].outcomes[0].trajectory_id,
        "candidateId": report.remediation.id,
        "productionPolicyId": (await lab.add_policy()).id,
    }
