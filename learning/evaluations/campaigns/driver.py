"""A campaign's job: run and score each trajectory that is left, and then end the campaign."""

from itertools import takewhile

import msgspec
from sqlalchemy import Connection, bindparam, select, update

from learning.calls.limits import Limit, Payer
from learning.calls.model import Answer, ModelCall, PausedError
from learning.calls.steps import forget_steps
from learning.calls.work import Workshop, gather
from learning.evaluations.campaigns.agents import load_setups
from learning.evaluations.campaigns.campaign import DataRole, StoredCampaign, load_campaign
from learning.evaluations.campaigns.conversation import converse
from learning.evaluations.campaigns.lifecycle import end_campaign
from learning.evaluations.campaigns.package import Arm, Task
from learning.evaluations.campaigns.remediations import find_remediation
from learning.evaluations.campaigns.tables import campaigns, sessions, trajectories
from learning.evaluations.campaigns.verdicts import Verdict, verdict_of
from learning.evaluations.spending import BINDING_WAITS, require_spending_granted
from learning.policies.agents import find_revision
from ledger.accounts.vault import load_cipher
from ledger.database.rows import fetch_all

# Built once, since they are run for each call or trajectory and building takes longer than running.
_STATUS = select(campaigns.c.status).filter_by(id=bindparam("campaign"))
_IS_PENDING = (trajectories.c.id == bindparam("trajectory")) & (trajectories.c.status == "pending")
_PENDING_TASK = select(sessions.c.sealed_task).join(trajectories).where(_IS_PENDING)
_COMPLETE = update(trajectories).where(_IS_PENDING).values(status="completed")


class _Pending(msgspec.Struct, frozen=True):
    id: str
    session_id: str
    arm: Arm
    data_role: DataRole

    def step(self, call_number: int) -> str:
        return f"{self.id}:{call_number}"


async def advance_campaign(workshop: Workshop, campaign_id: str) -> None:
    """Raises a WaitingError if a trajectory must wait, once all the others are scored."""
    database = workshop.database
    campaign = await database.read(load_campaign, campaign_id)
    if pending := await database.read(_list_pending, campaign_id):
        runner = await database.read(_Runner, workshop, campaign)
        await gather(map(runner.run, takewhile(lambda _: not runner.is_halted, pending)))
    await database.write(end_campaign, campaign, workshop.now_ms())


class _Runner:
    def __init__(self, tx: Connection, workshop: Workshop, campaign: StoredCampaign) -> None:
        plan, owner_id = campaign.plan, campaign.organization_id
        revision = find_revision(tx, plan.agent_id, plan.agent_revision)
        assert revision is not None
        tested = find_remediation(tx, campaign) if plan.policy_candidate_id else None
        self._database = workshop.database
        self._campaign = campaign
        self._setups = load_setups(
            tx, workshop.keys, owner_id, revision, plan.evaluation_contract, tested
        )
        self._cipher = load_cipher(tx, workshop.keys, owner_id)
        payer = Payer(owner_id, plan.endpoint_id, campaign.id, self._limits)
        self._ask = workshop.calls.asker(payer, campaign.id)
        # One trajectory has met a wait that all the rest would meet too.
        self.is_halted = False

    async def run(self, pending: _Pending) -> None:
        plan, named = self._campaign.plan, {"trajectory": pending.id}

        async def send(number: int, body: bytes) -> Answer:
            call = ModelCall(plan.binding_id, "evaluation", plan.model, body)
            return await self._ask(pending.step(number), call)

        sealed_task = await self._database.read(lambda tx: tx.scalar(_PENDING_TASK, named))
        if sealed_task is None:
            # The campaign was cancelled.
            self.is_halted = True
            return
        task = msgspec.json.decode(self._cipher.open(sealed_task, pending.session_id), type=Task)
        try:
            trace = await converse(
                send, self._setups[pending.arm], task.scenario, task.tool_fixtures
            )
        except BINDING_WAITS:
            self.is_halted = True
            raise
        verdict = verdict_of(self._campaign, pending.id, pending.data_role, task, trace)
        sealed_trace = self._cipher.seal(msgspec.json.encode(trace), pending.id)
        steps = list(map(pending.step, range(len(trace.calls))))
        await self._database.write(self._record, verdict, sealed_trace, steps)

    def _limits(self, tx: Connection, at_ms: int) -> list[Limit]:
        campaign = self._campaign
        if tx.scalar(_STATUS, {"campaign": campaign.id}) != "running":
            raise PausedError("campaign_cancelled", "The campaign was cancelled.", at_ms)
        require_spending_granted(tx, campaign.organization_id, at_ms)
        return [campaign.limit]

    def _record(
        self, tx: Connection, verdict: Verdict, sealed_trace: bytes, steps: list[str]
    ) -> None:
        scored = {"passed": verdict.passed, "verdict": msgspec.to_builtins(verdict)}
        tx.execute(
            _COMPLETE, {"trajectory": verdict.trajectory_id, "sealed_trace": sealed_trace, **scored}
        )
        forget_steps(tx, self._campaign.id, steps)


def _list_pending(tx: Connection, campaign_id: str) -> list[_Pending]:
    columns = trajectories.c.id, trajectories.c.session_id, trajectories.c.arm
    query = select(*columns, sessions.c.data_role).join_from(trajectories, sessions)
    query = query.where(
        trajectories.c.campaign_id == campaign_id, trajectories.c.status == "pending"
    )
    return fetch_all(tx, query.order_by(trajectories.c.position), _Pending)
