"""Calibration: its authorities, its references and sets, and the graders that it has measured."""

from typing import Annotated

from litestar import Controller, Response, get, post
from msgspec import Meta
from msgspec.structs import asdict

from gateway.api.call import Call
from gateway.api.controllers.observations import take_packet
from gateway.api.shapes import FABRIC, POLICY, Body, Id, Input, Items, Name, Paging, Query
from learning.calibration import authorities, reading, reserved
from learning.calibration.admission import ReferenceSubmission, SetReceipt, submit_references
from learning.calibration.authorities import Authority
from learning.calibration.manifest import Manifest
from learning.calibration.reading import GraderRevisionPage, SetSummary
from learning.calibration.reserved import Reserved
from learning.calibration.revisions import GraderEvent
from learning.policies.mutations import configure_once
from learning.release.records import Entry
from ledger.clock import now_ms
from wire.capture import MAX_PACKET_BYTES, Packet
from wire.outcome import CalibrationReceipt, Reference


class NewAuthority(Input, frozen=True):
    name: Name
    public_key: Annotated[str, Meta(max_length=100, description="Ed25519: 32 bytes in base64.")]


class Authorities(Controller):
    path = FABRIC + "/calibration-authorities"

    @post(idempotent=True)
    async def admit_authority(
        self, request: Call, org_id: Id, data: Body[NewAuthority]
    ) -> Authority:
        """Trust a key to sign reference sets."""
        mutation, service = request.mutation(data), authorities.admit_authority
        return await request.write(
            configure_once, org_id, mutation, service, data.name, data.public_key
        )

    @get()
    async def list_authorities(self, request: Call, org_id: Id) -> Items[Authority]:
        """List the authorities, revoked ones too."""
        return Items(await request.read(authorities.list_authorities, org_id))

    @post("/{authority_id:str}/revocation", status_code=200, idempotent=True)
    async def revoke_authority(self, request: Call, org_id: Id, authority_id: Id) -> Authority:
        """Withhold every set that a key has signed. This is final."""
        return await request.write(
            configure_once, org_id, request.mutation(), authorities.revoke_authority, authority_id
        )


class Calibration(Controller):
    path = POLICY

    @post(
        "/calibration-captures",
        status_code=202,
        idempotent=True,
        body=Packet,
        request_max_body_size=MAX_PACKET_BYTES,
    )
    async def upload_reference(
        self, request: Call, org_id: Id, policy_id: Id
    ) -> CalibrationReceipt:
        """Upload one chunk of a pinned request that is to be a reference, or seal it."""
        receipt = await take_packet(request, org_id, policy_id, calibration=True)
        reference = None
        if receipt.member_id is not None:
            keys, member_id = request.keyring.master_keys(), receipt.member_id
            reference = await request.read(
                reserved.name_reference, keys, org_id, policy_id, member_id, now_ms()
            )
        return CalibrationReceipt(**asdict(receipt), reference=reference)

    @get("/calibration-captures")
    async def list_reserved_references(
        self, request: Call, org_id: Id, policy_id: Id
    ) -> Items[Reserved]:
        """List the endpoint's newest 1,000 references, however they came, without their content."""
        return Items(await request.read(reserved.list_reserved, org_id, policy_id, now_ms()))

    @get("/calibration-captures/{member_id:str}")
    async def name_reference(
        self, request: Call, org_id: Id, policy_id: Id, member_id: Id
    ) -> Reference:
        """Give what a manifest names a reference by. A gateway call's has the run's id."""
        keys = request.keyring.master_keys()
        return await request.read(
            reserved.name_reference, keys, org_id, policy_id, member_id, now_ms()
        )

    @post(
        "/calibration-references",
        idempotent=True,
        replies={200: SetReceipt, 201: SetReceipt},
        also_fails_with=[422],
        mentions=[Manifest],
    )
    async def submit_calibration_references(
        self, request: Call, org_id: Id, policy_id: Id, data: Body[ReferenceSubmission]
    ) -> Response[SetReceipt]:
        """Admit a signed reference set. It calls no model, and binds nothing.

        `signedManifest` is the exact JSON text of a `CalibrationReferenceManifest`. To use the
        set, replace the policy's configuration with one that has it as `calibrationSetId`.
        """
        database, keys = request.installation.database, request.keyring.master_keys()
        receipt = await submit_references(
            database, request.user, keys, org_id, policy_id, request.mutation(data), data
        )
        return Response(receipt, status_code=200 if receipt.replayed else 201)

    @get("/calibration-references")
    async def list_calibration_sets(
        self, request: Call, org_id: Id, policy_id: Id
    ) -> Items[SetSummary]:
        """List the admitted sets, newest first, without their labels."""
        return Items(await request.read(reading.list_sets, org_id, policy_id))

    @get("/calibration-references/{set_id:str}")
    async def read_calibration_set(
        self, request: Call, org_id: Id, policy_id: Id, set_id: Id
    ) -> Manifest:
        """Read a set's manifest. One that no longer passes every check is withheld."""
        return await request.read(reading.read_set, org_id, policy_id, set_id, now_ms())

    @get("/grader-revisions")
    async def list_grader_revisions(
        self, request: Call, org_id: Id, policy_id: Id, params: Query[Paging]
    ) -> GraderRevisionPage:
        """List the graders that have been put to calibration, newest first."""
        return await request.read(
            reading.list_grader_revisions, org_id, policy_id, params.limit, params.cursor
        )

    @get("/grader-revisions/{revision_id:str}/events")
    async def list_grader_events(
        self, request: Call, org_id: Id, policy_id: Id, revision_id: Id
    ) -> Items[Entry[GraderEvent]]:
        """List what has happened to a grader revision, each event with its digest."""
        keys = request.keyring.master_keys()
        return Items(
            await request.read(reading.list_grader_events, keys, org_id, policy_id, revision_id)
        )
