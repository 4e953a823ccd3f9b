"""A policy's queue of windows: which to review next, which to skip, and when to end a rest."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, func, select

from learning.evidence.exchange import Exchange
from learning.evidence.feedback import open_feedback
from learning.evidence.keys import load_endpoint_keys
from learning.evidence.lanes import HELD_OUT_ONE_IN
from learning.evidence.members import MissingEvidenceError, open_evidence, read_members
from learning.evidence.stores import read_store
from learning.evidence.tables import feedback
from learning.evidence.windows import WINDOW_SIZE, Window, newest_windows, skip_windows
from learning.policies.policy import Policy
from learning.release.drift import setting_of
from learning.review.pacing import BACKLOG_WINDOWS, SAMPLED_MEMBERS, Pace
from learning.review.tables import paces
from ledger.accounts.vault import MasterKeys
from ledger.database.rows import total, upsert
from ledger.runs.tables import runs


class Queue(msgspec.Struct, frozen=True):
    pace: Pace
    # The windows that have not been passed over yet, newest first.
    recent: list[Window]

    @property
    def newest(self) -> int:
        return self.recent[0].number if self.recent else 0

    @property
    def queued(self) -> list[Window]:
        return [each for each in self.recent if each.state == "queued"]

    @property
    def due(self) -> Window | None:
        """The window that raised an alarm, or else the newest."""
        if self.pace.windows_to_wait(self.newest):
            return None
        alarming = self.pace.alarm and self.pace.alarm_window
        return max(self.queued, key=lambda w: (w.number == alarming, w.number), default=None)


def read_queue(tx: Connection, policy_id: str) -> Queue:
    state = tx.scalar(select(paces.c.state).filter_by(policy_id=policy_id))
    recent = newest_windows(tx, policy_id, BACKLOG_WINDOWS)
    return Queue(msgspec.convert(state or {}, Pace), recent)


def save_pace(tx: Connection, policy_id: str, pace: Pace) -> None:
    state = msgspec.to_builtins(pace)
    new = upsert(tx, paces).values(policy_id=policy_id, state=state)
    tx.execute(new.on_conflict_do_update(index_elements=["policy_id"], set_={"state": state}))


def skip_backlog(tx: Connection, policy_id: str, queue: Queue) -> None:
    """Save the queue's pace, and skip the windows that are older than its own."""
    pace, through = queue.pace, max(queue.newest - BACKLOG_WINDOWS, 0)
    skipped = skip_windows(tx, policy_id, range(pace.skipped_through + 1, through + 1))
    skipped += pace.skipped_windows
    save_pace(tx, policy_id, replace(pace, skipped_through=through, skipped_windows=skipped))


def look_for_alarms(
    tx: Connection, keys: MasterKeys, policy: Policy, queue: Queue, now_ms: int
) -> Pace:
    """The pace, once what is new in the queued windows has been seen."""
    pace, queued = queue.pace, queue.queued
    seen = replace(pace, watched_window=queue.newest)
    if pace.alarm or not queued or not pace.quiet_reviews:
        return seen
    is_new = queued[0].number > pace.watched_window
    if is_new and pace.is_new_traffic(sample_kinds(tx, keys, policy, queued[0], now_ms)):
        return replace(seen, alarm="traffic_changed", alarm_window=queued[0].number)
    store = read_store(tx, policy.organization_id, policy.endpoint_id)
    numbers = {each: window.number for window in queued for each in window.member_ids}
    given = select(feedback.c.run_id, feedback.c.given_at_ms).filter_by(store_id=store.id)
    rows = tx.execute(given.where(feedback.c.run_id.in_(numbers))) if store.has_feedback else ()
    for member_id, given_at_ms in sorted(rows, key=lambda row: -numbers[row.run_id]):
        if given_at_ms > pace.watched_feedback_ms or numbers[member_id] > pace.watched_window:
            seen = replace(seen, watched_feedback_ms=max(seen.watched_feedback_ms, given_at_ms))
            if _complains(tx, keys, policy, member_id, now_ms):
                return replace(seen, alarm="bad_feedback", alarm_window=numbers[member_id])
    return seen


def sample_kinds(
    tx: Connection, keys: MasterKeys, policy: Policy, window: Window, now_ms: int
) -> Counter[str]:
    """How many of a sample have each line of an instruction, and each way of being served."""
    place = policy.organization_id, policy.endpoint_id
    sampled = window.member_ids[:: WINDOW_SIZE // SAMPLED_MEMBERS][-SAMPLED_MEMBERS:]
    members = read_members(tx, read_store(tx, *place), sampled, now_ms)

    def open_each() -> Iterator[Exchange]:
        for member in members:
            with suppress(MissingEvidenceError):
                yield open_evidence(tx, keys, *place, member.id, now_ms)

    lines = setting_of(load_endpoint_keys(tx, keys, *place), open_each()).counts
    # A canary's requests are known by it, so that its activation is a change.
    ways = (f"{m.policy_version} {m.model} {m.skill_hash} {m.canary_revision}" for m in members)
    return Counter(lines) + Counter(ways)


def serving_cost_microusd(tx: Connection, member_ids: Sequence[str]) -> int | None:
    """Of the traffic that makes one such window. None if the gateway did not serve it."""
    query = select(func.count(), total(runs.c.settled_microusd)).where(runs.c.id.in_(member_ids))
    count, microusd = tx.execute(query).one()
    requests = WINDOW_SIZE * HELD_OUT_ONE_IN // (HELD_OUT_ONE_IN - 1)
    return int(microusd * requests // count) if count else None


def _complains(
    tx: Connection, keys: MasterKeys, policy: Policy, member_id: str, now_ms: int
) -> bool:
    try:
        given = open_feedback(
            tx, keys, policy.organization_id, policy.endpoint_id, member_id, now_ms
        )
    except MissingEvidenceError:
        return False
    return given is not None and given.is_complaint
