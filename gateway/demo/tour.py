"""One skill's life: the application sends traffic, and the loop does the rest."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Sequence

import httpx
from google.genai.errors import APIError
from sqlalchemy import Connection

from gateway.demo.application import Handled, SupportDesk
from gateway.demo.local_gateway import LocalGateway
from gateway.demo.narrator import Narrator, Say
from gateway.demo.scenarios import scenario_of
from gateway.demo.tickets import Ticket, tickets
from gateway.installation import local_operator
from learning.policies.enrolment import enable_learning
from learning.policies.policy import Policy
from learning.policies.status import read_policy
from ledger.accounts.onboarding import NewTenant
from ledger.accounts.organizations import OrganizationChange, change_organization
from ledger.clock import now_ms
from ledger.database.rows import View
from ledger.errors import UnavailableError

CAP_MICROUSD = 100_000_000
MEASURED_REQUESTS = 200
BATCH_REQUESTS = 50
PAUSE_SECONDS = 0.2
# For each half of the tour. On a quiet machine neither takes a tenth of this.
PATIENCE_SECONDS = 600
_REPORTED_EVERY_REQUESTS = 500


class Summary(View, frozen=True, kw_only=True):
    """An accuracy is the share of answers that the application's own check accepts."""

    simulated: bool = True
    seed: int
    traffic: str
    families: list[str]
    skill: str
    accuracy_before: float
    accuracy_after: float
    later_traffic: str
    # On the later traffic.
    accuracy_before_rollback: float
    accuracy_after_rollback: float
    rolled_back: bool
    requests: int


async def take_tour(gateway: LocalGateway, seed: int, say: Say) -> Summary:
    policy = await gateway.installation.database.write(_enrol, gateway.first)
    desk = SupportDesk(gateway.base_url, gateway.first.gateway_key)
    async with contextlib.aclosing(desk):
        return await _Tour(gateway, policy, desk, say).run(seed)


def _enrol(tx: Connection, tenant: NewTenant) -> Policy:
    actor, owner = local_operator(), tenant.organization_id
    change_organization(tx, actor, owner, OrganizationChange(learning_granted=True))
    return enable_learning(tx, actor, owner, tenant.endpoint_id, CAP_MICROUSD, CAP_MICROUSD)


class _Tour:
    def __init__(self, gateway: LocalGateway, policy: Policy, desk: SupportDesk, say: Say) -> None:
        self._gateway, self._policy, self._desk, self._say = gateway, policy, desk, say
        self._database = gateway.installation.database
        self._narrator = Narrator(gateway.installation.keyring.master_keys(), policy, say)
        self._requests = 0

    async def run(self, seed: int) -> Summary:
        scenario, narrator = scenario_of(seed), self._narrator
        self._say(f"A support desk starts work. Many of its customers {scenario.habit}.")
        traffic = tickets(seed, scenario.kind)
        before = await self._measure(traffic, "with no skill", lambda sent: sent is None)
        await self._send_until(traffic, "a release", lambda: narrator.release is not None)
        assert narrator.release is not None
        skill_hash = narrator.release.skill_hash
        after = await self._measure(traffic, "with the skill", lambda sent: sent == skill_hash)

        self._say(f"The traffic changes. Many customers now {scenario.later_habit}.")
        later = tickets(seed, scenario.later_kind)
        handled = await self._send_until(later, "a rollback", self._is_rolled_back)
        harmed = [each for each in handled if each.skill_hash == skill_hash]
        harmed_accuracy = self._check(harmed, "with the skill, on the new traffic")
        restored = await self._measure(later, "after the rollback", lambda sent: sent != skill_hash)
        return Summary(
            seed=seed,
            traffic=scenario.kind,
            families=narrator.families,
            skill=narrator.skill,
            accuracy_before=before,
            accuracy_after=after,
            later_traffic=scenario.later_kind,
            accuracy_before_rollback=harmed_accuracy,
            accuracy_after_rollback=restored,
            rolled_back=self._is_rolled_back(),
            requests=self._requests,
        )

    def _is_rolled_back(self) -> bool:
        release = self._narrator.release
        return release is not None and release.state == "rolled_back"

    async def _measure(
        self, traffic: Iterator[Ticket], when: str, counts: Callable[[str | None], bool]
    ) -> float:
        """`counts` is given the hash of the skill that a request was sent with."""
        handled: list[Handled] = []
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (lacking := MEASURED_REQUESTS - len(handled)) > 0:
            await self._check_deadline(deadline, f"answers {when}")
            handled += [
                each for each in await self._send(traffic, lacking) if counts(each.skill_hash)
            ]
        return self._check(handled, when)

    def _check(self, handled: Sequence[Handled], when: str) -> float:
        right = sum(each.is_right for each in handled)
        accuracy = right / max(len(handled), 1)
        self._say(f"The desk's own check, {when}: {right} of {len(handled)} right, {accuracy:.0%}.")
        return round(accuracy, 4)

    async def _send_until(
        self, traffic: Iterator[Ticket], awaited: str, is_done: Callable[[], bool]
    ) -> list[Handled]:
        handled: list[Handled] = []
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not is_done():
            await self._check_deadline(deadline, awaited)
            if not self._narrator.is_busy(self._requests):
                handled += await self._send(traffic, BATCH_REQUESTS)
            await asyncio.sleep(PAUSE_SECONDS)
            await self._database.read(self._narrator.catch_up)
        return handled

    async def _send(self, traffic: Iterator[Ticket], count: int) -> list[Handled]:
        try:
            handled = await self._desk.handle(itertools.islice(traffic, count))
        except (APIError, httpx.HTTPError) as error:
            self._gateway.require_running()
            raise UnavailableError(f"A call to the demo's gateway failed: {error!r}") from None
        self._requests += count
        if self._requests % _REPORTED_EVERY_REQUESTS < count:
            self._say(f"Traffic: {self._requests:,} requests so far.")
        return handled

    async def _check_deadline(self, deadline: float, awaited: str) -> None:
        self._gateway.require_running()
        if time.monotonic() > deadline:
            owner, policy_id = self._policy.organization_id, self._policy.id
            status = await self._database.read(
                read_policy, local_operator(), owner, policy_id, now_ms()
            )
            causes = " ".join(blocker.message for blocker in status.blockers)
            raise UnavailableError(f"The demo gave up waiting for {awaited}. {causes}")
