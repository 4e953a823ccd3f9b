"""An enrolled endpoint's evidence store, fed as the drain and the intake routes feed it."""

import itertools
import json

import msgspec
import pytest
from sqlalchemy import select

from learning.evidence.exchange import Exchange, Terms, encode_terms, seal_exchange
from learning.evidence.feedback import Feedback, give_feedback, open_feedback
from learning.evidence.intake import Submission, admit_prepared, prepare_submission
from learning.evidence.keys import EndpointKeys
from learning.evidence.members import open_evidence, read_members
from learning.evidence.progress import read_progress
from learning.evidence.sink import RunSink
from learning.evidence.stores import read_store
from learning.evidence.tables import sheets
from learning.evidence.upkeep import erase_withdrawn
from learning.evidence.windows import get_window, list_windows
from learning.evidence.withdrawals import Target, get_withdrawal, withdraw
from learning.policies.consents import ConsentTerms, grant_consent
from learning.policies.editing import replace_policy
from learning.policies.policy import find_enrolled_policy
from ledger.accounts.vault import load_cipher
from ledger.clock import now_ms
from ledger.runs.run import encode_run
from ledger.runs.store import store_runs
from tests.ledger.books import OPERATOR, Books, answered, record_of

# For a rule that has no query of its own, or is about SQLite.
embedded = pytest.mark.parametrize("database_url", [None])


def chat(*texts, **fields):
    """A request whose turns are by the user and the model in turn."""
    roles = itertools.cycle(["user", "model"])
    turns = [{"role": next(roles), "parts": [{"text": text}]} for text in texts]
    return json.dumps({"contents": turns, **fields}).encode()


def picture(data, text="Look", mime_type="image/png"):
    parts = [{"text": text}, {"inlineData": {"mimeType": mime_type, "data": data}}]
    return json.dumps({"contents": [{"role": "user", "parts": parts}]}).encode()


class Archive(Books):
    @classmethod
    async def open(cls, installation, tenant):
        self = cls(installation.database, tenant, installation.settings.journal_dir)
        self.keys = installation.keyring.master_keys()
        self.sink = RunSink(installation.keyring.master_keys)
        self.place = (self.organization_id, self.endpoint_id)
        self.policy = await self.database.read(find_enrolled_policy, self.endpoint_id)
        self.cipher = await self.database.read(load_cipher, self.keys, self.organization_id)
        self.endpoint_keys = EndpointKeys(self.cipher, self.endpoint_id)
        self._serials = itertools.count()
        return self

    def question(self):
        return chat(f"Question {next(self._serials)}")

    def session(self, lane):
        """A new session id that draws this lane."""
        keys = self.endpoint_keys
        names = (f"session-{serial}" for serial in self._serials)
        return next(n for n in names if (keys.session_key(n) % 5 == 0) == (lane == "held_out"))

    def call(self, request=None, session=None, *, lane=None, reply=b"{}", run=None, **record):
        """A finished run and its record, as they wait in a journal."""
        run = run or answered(self.run(), 1)
        session = self.session(lane) if lane else session
        exchange = Exchange(request or self.question(), None, session, 200, "unary", reply)
        terms = Terms(self.policy.id, self.policy.version, self.policy.config.evidence_policy_id)
        sealed = seal_exchange(self.cipher, run.id, exchange)
        content = {"evidence_terms": encode_terms(terms), "evidence": sealed} | record
        return run, record_of(run, **content)

    async def take(self, *calls):
        """Store the calls as one drained batch, and give their run ids."""

        def store(tx):
            store_runs(tx, [(run, encode_run(run)) for run, _ in calls])
            self.sink(tx, calls)

        await self.database.write(store)
        return [run.id for run, _ in calls]

    async def fill(self, count, lane="learning"):
        return await self.take(*(self.call(lane=lane) for _ in range(count)))

    def submission(self, request=None, session=None, **fields):
        usual = {
            "logical_id": f"request-{next(self._serials)}",
            "source": "observed",
            "exchange": Exchange(request or self.question(), None, session, 200, "unary", b"{}"),
            "status": "completed",
            "model": "gemini-test",
            "completed_at_ms": now_ms(),
        }
        return Submission(**usual | fields)

    async def admit(self, item):
        prepared = prepare_submission(self.endpoint_keys, self.policy, item)
        member_id = await self.database.write(admit_prepared, self.policy, prepared)
        return (await self.members([member_id]))[0]

    async def members(self, ids):
        def read(tx):
            return read_members(tx, read_store(tx, *self.place), ids, now_ms())

        return await self.database.read(read)

    async def lanes(self, ids):
        return [member.lane for member in await self.members(ids)]

    async def limitations(self, ids):
        return [member.limitation for member in await self.members(ids)]

    async def content(self, member_id, at_ms=None):
        arguments = (self.keys, *self.place, member_id, at_ms or now_ms())
        return await self.database.read(open_evidence, *arguments)

    async def progress(self):
        return await self.database.read(read_progress, self.policy)

    async def windows(self):
        """Oldest first."""
        scope = (OPERATOR, self.organization_id, self.policy.id)
        return (await self.database.read(list_windows, *scope, 100)).items[::-1]

    async def window(self, window_id):
        scope = (OPERATOR, self.organization_id, self.policy.id)
        return await self.database.read(get_window, *scope, window_id, 100)

    async def change(self, **fields):
        config = msgspec.structs.replace(self.policy.config, **fields)
        scope = (OPERATOR, self.organization_id, self.policy.id)
        self.policy = await self.database.write(
            replace_policy, *scope, self.policy.revision, config
        )

    async def change_consent(self, **terms):
        arguments = (OPERATOR, self.organization_id, ConsentTerms(**terms))
        consent = await self.database.write(grant_consent, *arguments)
        await self.change(evidence_policy_id=consent.id)

    async def withdraw(self, **target):
        arguments = (OPERATOR, self.keys, *self.place, Target(**target))
        return await self.database.write(withdraw, *arguments)

    async def withdrawal(self, begun):
        return await self.database.read(get_withdrawal, OPERATOR, *self.place, begun.id)

    async def sweep(self):
        while await erase_withdrawn(self.database):
            pass

    async def give_feedback(self, run_id, **fields):
        arguments = (OPERATOR, self.keys, *self.place, run_id, Feedback(**fields), now_ms())
        return await self.database.write(give_feedback, *arguments)

    async def feedback(self, run_id):
        return await self.database.read(open_feedback, self.keys, *self.place, run_id, now_ms())

    async def sheet_count(self):
        return len(await self.rows(select(sheets.c.key)))


async def add_evidence(installation, tenant, run_id):
    """Make the run evidence, and give the ids of a window and a withdrawal."""
    archive = await Archive.open(installation, tenant)
    await archive.fill(100)
    await archive.database.write(archive.sink, [archive.call(run=archive.run(id=run_id))])
    withdrawal = await archive.withdraw(session_id="gone")
    return {"windowId": (await archive.windows())[0].id, "withdrawalId": withdrawal.id}
