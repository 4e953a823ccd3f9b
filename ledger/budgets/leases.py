"""The database's side of budget slices: granting, recalling and charging them."""

import functools
from collections.abc import Mapping

import msgspec
from sqlalchemy import Connection, Dialect, Insert, bindparam, select, update

from ledger.accounts.tables import organizations
from ledger.budgets.standing import SLICES_OF_CAP, Cap, Standing, place_of, read_standing
from ledger.budgets.tables import slices
from ledger.database.rows import execute_many, upsert_for
from ledger.journal.registry import register_journal

# A lease takes a tenth of what is left beyond its need, so slices shrink as a cap fills.
SPARE_DIVISOR = 10

_LOCK_OWNER = (
    select(organizations.c.id).filter_by(id=bindparam("owner")).with_for_update(key_share=True)
)
_RECALLED = select(slices.c.id).filter_by(journal_id=bindparam("journal"), recalled=True)
_CHARGE = (
    update(slices)
    .values(drained_microusd=slices.c.drained_microusd + bindparam("amount"))
    .filter_by(id=bindparam("slice"))
)


class LeaseRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Amounts run from the slice's start, so a request that is repeated grants nothing twice."""

    slice_id: str
    journal_id: str
    cap: Cap
    day: int
    # What the holder has spent and holds.
    committed_microusd: int
    # What it may use while this request is under way; the grant never goes below it.
    floor_microusd: int
    # The smallest waiting call, and all of them together.
    least_microusd: int = 0
    wanted_microusd: int = 0
    spare: bool = True


class Lease(msgspec.Struct, frozen=True):
    usable_microusd: int
    spare_microusd: int
    standing: Standing


def lease_slice(tx: Connection, request: LeaseRequest) -> Lease:
    cap = request.cap
    register_journal(tx, request.journal_id)
    # One organization's leases, and changes to its caps, go in single file.
    tx.execute(_LOCK_OWNER, {"owner": cap.organization_id})
    standing, drained = read_standing(tx, cap, request.day, request.slice_id)

    wanted = request.committed_microusd + request.wanted_microusd
    if standing.limit_microusd is None:
        room = max(wanted, request.floor_microusd)
    else:
        others = standing.settled_microusd + standing.uncertain_microusd + standing.held_microusd
        room = standing.limit_microusd - others + drained
    spare = max(room - wanted, 0) // SPARE_DIVISOR if request.spare else 0
    granted = request.floor_microusd
    # Part of a reservation is no use, and two holders with a part each would block each other.
    if request.committed_microusd + request.least_microusd <= room:
        granted = max(granted, min(room, wanted + spare))
    elif request.least_microusd:
        _recall_others(tx, request, standing)
    _store(tx, request, granted)
    held = standing.held_microusd + max(granted - drained, 0)
    return Lease(min(granted, room), spare, msgspec.structs.replace(standing, held_microusd=held))


def recalled_slices(tx: Connection, journal_id: str) -> set[str]:
    return set(tx.scalars(_RECALLED, {"journal": journal_id}))


def charge_slices(tx: Connection, microusd_by_slice: Mapping[str, int]) -> None:
    """Note amounts that have reached the balances."""
    rows = [(microusd_by_slice[slice_id], slice_id) for slice_id in sorted(microusd_by_slice)]
    execute_many(tx, _CHARGE, rows)


def _recall_others(tx: Connection, request: LeaseRequest, standing: Standing) -> None:
    if request.least_microusd <= (standing.attainable_microusd or 0):
        others = SLICES_OF_CAP & (slices.c.id != request.slice_id)
        # Waiting here for a drain could deadlock. The next request recalls what this one skips.
        free = (
            select(slices.c.id).where(others, ~slices.c.recalled).with_for_update(skip_locked=True)
        )
        recall = update(slices).where(slices.c.id.in_(free)).values(recalled=True)
        tx.execute(recall, place_of(request.cap, request.day))


def _store(tx: Connection, request: LeaseRequest, granted_microusd: int) -> None:
    row = msgspec.structs.asdict(request.cap) | {
        "id": request.slice_id,
        "journal_id": request.journal_id,
        "first_day": request.cap.days(request.day).start,
        "granted_microusd": granted_microusd,
        "drained_microusd": 0,
        "recalled": False,
        "lost": False,
    }
    # A recall stands until the holder has given up all that it is not using.
    ends_recall = request.floor_microusd <= request.committed_microusd
    tx.execute(_granting(tx.dialect, ends_recall), row)


@functools.lru_cache(maxsize=8)
def _granting(dialect: Dialect, ends_recall: bool) -> Insert:
    new = upsert_for(dialect, slices)
    changed = ["granted_microusd", "recalled"] if ends_recall else ["granted_microusd"]
    changes = {name: new.excluded[name] for name in changed}
    return new.on_conflict_do_update(index_elements=["id"], set_=changes)
