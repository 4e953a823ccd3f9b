"""The ledger against an independent model, through crashes, lost journals and reconciliations.

The model keeps what each journal says of each run, and copies it when the ledger is due to
learn of it. It knows nothing of entries, balances or cursors.
"""

import asyncio
import itertools
from dataclasses import dataclass, replace

import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sqlalchemy import delete

from gateway.schema import metadata
from ledger.clock import DAY_MS, day_of, now_ms
from ledger.database.engine import open_database
from ledger.runs.folding import fold_old_runs
from tests.ledger.books import Books, PromptWriter, answered, record_of, refused, retried, timed_out

TABLES = ("runs", "open_runs", "entries", "unresolved", "balances", "folded_runs", "journals")
RESERVED = 1_000
ENDINGS = {"refused": refused, "timed_out": timed_out}

choices = st.integers(0, 7)


@dataclass(frozen=True)
class Facts:
    attempts: int = 1
    settled: int = 0
    uncertain: int = RESERVED
    ended: bool = False


class Ledger(RuleBasedStateMachine):
    def __init__(self, books, wait):
        super().__init__()
        self.books, self.wait = books, wait
        for name in TABLES:
            wait(books.execute(delete(metadata.tables[name])))
        self.writer = PromptWriter(books.root, 2**30)
        self.in_flight = {}
        # By run id: what the journals say, what they said at the last drain, and what is booked.
        self.written, self.drained, self.booked = {}, {}, {}
        self.reconciled = {}

    def teardown(self):
        self.writer.close()

    @initialize(given_up=st.booleans())
    def start_mid_traffic(self, given_up):
        """The hard cases need open runs that the ledger has seen, which chance seldom gives."""
        for days_ago in range(4):
            self.dispatch(days_ago, "a")
        self.drain(rotating=False)
        if given_up:
            self.fall_silent()

    @rule(days_ago=st.integers(0, 3), model=st.sampled_from("ab"))
    def dispatch(self, days_ago, model):
        run = self.books.run(RESERVED, at_ms=now_ms() - days_ago * DAY_MS, model=model)
        self.writer.open_run(record_of(run))
        self.in_flight[run.id], self.written[run.id] = run, Facts()

    @precondition(lambda self: self.in_flight)
    @rule(choice=choices, ending=st.sampled_from(sorted(ENDINGS)))
    def retry(self, choice, ending):
        run_id = pick(self.in_flight, choice)
        run = self.in_flight[run_id] = retried(ENDINGS[ending](self.in_flight[run_id]))
        self.writer.continue_run(record_of(run))
        facts = self.written[run_id]
        more = RESERVED if ending == "timed_out" else 0
        self.written[run_id] = Facts(facts.attempts + 1, 0, facts.uncertain + more)

    @precondition(lambda self: self.in_flight)
    @rule(choice=choices, ending=st.sampled_from([1, 999, *sorted(ENDINGS)]))
    def finish(self, choice, ending):
        run = self.in_flight.pop(pick(self.in_flight, choice))
        cost = 0 if ending in ENDINGS else ending
        self.writer.close_run(record_of(answered(run, cost) if cost else ENDINGS[ending](run)))
        facts = self.written[run.id]
        uncertain = facts.uncertain - (0 if ending == "timed_out" else RESERVED)
        self.written[run.id] = replace(facts, settled=cost, uncertain=uncertain, ended=True)

    @rule()
    def crash(self):
        self.writer.close()
        self.writer = PromptWriter(self.books.root, 2**30)
        self.in_flight.clear()

    @rule(rotating=st.booleans())
    def drain(self, rotating):
        for _ in range(2 * rotating):
            self.wait(self.writer.sync())
        self.wait(self.books.drain())
        self.drained = dict(self.written)
        self.book(run_id for run_id in self.drained if run_id not in self.in_flight)

    @rule()
    def fall_silent(self):
        self.wait(self.books.give_up())
        self.book(self.drained)

    @precondition(lambda self: self.doubtful())
    @rule(choice=choices, resolution=st.sampled_from(["release", "reserved", "cost"]))
    def reconcile(self, choice, resolution):
        run_id = pick(self.doubtful(), choice)
        facts = self.booked[run_id]
        whole = facts.settled + {"release": 0, "reserved": facts.uncertain, "cost": 7}[resolution]
        self.wait(
            self.books.reconcile([run_id], resolution, whole if resolution == "cost" else None)
        )
        self.reconciled[run_id] = whole

    # Runs are folded after weeks, when no journal has more to say of them.
    @precondition(lambda self: self.booked == self.written and not self.in_flight)
    @rule(days_kept=st.integers(0, 2))
    def fold(self, days_kept):
        self.wait(self.books.database.write(fold_old_runs, day_of(now_ms()) - days_kept))

    @invariant()
    def the_ledger_verifies_and_equals_the_model(self):
        settled = sum(self.reconciled.get(i, facts.settled) for i, facts in self.booked.items())
        uncertain = sum(self.booked[run_id].uncertain for run_id in self.doubtful())
        expected = len(self.booked), settled, uncertain
        assert self.wait(self.books.totals()) == expected

    def book(self, run_ids):
        for run_id in run_ids:
            if self.booked.get(run_id) != self.drained[run_id]:
                self.booked[run_id] = self.drained[run_id]
                self.reconciled.pop(run_id, None)

    def doubtful(self):
        return [
            i for i, facts in self.booked.items() if facts.uncertain and i not in self.reconciled
        ]


def pick(among, choice):
    return list(among)[choice % len(among)]


def test_the_ledger_always_verifies_and_equals_the_model(settings, first, tmp_path):
    roots = (tmp_path / f"journal-{number}" for number in itertools.count())
    with asyncio.Runner() as runner:
        database = open_database(settings.database_url or f"sqlite:///{settings.sqlite_path}")
        try:
            run_state_machine_as_test(
                lambda: Ledger(Books(database, first, next(roots)), runner.run),
                settings=hypothesis.settings(max_examples=30, stateful_step_count=20),
            )
        finally:
            runner.run(database.close())
