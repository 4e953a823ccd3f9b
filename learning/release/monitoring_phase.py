"""Watching the active skill, and noticing when it must be proven again."""

import msgspec
from sqlalchemy import Connection

from learning.calls.model import BudgetEmptyError, UncertainCallError
from learning.calls.steps import forget
from learning.evidence.members import MissingEvidenceError
from learning.release.cohorts import begin_search
from learning.release.context import Context
from learning.release.drift import has_drifted, setting_of
from learning.release.endings import remember_harm, roll_back
from learning.release.monitoring import PAGE_SIZE, Watch, watch
from learning.release.progress import Proving, Setting, Watching
from learning.release.receipts import PairRecord, Recorder
from learning.release.release import Release, save_progress
from learning.release.traffic import STRETCH, Traffic, served_of
from learning.release.trials import Served
from ledger.clock import DAY_MS

# What is further behind than this is passed over: the newest requests matter most.
MAX_BACKLOG = 10 * STRETCH
AUDIT_REST_MS = 10 * 60_000
DRIFT_CHECK_MS = 10 * 60_000
DRIFT_SAMPLE = 100
# After a revalidation, the rest before another doubles from a day up to this.
MAX_REST_MS = 32 * DAY_MS
# A healthy skill gets a receipt each time its requests have grown so many times over.
_REPORT_FACTOR = 4


class _Page(msgspec.Struct, frozen=True):
    served: list[Served]
    # The place after it.
    stop: int


async def advance_monitoring(context: Context, release: Release, watching: Watching) -> bool:
    pages, end = await context.read_traffic(_next_pages, release, watching.cursor)
    if not pages:
        return False
    trials = await context.trials(release, "monitoring")
    for page in pages:
        try:
            found = await watch(trials, watching.monitor, page.served)
        except BudgetEmptyError as empty:
            await _suspend(context, release, watching, empty.message)
            raise
        except (MissingEvidenceError, UncertainCallError) as error:
            # One lost page must not end the watch. An audit rests first, since its pages are dear.
            if (
                watching.monitor.audit
                and isinstance(error, UncertainCallError)
                and context.workshop.now_ms() < error.asked_at_ms + AUDIT_REST_MS
            ):
                raise
            # The next page needs fresh trials, or recording its pairs would finish this one's.
            await _save(context, release, msgspec.structs.replace(watching, cursor=page.stop))
            return True
        pairs = await trials.records("monitoring")
        before = watching.monitor
        watching = msgspec.structs.replace(watching, cursor=page.stop, monitor=found.monitor)
        has_paid = bool(pairs) or found.monitor.samples > before.samples
        is_due = watching.suspension or found.monitor.requests >= _REPORT_FACTOR * watching.reported
        if pairs or found.outcome in ("cleared", "harmful") or (has_paid and is_due):
            await context.decide(_report, context, release, watching, found, pairs)
            return True
        if has_paid:
            release = await _save(context, release, watching)
    await _save(context, release, watching)
    return watching.cursor < end


async def check_drift(context: Context, release: Release, watching: Watching) -> bool:
    """It reads recent requests, and pays for nothing."""
    at_ms = context.workshop.now_ms()
    if release.progress.proving or at_ms < watching.drift_due_ms:
        return False
    if has_drifted(release.progress.setting, await context.read_traffic(_recent_setting, release)):
        await context.decide(_begin_revalidation, context, release, watching)
        return True
    later = msgspec.structs.replace(watching, drift_due_ms=at_ms + DRIFT_CHECK_MS)
    await context.workshop.database.write(save_progress, release, watching=later)
    return False


def _next_pages(traffic: Traffic, release: Release, cursor: int) -> tuple[list[_Page], int]:
    """The skill's requests in the next stretch, and the place where the traffic ends."""
    if cursor >= traffic.end:
        return [], traffic.end
    start = cursor if traffic.end - cursor <= MAX_BACKLOG else traffic.end - STRETCH
    stop = min(start + STRETCH, traffic.end)
    pages: list[_Page] = []
    page: list[Served] = []
    for member in traffic.between(start, stop):
        if member.skill_hash == release.skill_hash and (served := served_of(member)):
            page.append(served)
            if len(page) == PAGE_SIZE:
                pages.append(_Page(page, member.sequence))
                page = []
    return [*pages, _Page(page, stop)], traffic.end


async def _save(context: Context, release: Release, watching: Watching) -> Release:
    """Call it only between pages, since it drops the answers that were bought."""
    if watching == release.progress.watching:
        return release

    def save(tx: Connection) -> Release:
        saved = save_progress(tx, release, watching=watching)
        forget(tx, release.job_id("monitoring"))
        return saved

    return await context.workshop.database.write(save)


async def _suspend(context: Context, release: Release, watching: Watching, why: str) -> None:
    if watching.suspension:
        return

    def record(recorder: Recorder) -> None:
        suspended = msgspec.structs.replace(watching, suspension=why)
        reason = f"Monitoring is suspended, and the skill keeps serving. {why}"
        recorder.decide(
            save_progress(recorder.tx, release, watching=suspended), "monitoring", reason
        )

    await context.decide(record)


def _report(
    recorder: Recorder,
    context: Context,
    release: Release,
    watching: Watching,
    found: Watch,
    pairs: list[PairRecord],
) -> None:
    reason = f"Monitoring has resumed. {found.reason}" if watching.suspension else found.reason
    watching = msgspec.structs.replace(watching, suspension=None, reported=found.monitor.requests)
    release = save_progress(recorder.tx, release, watching=watching)
    release = recorder.decide(release, "monitoring", reason, monitoring=found)
    if found.outcome == "harmful":
        remember_harm(recorder.tx, release, found.harmed)
        release = roll_back(recorder, context.workshop.signer, release, found.reason)
    recorder.file_pairs(release, pairs)
    forget(recorder.tx, release.job_id("monitoring"))


def _recent_setting(traffic: Traffic, release: Release) -> Setting:
    """One request to a conversation, as in a cohort."""
    scope = release.terms.evidence_contract.scope
    latest = {
        member.conversation: member
        for member in traffic.between(traffic.end - STRETCH, traffic.end)
        if member.skill_hash == release.skill_hash and member.status == "completed"
    }
    opened = (traffic.open_within(scope, each) for each in [*latest.values()][-DRIFT_SAMPLE:])
    return setting_of(traffic.endpoint_keys, filter(None, opened))


def _begin_revalidation(
    recorder: Recorder, context: Context, release: Release, watching: Watching
) -> None:
    end = context.traffic(recorder.tx).end
    rest_ms = min(DAY_MS * 2**watching.revalidations, MAX_REST_MS)
    watching = msgspec.structs.replace(
        watching, drift_due_ms=recorder.now_ms + rest_ms, revalidations=watching.revalidations + 1
    )
    # Only requests that come after the change can speak of it.
    proving = Proving(begin_search(end, floor=end))
    release = save_progress(recorder.tx, release, watching=watching, proving=proving)
    reason = "The application's instructions or its model's version have changed."
    recorder.decide(release, "revalidation", f"{reason} It serves while it is validated again.")
