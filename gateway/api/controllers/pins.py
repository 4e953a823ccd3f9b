"""The skill for a request that goes straight to Google."""

from litestar import Controller, get, post

from gateway.api.call import Call
from gateway.api.shapes import POLICY, Body, Id, Input, Query
from learning.skills import pins
from wire.pin import Pin, PinRequest, RequestId


class Preview(Input, frozen=True):
    request_id: RequestId


class Pins(Controller):
    path = POLICY + "/skill"

    @get()
    async def preview_skill(
        self, request: Call, org_id: Id, policy_id: Id, params: Query[Preview]
    ) -> Pin:
        """Show the skill that a new pin would get. Nothing is stored."""
        trusted = request.keyring.trusted_keys()
        return await request.read(pins.preview_skill, trusted, org_id, policy_id, params.request_id)

    @post(status_code=200, idempotent=True)
    async def pin_skill(
        self, request: Call, org_id: Id, policy_id: Id, data: Body[PinRequest]
    ) -> Pin:
        """Assign one logical request its skill, before the request is made."""
        keyring = request.keyring
        # Serving has nothing to reload, so this is not `request.write`.
        return await request.installation.database.write(
            pins.pin_skill,
            request.user,
            keyring.master_keys(),
            keyring.trusted_keys(),
            org_id,
            policy_id,
            request.mutation,
            data,
        )
