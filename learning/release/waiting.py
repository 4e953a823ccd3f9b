"""What an endpoint's releases are waiting for, and how much more of it they need."""

from collections.abc import Iterator

from sqlalchemy import Connection

from learning.evidence.lanes import HELD_OUT_ONE_IN
from learning.evidence.stores import read_store
from learning.policies.blockers import Blocker
from learning.policies.policy import Policy
from learning.release import canary, gates
from learning.release.progress import Arms, Search
from learning.release.release import Release, active_release, release_in_flight
from learning.skills.lineup import CANARY_ONE_IN
from ledger.clock import HOUR_MS
from ledger.money import format_usd


def release_blockers(tx: Connection, policy: Policy, now_ms: int) -> list[Blocker]:
    if policy.enrolled_endpoint_id is None:
        return []
    live = release_in_flight(tx, policy.endpoint_id), active_release(tx, policy.endpoint_id)
    return [
        each for release in live if release for each in blockers_of(tx, policy, release, now_ms)
    ]


def blockers_of(tx: Connection, policy: Policy, release: Release, now_ms: int) -> Iterator[Blocker]:
    progress, name = release.progress, f"Release {release.number}"
    if progress.proving and not progress.proving.cohort:
        yield _short_cohort(name, release, progress.proving.search)
    if progress.arms:
        yield from _short_arms(name, progress.arms, now_ms)
    if lull := progress.lull:
        arrived = read_store(tx, policy.organization_id, policy.endpoint_id).members - lull.start
        yield Blocker(
            "low_traffic",
            "canary",
            f"{name} is validated, but its canary ran out of time. Another starts after "
            f"{lull.requests_needed:,} requests in a {policy.config.canary_hours}-hour period; "
            f"this one has had {arrived:,}.",
            "Send more traffic, or raise `canaryHours`. Validation is not paid for again.",
        )
    elif release.state == "pending" and progress.proof:
        yield Blocker(
            "canary_not_started",
            "canary",
            f"{name} is validated. Its canary starts once "
            f"{format_usd(progress.proof.canary_reserve_microusd)} is reserved for its grading.",
            "Keep the policy enabled, with that much room under its caps.",
        )
    if release.state == "active" and progress.watching and progress.watching.suspension:
        yield Blocker(
            "monitoring_suspended",
            "monitoring",
            f"{name} keeps serving, unwatched. {progress.watching.suspension}",
            "Raise the policy's caps, or wait until they start afresh.",
        )


def _short_cohort(name: str, release: Release, search: Search) -> Blocker:
    found, size = len(search.picks), gates.COHORT_SIZE
    return Blocker(
        "awaiting_held_out",
        "validation",
        f"{name} has {found} of the {size} held-out requests that it needs, each from "
        f"its own conversation with {release.terms.evidence_contract.model}.",
        f"Send about {(size - found) * HELD_OUT_ONE_IN:,} more in its scope: a fifth of "
        "conversations are held out.",
    )


def _short_arms(name: str, arms: Arms, now_ms: int) -> Iterator[Blocker]:
    treated, control, size = len(arms.canary), len(arms.control), canary.ARM_SIZE
    if (missing := max((size - treated) * CANARY_ONE_IN, size - control)) > 0:
        hours = max(0, arms.deadline_ms - now_ms) / HOUR_MS
        yield Blocker(
            "awaiting_canary_traffic",
            "canary",
            f"{name} needs {size} requests in each arm. Its canary has {treated}, and its control "
            f"{control}.",
            f"Send about {missing:,} more in its scope within {hours:.1f} hours.",
        )
