"""Evidence of requests that went straight to Google."""

import asyncio

from litestar import Controller, post

from gateway.api.call import Call
from gateway.api.decoding import decode_body, decode_content
from gateway.api.shapes import POLICY, Id
from learning.evidence import observations
from learning.evidence.captures import Envelope, seal_capture, take_chunk
from wire.capture import MAX_PACKET_BYTES, ChunkPacket, NativeCapture, Packet
from wire.observation import MAX_OBSERVATION_BYTES, MAX_OBSERVATION_DEPTH, Observation
from wire.outcome import EvidenceReceipt


class Observations(Controller):
    path = POLICY + "/observations"

    @post(
        status_code=202,
        idempotent=True,
        body=Observation,
        request_max_body_size=MAX_OBSERVATION_BYTES,
    )
    async def observe(self, request: Call, org_id: Id, policy_id: Id) -> EvidenceReceipt:
        """Report a finished request's text, with fingerprints in place of its attachments."""
        database, keys = request.installation.database, request.keyring.master_keys()
        async with request.intake() as body:
            observation = await asyncio.to_thread(
                decode_content, body, Observation, MAX_OBSERVATION_DEPTH
            )
            return await observations.observe(
                database, request.user, keys, org_id, policy_id, request.mutation, observation
            )

    @post(
        "/native",
        status_code=202,
        idempotent=True,
        body=Packet,
        mentions=[NativeCapture],
        request_max_body_size=MAX_PACKET_BYTES,
    )
    async def upload_capture(self, request: Call, org_id: Id, policy_id: Id) -> EvidenceReceipt:
        """Upload one chunk of a pinned request's exact capture, or seal it.

        The chunks, joined in order of `index`, are the JSON of a `NativeCapture`.
        """
        return await take_packet(request, org_id, policy_id, calibration=False)


async def take_packet(
    request: Call, org_id: str, policy_id: str, *, calibration: bool
) -> EvidenceReceipt:
    packet: Packet = decode_body(await request.body(), Packet)  # type: ignore[arg-type]
    envelope = Envelope(request.user, org_id, policy_id, request.mutation(packet), calibration)
    database, keys = request.installation.database, request.keyring.master_keys()
    if isinstance(packet, ChunkPacket):
        return await database.write(take_chunk, envelope, keys, packet)
    trusted = request.keyring.trusted_keys()
    async with request.installation.intakes:
        return await seal_capture(database, envelope, keys, trusted, packet)
