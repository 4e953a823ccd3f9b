"""A policy's releases, and their receipts."""

from litestar import Controller, get, post

from gateway.api.call import Call
from gateway.api.shapes import POLICY, Id, Query, ShortPaging
from learning.release import reading, rollback
from learning.release.reading import (
    PairPage,
    ReleaseDetail,
    ReleasePage,
    ReleaseReceiptPage,
    ReleaseSummary,
)
from ledger.clock import now_ms


class Releases(Controller):
    path = f"{POLICY}/releases"

    @get()
    async def list_releases(
        self, request: Call, org_id: Id, policy_id: Id, params: Query[ShortPaging]
    ) -> ReleasePage:
        """List the releases, newest first."""
        return await request.read(
            reading.list_releases, org_id, policy_id, params.limit, params.cursor
        )

    @get("/{release_id:str}")
    async def get_release(
        self, request: Call, org_id: Id, policy_id: Id, release_id: Id
    ) -> ReleaseDetail:
        """Read a release's skill, its frozen terms and what it is waiting for."""
        keys = request.keyring.master_keys()
        return await request.read(
            reading.get_release, keys, org_id, policy_id, release_id, now_ms()
        )

    @get("/{release_id:str}/receipts")
    async def list_release_receipts(
        self, request: Call, org_id: Id, policy_id: Id, release_id: Id, params: Query[ShortPaging]
    ) -> ReleaseReceiptPage:
        """List each decision, oldest first, with its gates' thresholds and observed values."""
        place = request.keyring.master_keys(), org_id, policy_id, release_id
        return await request.read(
            reading.list_release_receipts, *place, params.limit, params.cursor
        )

    @get("/{release_id:str}/comparisons")
    async def list_release_comparisons(
        self, request: Call, org_id: Id, policy_id: Id, release_id: Id, params: Query[ShortPaging]
    ) -> PairPage:
        """List each request on which both arms were replayed, with their scores and run ids."""
        place = request.keyring.master_keys(), org_id, policy_id, release_id
        return await request.read(reading.list_pairs, *place, params.limit, params.cursor)

    @post("/{release_id:str}/rollback", status_code=200, idempotent=True)
    async def roll_back_release(
        self, request: Call, org_id: Id, policy_id: Id, release_id: Id
    ) -> ReleaseSummary:
        """Revoke its skill, or cancel it if none is serving. Doing so again changes nothing."""
        keys = request.keyring.master_keys(), request.keyring.signer()
        return await request.write(
            rollback.roll_back_release,
            *keys,
            org_id,
            policy_id,
            release_id,
            now_ms(),
            request.mutation(),
        )
