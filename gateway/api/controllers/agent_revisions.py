"""What a campaign runs: an agent's revisions, and the tool adapters that they name."""

from litestar import Controller, get, post

from gateway.api.call import Call
from gateway.api.shapes import EVALUATIONS, FABRIC, Body, Id, Items
from learning.policies import agents, tool_adapters
from learning.policies.agents import AgentRevision, Behaviour, Tool
from learning.policies.mutations import configure_once


class AgentRevisions(Controller):
    path = FABRIC + "/managed-agents/{agent_id:str}/revisions"

    @post(idempotent=True)
    async def revise_agent(
        self, request: Call, org_id: Id, agent_id: Id, data: Body[Behaviour]
    ) -> AgentRevision:
        """Give an agent its next model, instruction and tools. The same again changes nothing."""
        keys, mutation = request.keyring.master_keys(), request.mutation(data)
        return await request.write(
            configure_once, org_id, mutation, agents.revise_agent, keys, agent_id, data
        )

    @get()
    async def list_agent_revisions(
        self, request: Call, org_id: Id, agent_id: Id
    ) -> Items[AgentRevision]:
        """List an agent's revisions, newest first."""
        return Items(await request.read(agents.list_agent_revisions, org_id, agent_id))


class ToolAdapters(Controller):
    path = EVALUATIONS + "/managed-evals/tool-adapters"

    @post()
    async def register_tool(self, request: Call, org_id: Id, data: Body[Tool]) -> Tool:
        """Register a tool adapter, in place of any of its name. Tasks' fixtures answer for it."""
        return await request.write(tool_adapters.register_tool, org_id, data)

    @get()
    async def list_tools(self, request: Call, org_id: Id) -> Items[Tool]:
        """List the tool adapters."""
        return Items(await request.read(tool_adapters.list_tools, org_id))
