"""The background processes: draining this host's journals, upkeep, and learning."""

import asyncio
import contextlib
import logging
import os
import sys
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import msgspec

from gateway.installation import Installation, open_installation
from gateway.process.child import limit_winding_down, relax_collector
from gateway.process.chores import Chore, doing
from gateway.process.learner import learn
from gateway.process.metrics import BACKGROUND, Board
from gateway.process.monitor import Counts
from gateway.resources.collector import Collector
from gateway.settings import Settings
from learning.evidence.sink import RunSink
from learning.evidence.upkeep import erase_overdue, erase_withdrawn
from learning.policies.mutations import expire_receipts
from learning.policies.storage import charge_storage
from learning.skills.pins import expire_pins
from learning.skills.signing import renew_skills
from ledger.clock import day_of, now_ms
from ledger.journal.drain import Drain
from ledger.journal.folder import try_lock
from ledger.journal.intake import any_journal_silent, give_up_journals
from ledger.replies.store import expire_replies
from ledger.resources.holdings import expire_holdings
from ledger.resources.uploads import expire_sessions
from ledger.runs.folding import fold_old_runs
from ledger.runs.hours import recount_runs
from ledger.runs.reconciliation import apply_standing_rule

logger = logging.getLogger(__name__)

# Each batch costs about a millisecond, however small it is.
DRAIN_SECONDS = 0.25
UPKEEP_SECONDS = 60
_FOLLOWUP_SECONDS = 0.5
_LOOKOUT_SECONDS = 1
_ERASURE_SECONDS = 1
_RETENTION_SECONDS = 10
_RECOUNT_REST_SECONDS = 0.1
_LEARNING_SWITCH_SECONDS = 0.0005
# A third of another process's share of a busy core. With less it would hold SQLite's lock for long.
_LEARNING_NICENESS = 5


async def work(board_folder: Path, settings: Settings, stopping: asyncio.Event) -> None:
    """A serving host's background process. The host's journals have one drain at a time."""
    async with _keeping_up(settings) as installation, _collecting(installation, board_folder):
        relax_collector()
        stopped = asyncio.create_task(stopping.wait())
        stopped.add_done_callback(lambda _: limit_winding_down())
        while not stopping.is_set():
            with _drain_of(installation) as drain:
                if drain is not None:
                    async with doing(Chore("drain", DRAIN_SECONDS, drain.step)):
                        await stopped
                    return
            await asyncio.sleep(DRAIN_SECONDS)


async def learn_beside(settings: Settings, stopping: asyncio.Event) -> None:
    """A serving host's learning process, which gives way to serving and to the drain."""
    os.nice(_LEARNING_NICENESS)
    # A thread that holds SQLite's write lock waits for the GIL after each statement.
    sys.setswitchinterval(_LEARNING_SWITCH_SECONDS)
    async with open_installation(settings) as installation:
        installation.database.give_way()
        await learn(installation, stopping)


async def work_alone(settings: Settings, stopping: asyncio.Event) -> None:
    """A worker: upkeep and learning, with no journal to drain."""
    async with _keeping_up(settings) as installation:
        await learn(installation, stopping)


@contextlib.asynccontextmanager
async def _keeping_up(settings: Settings) -> AsyncIterator[Installation]:
    """Any number of processes can do the upkeep."""
    async with open_installation(settings) as installation, doing(*_upkeep(installation)):
        yield installation


@contextlib.asynccontextmanager
async def _collecting(installation: Installation, board_folder: Path) -> AsyncIterator[None]:
    """Only serving hosts charge batches, since a worker has no `/metrics` to count them in."""
    counts, board = Counts(), Board(board_folder, BACKGROUND)
    collector = Collector(installation, lambda run: counts.add_costs([run]))

    async def post() -> None:
        await asyncio.to_thread(board.post, msgspec.msgpack.encode(counts))

    async with (
        contextlib.aclosing(collector),
        doing(Chore("follow-ups", _FOLLOWUP_SECONDS, collector.step), Chore("metrics", 1, post)),
    ):
        yield


