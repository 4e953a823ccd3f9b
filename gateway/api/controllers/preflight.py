"""Free preflight."""

import asyncio
from typing import Any

from litestar import Controller, post

from gateway.api.call import Call
from gateway.api.decoding import decode_body
from gateway.api.shapes import POLICY, Id, Input
from learning.policies.preflight import MAX_PACKET_BYTES, Preflight, open_preflight, quote_request
from ledger.clock import now_ms
from ledger.errors import InvalidError
from wire.outcome import Model
from wire.request import BodyError, read_body


class PreflightPacket(Input, frozen=True):
    """`request` is the whole native generateContent body."""

    model: Model
    request: dict[str, Any]


class Preflights(Controller):
    path = POLICY + "/preflight"

    @post(status_code=200, request_max_body_size=MAX_PACKET_BYTES, body=PreflightPacket)
    async def preflight(self, request: Call, org_id: Id, policy_id: Id) -> Preflight:
        """Quote a native request. Nothing is generated, enrolled, reserved or graded."""
        model, native = await asyncio.to_thread(_unpack, await request.body())
        basis = await request.read(open_preflight, org_id, policy_id, model, now_ms())
        return await asyncio.to_thread(quote_request, basis, native)


def _unpack(data: bytes) -> tuple[str, bytes]:
    """The model, and the native request's own bytes, which decoding it would lose."""
    try:
        packet = read_body(data)
    except BodyError as error:
        raise InvalidError(str(error), code="invalid_json") from None
    slot = (packet.fields or {}).get("request")
    if slot is None or not packet.text.startswith(b"{", slot.start):
        raise InvalidError("The body needs `model` and `request`, an object, once each.")
    envelope = packet.data[: slot.start] + b"{}" + packet.data[slot.end :]
    return decode_body(envelope, PreflightPacket).model, packet.data[slot.start : slot.end]
