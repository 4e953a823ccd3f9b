"""Doing learning's jobs, for as long as a process lives."""

import asyncio
import contextlib
import time

from gateway.installation import Installation
from gateway.process.child import limit_winding_down, relax_collector
from gateway.process.chores import Chore, doing
from gateway.process.models import open_models
from learning.calls.blockers import wake_reconciled
from learning.calls.paid import PaidCalls
from learning.calls.steps import expire_steps
from learning.calls.work import Workshop
from learning.calls.worker import Job, Worker
from learning.evaluations.analysis.driver import advance_analysis
from learning.evaluations.analysis.window import ANALYSIS_JOB
from learning.evaluations.campaigns.campaign import CAMPAIGN_JOB
from learning.evaluations.campaigns.driver import advance_campaign
from learning.evaluations.campaigns.lifecycle import expire_campaign
from learning.evaluations.sidecar.records import SCORING_JOB, expire_events
from learning.evaluations.sidecar.scoring import score_event
from learning.loop import advance_policy
from learning.policies.changes import POLICY_JOB, find_changed, wake_policies
from learning.proofs.driver import advance_proof
from learning.proofs.proof import PROOF_JOB
from ledger.clock import now_ms
from ledger.database.engine import Database

_CLAIM_SECONDS = 0.25
_ABANDONMENT_SECONDS = 2
_EXPIRY_SECONDS = 600
# However many policies there are, looking for changes takes about this share of the time.
_WATCH_SHARE = 0.005
_WATCH_SECONDS = 0.5
_LONGEST_WATCH_SECONDS = 10
_WOKEN_BY_RECONCILIATION = CAMPAIGN_JOB, PROOF_JOB, ANALYSIS_JOB


def _jobs() -> dict[str, Job]:
    return {
        POLICY_JOB: advance_policy,
        CAMPAIGN_JOB: advance_campaign,
        PROOF_JOB: advance_proof,
        SCORING_JOB: score_event,
        ANALYSIS_JOB: advance_analysis,
    }


async def learn(installation: Installation, stopping: asyncio.Event) -> None:
    """Work until `stopping`, then finish the calls that are under way, since they are paid for."""
    database, keyring = installation.database, installation.keyring
    async with open_models(installation, stopping) as models:
        calls = PaidCalls(database, keyring.master_keys, models, now_ms)

        def open_workshop() -> Workshop:
            signer = keyring.signer()
            return Workshop(database, keyring.master_keys(), signer, signer.trusted, calls, now_ms)

        worker = Worker(database, open_workshop, _jobs(), now_ms)
        relax_collector()
        async with doing(
            Chore("jobs", _CLAIM_SECONDS, lambda: worker.step(claims=not stopping.is_set())),
            Chore("policy changes", _WATCH_SECONDS, _Watch(database).step),
            Chore("abandoned calls", _ABANDONMENT_SECONDS, calls.give_up_abandoned),
            Chore(
                "reconciled calls",
                _ABANDONMENT_SECONDS,
                lambda: wake_reconciled(database, _WOKEN_BY_RECONCILIATION, now_ms()),
            ),
            Chore("campaign expiry", _EXPIRY_SECONDS, lambda: expire_campaign(database, now_ms())),
            Chore("step expiry", _EXPIRY_SECONDS, lambda: database.write(expire_steps, now_ms())),
            Chore("event expiry", _EXPIRY_SECONDS, lambda: database.write(expire_events, now_ms())),
        ):
            await stopping.wait()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(calls.close(), installation.settings.shutdown_seconds)
            limit_winding_down()
            await worker.finish()


class _Watch:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._next_at = 0.0
        self._usual_seconds = _WATCH_SECONDS * _WATCH_SHARE

    async def step(self) -> None:
        if (began_at := time.monotonic()) < self._next_at:
            return
        changed = await self._database.read(find_changed, now_ms())
        # One look that was kept waiting for a core says little of what a look costs.
        self._usual_seconds = min(time.monotonic() - began_at, self._usual_seconds * 1.1)
        self._next_at = began_at + min(self._usual_seconds / _WATCH_SHARE, _LONGEST_WATCH_SECONDS)
        if changed:
            await self._database.write(wake_policies, changed, now_ms())