async def drain_all(settings: Settings) -> None:
    """Empty the journals of writers that have stopped, unless another process is seeing to it."""
    limit_winding_down()
    async with open_installation(settings) as installation:
        with _drain_of(installation) as drain:
            while drain is not None and await drain.step():
                limit_winding_down()


@contextlib.contextmanager
def _drain_of(installation: Installation) -> Iterator[Drain | None]:
    lock = try_lock(installation.settings.data_dir / "drain.lock")
    if lock is None:
        yield None
        return
    try:
        sink = RunSink(installation.keyring.master_keys)
        yield Drain(installation.database, installation.settings.journal_dir, sink)
    finally:
        os.close(lock)


def _upkeep(installation: Installation) -> list[Chore]:
    database, settings = installation.database, installation.settings
    write = database.write

    async def renew() -> None:
        await renew_skills(database, installation.keyring.signer(), now_ms())

    async def fold() -> int:
        return await write(fold_old_runs, day_of(now_ms()) - settings.run_retention_days)

    async def recount() -> bool:
        more = await write(recount_runs)
        # Other writers poll for SQLite's lock, and would seldom find it free.
        await asyncio.sleep(_RECOUNT_REST_SECONDS if more else 0)
        return more

    async def charge() -> int:
        rate = settings.storage_microusd_per_gib_day
        return rate and await write(charge_storage, rate, now_ms())

    return [
        Chore("skill renewal", UPKEEP_SECONDS, renew),
        Chore("reply expiry", UPKEEP_SECONDS, lambda: write(expire_replies, now_ms())),
        Chore("receipt expiry", UPKEEP_SECONDS, lambda: write(expire_receipts, now_ms())),
        Chore("pin expiry", UPKEEP_SECONDS, lambda: write(expire_pins, now_ms())),
        Chore("holding expiry", UPKEEP_SECONDS, lambda: write(expire_holdings, now_ms())),
        Chore("session expiry", UPKEEP_SECONDS, lambda: write(expire_sessions, now_ms())),
        Chore("standing rule", UPKEEP_SECONDS, lambda: write(apply_standing_rule, now_ms())),
        Chore("run folding", UPKEEP_SECONDS, fold),
        Chore("run recount", UPKEEP_SECONDS, recount),
        Chore("storage charges", UPKEEP_SECONDS, charge),
        Chore("withdrawals", _ERASURE_SECONDS, lambda: erase_withdrawn(database)),
        Chore("retention", _RETENTION_SECONDS, lambda: erase_overdue(database, now_ms())),
        Chore("lost journals", _LOOKOUT_SECONDS, _Lookout(installation).step),
    ]


class _Lookout:
    """Gives up on journals whose hosts have gone silent.

    While the database is down every host is silent, so only silence that we were there to hear
    counts.
    """

    def __init__(self, installation: Installation) -> None:
        self._database = installation.database
        self._patience_seconds = installation.settings.lost_after_seconds
        self._listening_since: float | None = None

    async def step(self) -> None:
        since, self._listening_since = self._listening_since or time.monotonic(), None
        asked_at = time.monotonic()
        heard_enough = asked_at - since > self._patience_seconds
        unseen_since_ms = now_ms() - self._patience_seconds * 1000 if heard_enough else 0
        # Halfway there we start to write, since a database that only reads silences hosts too.
        halfway_ms = now_ms() - self._patience_seconds * 1000 // 2
        if await self._database.read(any_journal_silent, halfway_ms):
            for journal_id in await self._database.write(give_up_journals, unseen_since_ms):
                message = "A journal is lost. What it may have spent is now uncertain."
                logger.error(message, extra={"journalId": journal_id})
        if time.monotonic() - asked_at < self._patience_seconds / 2:
            self._listening_since = since
