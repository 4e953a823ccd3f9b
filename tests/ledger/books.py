"""Making runs, and reading the ledger back, for one tenant."""

from datetime import date

import msgspec

from ledger.accounts.actors import Actor
from ledger.budgets.caps import CapChange, list_budgets, set_caps
from ledger.budgets.standing import Cap
from ledger.clock import now_ms
from ledger.journal.drain import Drain
from ledger.journal.intake import give_up_journals
from ledger.journal.records import Record
from ledger.journal.writer import JournalWriter
from ledger.runs.charges import Decision
from ledger.runs.ids import new_run_id
from ledger.runs.receipts import get_receipt
from ledger.runs.reconciliation import Selection, list_uncertain, reconcile
from ledger.runs.run import Attempt, Run, encode_run
from ledger.runs.store import store_runs
from ledger.runs.usage import report_usage
from ledger.runs.verification import verify_ledger
from wire.usage import Usage

OPERATOR = Actor("test", "operator")
USAGE = Usage(input_tokens=1_000, output_tokens=200)


def record_of(run, **content):
    return Record(run.id, run.status != "interrupted", encode_run(run), **content)


def answered(run, cost_microusd, **fields):
    fields = {"cost_basis": "exact", "usage": USAGE, "settled_microusd": cost_microusd} | fields
    return _ended(run, "answered", None, status="completed", **fields)


def refused(run):
    return _ended(run, "refused", "RESOURCE_EXHAUSTED", status="failed")


def timed_out(run):
    return _ended(run, "uncertain", "DEADLINE_EXCEEDED", status="failed")


def unpriced(run):
    return answered(run, 0, cost_basis="unknown")


def retried(run):
    """The run as it stands before another attempt leaves."""
    again = msgspec.structs.replace(run.attempts[-1], outcome="uncertain", reason=None)
    return _with_attempts(run, [*run.attempts, again], status="interrupted")


def _ended(run, outcome, reason, **fields):
    last = msgspec.structs.replace(run.attempts[-1], outcome=outcome, reason=reason)
    return _with_attempts(run, [*run.attempts[:-1], last], **fields)


def _with_attempts(run, attempts, **fields):
    doubt = sum(each.reserved_microusd for each in attempts if each.outcome == "uncertain")
    return msgspec.structs.replace(run, attempts=attempts, uncertain_microusd=doubt, **fields)


class Books:
    def __init__(self, database, tenant, journal_root):
        self.database = database
        self.organization_id = tenant.organization_id
        self.endpoint_id = tenant.endpoint_id
        self.admin = Actor("admin", "admin", tenant.organization_id)
        self.root = journal_root
        self.cap = Cap(self.organization_id, "organization", self.organization_id, "daily")

    def run(self, reserved_microusd=500, *, at_ms=None, hold=None, **fields):
        """A run whose first attempt is about to leave."""
        at_ms = hold.at_ms if hold else at_ms or now_ms()
        if hold:
            reserved_microusd = hold.microusd
            fields["slice_ids"] = tuple(each.id for each in hold.slices)
        run = Run(
            id=new_run_id(self.organization_id, at_ms),
            organization_id=self.organization_id,
            endpoint_id=self.endpoint_id,
            key_id="key",
            category="generation",
            funding="managed",
            operation="generateContent",
            model="gemini-test",
            backend="developer",
            api_version="v1beta",
            started_at_ms=at_ms,
            gateway_version="0",
            attempts=[],
        )
        first = Attempt(at_ms, "credential", "developer", "v1beta", reserved_microusd, False)
        return _with_attempts(run, [first], **fields)

    async def store(self, *runs):
        await self.database.write(store_runs, [(run, encode_run(run)) for run in runs])
        return runs[0]

    async def execute(self, statement):
        await self.database.write(lambda tx: tx.execute(statement).close())

    async def rows(self, query):
        return await self.database.read(lambda tx: tx.execute(query).all())

    async def drain(self, sink=lambda tx, finished: None):
        drain = Drain(self.database, self.root, sink)
        while await drain.step():
            pass

    async def give_up(self):
        return await self.database.write(give_up_journals, now_ms() + 1)

    async def receipt(self, run):
        return await self.database.read(
            get_receipt, OPERATOR, self.organization_id, run.id, now_ms()
        )

    async def usage(self, *group_by, first=date.min, last=date.max):
        return await self.database.read(
            report_usage, OPERATOR, self.organization_id, group_by, first, last
        )

    async def totals(self):
        """Runs, settled and uncertain, from a ledger that verifies."""
        assert (await self.verify()).mismatches == []
        total = (await self.usage()).total
        return total.runs, total.settled_microusd, total.uncertain_microusd

    async def verify(self):
        return await self.database.read(verify_ledger, OPERATOR)

    async def uncertain(self, **selection):
        arguments = OPERATOR, self.organization_id, Selection(**selection), now_ms()
        return (await self.database.read(list_uncertain, *arguments)).items

    async def reconcile(self, ids, resolution, cost_microusd=None, *, actor=OPERATOR):
        decision = Decision(resolution, "checked the invoice", cost_microusd)
        return await self.database.write(
            reconcile, actor, self.organization_id, ids, decision, now_ms()
        )

    async def set_cap(self, microusd, cap=None, *, actor=OPERATOR):
        cap = cap or self.cap
        change = CapChange(**{f"{cap.period}_microusd": microusd})
        await self.database.write(
            set_caps, actor, self.organization_id, cap.scope, cap.scope_id, change, now_ms()
        )

    async def budget(self, at_ms=None):
        """The organization's first cap."""
        owner = self.organization_id
        found = await self.database.read(list_budgets, OPERATOR, owner, at_ms or now_ms(), owner)
        return found[0]


class PromptWriter(JournalWriter):
    """Flushes each record as it is added, as a serving process with one call under way does."""

    def _add(self, framed):
        super()._add(framed)
        self.flush()
