"""A policy's job: take its release, its calibration and its review as far as they can go."""

import time
from collections.abc import Awaitable, Callable

from learning.calibration.driver import advance_calibration
from learning.calls.leases import LeaseLostError
from learning.calls.limits import has_room
from learning.calls.model import BudgetEmptyError, WaitingError
from learning.calls.work import Workshop, soonest
from learning.calls.worker import failure_of
from learning.policies.blockers import Stage
from learning.policies.changes import POLICY_JOB, read_mark, save_mark
from learning.policies.deriving import adopt_contract, derive_contract
from learning.policies.paying import payer_of
from learning.policies.policy import Policy, load_policy
from learning.release.driver import advance_release
from learning.release.release import release_in_flight
from learning.review.driver import advance_review
from ledger.errors import UnavailableError

# After this many rounds a busy policy lets other jobs go first.
MAX_ROUNDS = 20
# A canary's time can run out with no traffic to tell of it.
RELEASE_CHECK_MS = 30_000
_WAITING_RELEASE_CHECK_MS = 10 * 60_000
# After a round in which nothing moved, traffic is ignored for this many times its length.
_QUIET_FACTOR = 20
_LONGEST_QUIET_MS = 3_000
_LONGEST_WAITING_QUIET_MS = 30_000

Driver = Callable[[Workshop, Policy], Awaitable[bool]]


async def advance_policy(workshop: Workshop, policy_id: str) -> int | None:
    """Say when to look again even if nothing changes, or raise what the policy is waiting for."""
    database = workshop.database
    for _ in range(MAX_ROUNDS):
        began_at = time.monotonic()
        mark = await database.read(read_mark, policy_id)
        policy = await database.read(load_policy, policy_id)
        moved, waits = await _round(workshop, policy)
        if not moved:
            break
    else:
        return workshop.now_ms()

    at_ms, quiet_ms = workshop.now_ms(), int((time.monotonic() - began_at) * 1000 * _QUIET_FACTOR)
    quiet_ms = min(quiet_ms, _LONGEST_WAITING_QUIET_MS if waits else _LONGEST_QUIET_MS)
    stage = next(iter(waits), None)
    in_flight = await database.read(release_in_flight, policy.endpoint_id) is not None
    # More traffic brings no more money.
    if stage and isinstance(waits[stage], BudgetEmptyError) and not in_flight:
        quiet_ms = _LONGEST_WAITING_QUIET_MS
    await database.write(save_mark, mark, at_ms + quiet_ms, stage)
    if stage is None:
        return at_ms + RELEASE_CHECK_MS if in_flight else None
    times = [soonest(waits.values()).retry_at_ms, in_flight and at_ms + _WAITING_RELEASE_CHECK_MS]
    retry_at_ms = min(filter(None, times), default=None)
    raise WaitingError(waits[stage].code, waits[stage].message, retry_at_ms)


async def _round(workshop: Workshop, policy: Policy) -> tuple[bool, dict[Stage, WaitingError]]:
    """Whether anything moved, and what each stage is waiting for."""
    drivers: dict[Stage, Driver] = {
        "validation": advance_release,
        "calibration": advance_calibration,
        "review": _advance_review,
    }
    moved, waits = False, dict[Stage, WaitingError]()
    for stage, advance in drivers.items():
        try:
            moved |= await advance(workshop, policy)
        except WaitingError as waiting:
            waits[stage] = waiting
            # What is left of the budget is not for work that comes later in the order.
            if isinstance(waiting, BudgetEmptyError):
                break
        except (LeaseLostError, UnavailableError):
            raise
        except Exception as error:  # noqa: BLE001
            waits[stage] = failure_of(error, POLICY_JOB, policy.id, workshop.now_ms())
    return moved, waits


async def _advance_review(workshop: Workshop, policy: Policy) -> bool:
    database, at_ms = workshop.database, workshop.now_ms()
    # No evidence is opened for a policy that is paused, or has nothing left to spend.
    await database.read(has_room, payer_of(policy), "", 1, at_ms, "a review")
    if contract := await database.read(derive_contract, workshop.keys, policy, at_ms):
        await database.write(adopt_contract, policy, contract)
        return True
    return await advance_review(workshop, policy)
