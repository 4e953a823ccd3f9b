"""An endpoint's signed skills."""

from typing import Annotated

from litestar import Controller, get, post
from msgspec import Meta

from gateway.api.call import Call
from gateway.api.shapes import ORG, Body, Id, Input, Items
from learning.skills import events, publishing
from learning.skills.events import SkillEvent
from learning.skills.publishing import Rollback, SkillRevision
from ledger.clock import now_ms


class NewSkill(Input, frozen=True):
    text: Annotated[str, Meta(min_length=1)]


class RollbackTarget(Input, frozen=True):
    """With no revision, the newest is revoked. Revision 0 is "no skill"."""

    to_revision: Annotated[int, Meta(ge=0)] | None = None


class Skills(Controller):
    path = ORG + "/endpoints/{endpoint_id:str}/skills"

    @post()
    async def publish_skill(
        self, request: Call, org_id: Id, endpoint_id: Id, data: Body[NewSkill]
    ) -> SkillRevision:
        """Sign a skill and serve it. Publishing the one being served changes nothing."""
        signer = request.keyring.signer()
        return await request.write(
            publishing.publish_skill, signer, org_id, endpoint_id, data.text, now_ms()
        )

    @get()
    async def list_skills(self, request: Call, org_id: Id, endpoint_id: Id) -> Items[SkillRevision]:
        """List the revisions, newest first."""
        trusted = request.keyring.trusted_keys()
        return Items(
            await request.read(publishing.list_skills, trusted, org_id, endpoint_id, now_ms())
        )

    @post("/rollback", status_code=200)
    async def roll_back_skill(
        self, request: Call, org_id: Id, endpoint_id: Id, data: Body[RollbackTarget]
    ) -> Rollback:
        """Revoke the newest revision, or all that follow `toRevision`."""
        signer = request.keyring.signer()
        return await request.write(
            publishing.roll_back_skill, signer, org_id, endpoint_id, now_ms(), data.to_revision
        )

    @get("/events")
    async def list_skill_events(
        self, request: Call, org_id: Id, endpoint_id: Id
    ) -> Items[SkillEvent]:
        """List what has lately happened to the skills, newest first."""
        return Items(await request.read(events.list_events, org_id, endpoint_id))
