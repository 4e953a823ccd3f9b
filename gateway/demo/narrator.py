"""Telling what the loop has done. It only reads: the loop decides everything by itself."""

from collections.abc import Callable, Iterator

from sqlalchemy import Connection

from gateway.installation import local_operator
from learning.policies.policy import Policy
from learning.release.canary import ARM_SIZE
from learning.release.receipts import ReleaseReceipt, receipts_of
from learning.release.release import Release, load_releases, open_candidate
from learning.review.atlas import read_atlas
from learning.review.waiting import read_review_progress
from ledger.accounts.vault import MasterKeys

Say = Callable[[str], None]

# How far traffic may run ahead of what the loop has looked at.
_LEAD_REQUESTS = 300
_SHOWN_GATES = ("mean_improvement", "net_wins", "severe_regressions")


class Narrator:
    def __init__(self, keys: MasterKeys, policy: Policy, say: Say) -> None:
        self._keys, self._policy, self._say = keys, policy, say
        self._atlas_version = 0
        self._told_receipts: dict[str, int] = {}
        self.families: list[str] = []
        # The first that was activated.
        self.release: Release | None = None
        self.skill = ""
        self._is_reviewing = False
        self._newest: Release | None = None

    def catch_up(self, tx: Connection) -> None:
        policy = self._policy
        progress = read_review_progress(tx, policy)
        releases = load_releases(tx, policy.endpoint_id)[::-1]
        # Later reviews are of older windows, and would only muddle the story.
        reviews = () if self.release else self._atlas(tx)
        for line in [*reviews, *(line for each in releases for line in self._news(tx, each))]:
            self._say(line)
        self.release = next((each for each in releases if each.activated_at_ms), None)
        if self.release:
            self.skill = open_candidate(tx, self._keys, self.release).text
        self._newest = releases[-1] if releases else None
        awaits_first = progress.queued_windows > 0 and not progress.atlas_version
        self._is_reviewing = awaits_first or progress.reviewing_window_id is not None

    def is_busy(self, requests: int) -> bool:
        """Whether the loop has work in hand, which more traffic would only slow down."""
        release = self._newest
        if self._is_reviewing or release is None:
            return self._is_reviewing
        arms, watching = release.progress.arms, release.progress.watching
        if release.state == "canary" and arms:
            return len(arms.canary) >= ARM_SIZE or requests > arms.cursor + _LEAD_REQUESTS
        if release.state == "active" and watching:
            return requests > watching.cursor + _LEAD_REQUESTS
        return release.state == "validating"

    def _atlas(self, tx: Connection) -> Iterator[str]:
        policy = self._policy
        atlas = read_atlas(tx, local_operator(), self._keys, policy.organization_id, policy.id)
        if atlas.version == self._atlas_version:
            return
        self._atlas_version = atlas.version
        seen = [family for family in atlas.families if family.requests and family.name]
        self.families = self.families or [str(family.name) for family in seen]
        found = "The Failure Atlas has:" if seen else "No faults were found."
        yield f"Review: {atlas.covered_requests} requests. {found}"
        for family in seen:
            yield f"  {family.name} ({family.dimension}), in {family.requests} requests"

    def _news(self, tx: Connection, release: Release) -> Iterator[str]:
        told = self._told_receipts.get(release.id, 0)
        if not told:
            yield "Candidate: a skill is proposed."
            for rule in open_candidate(tx, self._keys, release).rules:
                yield f"  {rule.text}"
        for entry in receipts_of(tx, self._keys, release).read(after=told):
            self._told_receipts[release.id] = entry.number
            yield from _describe(entry.record)


def _describe(receipt: ReleaseReceipt) -> Iterator[str]:
    if receipt.kind != "freezing":
        yield f"{receipt.kind.capitalize()}: {receipt.reason}"
    for gate in receipt.validation.gates if receipt.validation else ():
        if gate.name in _SHOWN_GATES:
            yield f"  {gate}"
    if verdict := receipt.canary:
        yield f"  {verdict.canary_requests} requests with it, {verdict.control_requests} without"
