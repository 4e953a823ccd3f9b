"""Releases as people see them."""

from collections.abc import Sequence
from typing import Literal

import msgspec
from sqlalchemy import Connection, func, select

from learning.policies.access import open_policy
from learning.policies.blockers import Blocker
from learning.policies.policy import Policy
from learning.release import canary
from learning.release.candidate import SkillRule, Source
from learning.release.progress import Arms
from learning.release.receipts import PairRecord, ReleaseReceipt, pairs_of, receipts_of
from learning.release.records import Entry
from learning.release.release import (
    Release,
    State,
    Terms,
    find_release,
    load_releases,
    open_candidate,
)
from learning.release.tables import releases
from learning.release.waiting import blockers_of
from ledger.accounts.actors import Actor
from ledger.accounts.vault import MasterKeys
from ledger.database.rows import View
from ledger.errors import NotFoundError
from ledger.paging import MAX_SHORT_PAGE_SIZE, check_page_size, is_number, number_in


class MonitoringSummary(View, frozen=True):
    state: Literal["watching", "auditing", "revalidating", "suspended", "ended"]
    requests: int
    graded_requests: int


class ReleaseSummary(View, frozen=True):
    id: str = msgspec.field(name="releaseId")
    policy_id: str
    endpoint_id: str
    number: int
    state: State
    source: Source
    skill_hash: str
    skill_revision: int | None
    cohorts: int
    # For each request, in the last validation that it passed.
    added_cost_microusd: float | None
    added_latency_ms: float | None
    monitoring: MonitoringSummary | None
    created_at_ms: int
    validated_at_ms: int | None
    activated_at_ms: int | None
    changed_at_ms: int


class LiveCanary(View, frozen=True):
    canary_requests: int
    control_requests: int
    # In each arm.
    needed_requests: int
    deadline_ms: int


class ReleaseDetail(ReleaseSummary, frozen=True):
    text: str
    rules: tuple[SkillRule, ...]
    terms: Terms
    blockers: list[Blocker]
    live_canary: LiveCanary | None


class ReleasePage(View, frozen=True):
    items: list[ReleaseSummary]
    next_cursor: str | None


class ReleaseReceiptPage(View, frozen=True):
    items: list[Entry[ReleaseReceipt]]
    next_cursor: str | None


class PairPage(View, frozen=True):
    items: list[Entry[PairRecord]]
    next_cursor: str | None


class ReleaseCounts(View, frozen=True):
    """How many of a policy's releases have come so far."""

    frozen: int
    validated: int
    canaried: int
    activated: int
    rolled_back: int


def list_releases(
    tx: Connection,
    actor: Actor,
    organization_id: str,
    policy_id: str,
    limit: int,
    cursor: str | None = None,
) -> ReleasePage:
    """Newest first."""
    policy = open_policy(tx, actor, organization_id, policy_id, "evals:read")
    check_page_size(limit, MAX_SHORT_PAGE_SIZE)
    where = [releases.c.policy_id == policy.id]
    if cursor is not None:
        where.append(releases.c.number < number_in(cursor))
    found = load_releases(tx, policy.endpoint_id, *where, limit=limit + 1)
    next_cursor = str(found[limit - 1].number) if len(found) > limit else None
    return ReleasePage(list(map(summary_of, found[:limit])), next_cursor)


def get_release(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    organization_id: str,
    policy_id: str,
    release_id: str,
    now_ms: int,
) -> ReleaseDetail:
    policy = open_policy(tx, actor, organization_id, policy_id, "evals:read")
    release = load_named(tx, policy, release_id)
    candidate = open_candidate(tx, keys, release)
    return ReleaseDetail(
        **msgspec.structs.asdict(summary_of(release)),
        text=candidate.text,
        rules=candidate.rules,
        terms=release.terms,
        blockers=list(blockers_of(tx, policy, release, now_ms)),
        live_canary=_live_canary(arms) if (arms := release.progress.arms) else None,
    )


def _live_canary(arms: Arms) -> LiveCanary:
    return LiveCanary(len(arms.canary), len(arms.control), canary.ARM_SIZE, arms.deadline_ms)


def list_release_receipts(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    organization_id: str,
    policy_id: str,
    release_id: str,
    limit: int,
    cursor: str | None = None,
) -> ReleaseReceiptPage:
    """Oldest first."""
    policy = open_policy(tx, actor, organization_id, policy_id, "evals:read")
    check_page_size(limit, MAX_SHORT_PAGE_SIZE)
    records = receipts_of(tx, keys, load_named(tx, policy, release_id))
    return ReleaseReceiptPage(*records.page(_after(cursor), limit))


def list_pairs(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    organization_id: str,
    policy_id: str,
    release_id: str,
    limit: int,
    cursor: str | None = None,
) -> PairPage:
    """Oldest first."""
    policy = open_policy(tx, actor, organization_id, policy_id, "evals:read")
    check_page_size(limit, MAX_SHORT_PAGE_SIZE)
    return PairPage(
        *pairs_of(tx, keys, load_named(tx, policy, release_id)).page(_after(cursor), limit)
    )


def count_releases(tx: Connection, policy: Policy) -> ReleaseCounts:
    reached = releases.c.validated_at_ms, releases.c.skill_revision, releases.c.activated_at_ms
    rolled_back = func.count().filter(releases.c.state == "rolled_back")
    counts = select(func.count(), *map(func.count, reached), rolled_back)
    ours = releases.c.endpoint_id == policy.endpoint_id, releases.c.policy_id == policy.id
    found: Sequence[int] = tx.execute(counts.where(*ours)).one()
    return ReleaseCounts(*found)


def load_named(tx: Connection, policy: Policy, release_id: str) -> Release:
    """By its id, or by its number."""
    named = releases.c.id == release_id
    if is_number(release_id):
        named = releases.c.number == int(release_id)
    if release := find_release(tx, policy.endpoint_id, releases.c.policy_id == policy.id, named):
        return release
    raise NotFoundError("There is no such release.")


def summary_of(release: Release) -> ReleaseSummary:
    proof = release.progress.proof
    return ReleaseSummary(
        id=release.id,
        policy_id=release.policy_id,
        endpoint_id=release.endpoint_id,
        number=release.number,
        state=release.state,
        source=release.source,
        skill_hash=release.skill_hash,
        skill_revision=release.skill_revision,
        cohorts=release.progress.cohorts,
        added_cost_microusd=proof.comparison.added_cost_microusd if proof else None,
        added_latency_ms=proof.comparison.added_latency_ms if proof else None,
        monitoring=_monitoring(release),
        created_at_ms=release.created_at_ms,
        validated_at_ms=release.validated_at_ms,
        activated_at_ms=release.activated_at_ms,
        changed_at_ms=release.changed_at_ms,
    )


def _monitoring(release: Release) -> MonitoringSummary | None:
    if (watching := release.progress.watching) is None:
        return None
    counts = watching.monitor.requests, watching.monitor.samples
    if release.state != "active":
        return MonitoringSummary("ended", *counts)
    if watching.suspension:
        return MonitoringSummary("suspended", *counts)
    if watching.monitor.audit:
        return MonitoringSummary("auditing", *counts)
    return MonitoringSummary("revalidating" if release.progress.proving else "watching", *counts)


def _after(cursor: str | None) -> int:
    return 0 if cursor is None else number_in(cursor)
