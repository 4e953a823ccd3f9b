"""The evidence store's background work. Each step says whether there is more to do at once."""

from learning.evidence.retention import find_overdue, trim_store
from learning.evidence.sweep import (
    carry_on,
    find_erasing_work,
    find_unscrubbed,
    finish_withdrawals,
)
from ledger.database.engine import Database


async def erase_withdrawn(database: Database) -> bool:
    if work := await database.read(find_erasing_work):
        await database.write(carry_on, *work)
    # Read before the log is emptied, so that only what was erased by then is called finished.
    erased = await database.read(find_unscrubbed)
    if erased and await database.scrub():
        await database.write(finish_withdrawals, erased)
    return work is not None


async def erase_overdue(database: Database, at_ms: int) -> bool:
    erased = 0
    for endpoint_id in await database.read(find_overdue, at_ms):
        erased += await database.write(trim_store, endpoint_id, at_ms)
    if erased and not await database.read(find_overdue, at_ms):
        await database.scrub()
        return False
    return erased > 0
