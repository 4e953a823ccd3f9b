"""What the phases of a release share during one round of a policy's job."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

import msgspec
from sqlalchemy import Connection

from learning.calls.work import Workshop
from learning.judges.judge import Judge
from learning.policies.paying import payer_of
from learning.policies.policy import Policy
from learning.release.paid_trials import PaidTrials, TrialSetup
from learning.release.receipts import Recorder
from learning.release.release import Phase, Release, open_candidate
from learning.release.traffic import Traffic
from learning.skills.lineup import choose_skills
from learning.skills.revisions import load_live_skills
from ledger.accounts.revision import raise_revision

P = ParamSpec("P")
T = TypeVar("T")


class Context(msgspec.Struct, frozen=True):
    workshop: Workshop
    policy: Policy

    async def read_traffic(
        self, work: Callable[Concatenate[Traffic, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `work` on one view of the endpoint's stored requests."""
        return await self.workshop.database.read(lambda tx: work(self.traffic(tx), *args, **kwargs))

    async def decide(
        self, work: Callable[Concatenate[Recorder, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `work` in a transaction, which no change to skills or policies can overlap."""
        return await self.workshop.database.write(
            lambda tx: work(self.recorder(tx), *args, **kwargs)
        )

    async def trials(self, release: Release, phase: Phase) -> PaidTrials:
        setup = await self.workshop.database.read(self._setup, release)
        ask = self.workshop.calls.asker(payer_of(self.policy), release.job_id(phase))
        return PaidTrials(self.workshop, ask, setup)

    def traffic(self, tx: Connection) -> Traffic:
        return Traffic(tx, self.workshop.keys, self.policy, self.workshop.now_ms())

    def recorder(self, tx: Connection) -> Recorder:
        raise_revision(tx, self.policy.organization_id)
        return Recorder(tx, self.workshop.keys, self.workshop.now_ms())

    def _setup(self, tx: Connection, release: Release) -> TrialSetup:
        """The standard is the frozen one. The bindings are today's: they only say who pays."""
        config, terms = self.policy.config, release.terms
        live = load_live_skills(tx, release.endpoint_id)
        others = [s for s in live if not s.is_canary and s.revision != release.skill_revision]
        return TrialSetup(
            release.organization_id,
            Judge(config.evaluation_binding_id, terms.grader, terms.contract),
            config.generation_binding_id,
            choose_skills(others, self.workshop.trusted, self.workshop.now_ms()).lineup,
            open_candidate(tx, self.workshop.keys, release).text,
        )
