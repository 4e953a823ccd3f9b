"""How far an endpoint's evidence has come. It reads one row, however much is stored."""

from sqlalchemy import Connection

from learning.evidence.stores import read_store
from learning.evidence.windows import WINDOW_SIZE
from learning.policies.policy import Policy
from ledger.database.rows import View


class LaneCounts(View, frozen=True):
    learning: int = 0
    held_out: int = 0
    calibration: int = 0
    unused: int = 0


class Progress(View, frozen=True):
    """The first four are the policy's. The rest count all that its endpoint has ever stored."""

    partial_batch: int
    batch_size: int
    windows: int
    expired_windows: int
    requests: int
    # As each request was stored.
    lanes: LaneCounts
    # Held-out content groups that can no longer be used, since a learning request repeated them.
    repeated_held_out_groups: int
    # Each of these three counts requests by the reason.
    not_replayable: dict[str, int]
    not_stored: dict[str, int]
    erased: dict[str, int]
    kept_requests: int
    kept_bytes: int


def read_progress(tx: Connection, policy: Policy) -> Progress:
    store = read_store(tx, policy.organization_id, policy.endpoint_id)
    batch = store.batches.get(policy.id)
    return Progress(
        partial_batch=len(batch.member_ids)
        if batch and batch.policy_version == policy.version
        else 0,
        batch_size=WINDOW_SIZE,
        windows=store.windows.get(policy.id, 0),
        expired_windows=store.expired_windows.get(policy.id, 0),
        requests=store.members,
        lanes=LaneCounts(**store.lanes),
        repeated_held_out_groups=store.repeated_groups,
        not_replayable=store.not_replayable,
        not_stored=store.not_stored,
        erased=store.erased,
        kept_requests=store.members - sum(store.erased.values()),
        kept_bytes=store.kept_bytes,
    )
