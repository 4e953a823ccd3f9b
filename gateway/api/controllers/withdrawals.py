"""Withdrawals of evidence."""

from litestar import Controller, get, post

from gateway.api.call import Call
from gateway.api.shapes import FABRIC, Body, Id
from learning.evidence import withdrawals
from learning.evidence.withdrawals import Target, Withdrawal


class Withdrawals(Controller):
    path = FABRIC + "/endpoints/{endpoint_id:str}/withdrawals"

    @post(status_code=202)
    async def withdraw_evidence(
        self, request: Call, org_id: Id, endpoint_id: Id, data: Body[Target]
    ) -> Withdrawal:
        """Erase a run, a logical request, a session, or all that the endpoint has kept."""
        keys = request.keyring.master_keys()
        return await request.write(withdrawals.withdraw, keys, org_id, endpoint_id, data)

    @get("/{withdrawal_id:str}")
    async def get_withdrawal(
        self, request: Call, org_id: Id, endpoint_id: Id, withdrawal_id: Id
    ) -> Withdrawal:
        """Read whether a withdrawal's erasure has finished."""
        return await request.read(withdrawals.get_withdrawal, org_id, endpoint_id, withdrawal_id)
