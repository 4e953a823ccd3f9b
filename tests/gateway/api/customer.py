"""An application that calls Google itself, speaking the intake's wire format by hand."""

import base64
import hashlib
import json

from sqlalchemy import func, select

from learning.evidence.members import open_evidence, read_members
from learning.evidence.stores import read_store
from ledger.clock import now_ms
from tests.gateway.api.templates import OBSERVATION

ANSWER = '{"candidates": [{"finishReason": "STOP"}]}'
SCOPE = ("organizationId", "policyId", "policyRevision", "endpointId", "pinId")


def capture_of(pin, text="Hi", **changes):
    """A capture that has the skill which `furnish` publishes after an instruction of its own."""
    request = {
        "contents": [{"parts": [{"text": text}]}],
        "systemInstruction": {"parts": [{"text": "Sé Be kind.!"}]},
    }
    return {name: pin[name] for name in SCOPE} | {
        "schema": "dharma.external-native-capture/v1",
        "logicalRequestId": pin["requestId"],
        "model": "gemini-3.8-flash",
        "startedAtMs": pin["assignedAtMs"],
        "completedAtMs": pin["assignedAtMs"] + 5,
        "status": "completed",
        "originalInstructions": '{"parts": [{"text": "Sé <dharma:skill></dharma:skill>!"}]}',
        "instructionSpan": {"partIndex": 0, "startByte": 4, "endByte": 12},
        "nativeRequest": json.dumps(request),
        "providerResult": {"httpStatus": 200, "body": ANSWER},
        **changes,
    }


def packets_of(capture, chunk_bytes=256 * 1024, **changes):
    data = json.dumps(capture).encode()
    pieces = [data[start : start + chunk_bytes] for start in range(0, len(data), chunk_bytes)]
    shared = {name: capture[name] for name in (*SCOPE, "logicalRequestId")} | {
        "captureHash": "sha256:" + hashlib.sha256(data).hexdigest(),
        "captureBytes": len(data),
        "chunkCount": len(pieces),
        **changes,
    }
    chunks = [
        shared | {"kind": "chunk", "index": index, "dataBase64": base64.b64encode(piece).decode()}
        for index, piece in enumerate(pieces)
    ]
    return [*chunks, shared | {"kind": "seal"}]


class Customer:
    def __init__(self, studio, client, installation):
        self.client, self._installation = client, installation
        self.skill = f"{studio.path}/skill"
        self.observations = f"{studio.path}/observations"
        self.native = f"{studio.path}/observations/native"
        self._place = studio.ids["orgId"], studio.ids["endpointId"]

    async def pin(self, request_id="r-1", **fields):
        return await self.client.ok("POST", self.skill, {"requestId": request_id} | fields)

    async def observe(self, **changes):
        return await self.client.ok("POST", self.observations, OBSERVATION | changes)

    async def refused(self, status, body, **options):
        path = self.native if "kind" in body else self.observations
        return (await self.client.refused(status, "POST", path, body, **options))["code"]

    async def send(self, packets):
        """Each under a key that a retry repeats. Gives the last receipt."""
        for packet in packets:
            key = hashlib.sha256(json.dumps(packet).encode()).hexdigest()
            reply = await self.client.send("POST", self.native, packet, key)
            assert reply.status_code == 202, reply.text
        return reply.json()

    async def refused_seal(self, status, capture, **changes):
        *chunks, seal = packets_of(capture, **changes)
        await self.send(chunks)
        return await self.refused(status, seal)

    async def store(self):
        return await self._installation.database.read(read_store, *self._place)

    async def member(self, receipt):
        read = self._installation.database.read
        return (await read(read_members, await self.store(), [receipt["memberId"]], now_ms()))[0]

    async def exchange(self, receipt):
        keys, read = self._installation.keyring.master_keys(), self._installation.database.read
        return await read(open_evidence, keys, *self._place, receipt["memberId"], now_ms())

    async def rows(self, table):
        counting = select(func.count()).select_from(table)
        return await self._installation.database.read(lambda tx: tx.scalar(counting))
