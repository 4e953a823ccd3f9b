"""Reading the families of failures that analyses and campaigns found, and analyses' rules."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import MappingProxyType
from typing import Literal

from sqlalchemy import Connection, select

from learning.evaluations.analysis.catalog import WindowChoice, page_analyses
from learning.evaluations.analysis.tables import window_members
from learning.evaluations.analysis.window import StoredAnalysis
from learning.evaluations.campaigns.catalog import read_report
from learning.evaluations.campaigns.remediations import RemediationState
from learning.evidence.members import Limitation
from learning.judges.proposals import RuleEdit
from learning.review.checkpoints import Checkpoint, FamilyState, load_checkpoints
from learning.review.notes import NoteReader
from learning.review.tables import links
from learning.review.views import view_families
from ledger.accounts.actors import Actor
from ledger.accounts.vault import MasterKeys
from ledger.database.rows import View

MAX_EXAMPLES = 20

_CONSEQUENCES = MappingProxyType(
    {
        "source-support": "Users are told things that nothing supports, and may act on them.",
        "history-semantics": "Users get answers to something other than what they meant.",
        "evidence-coverage": "Users do not get all that they asked for, and must ask again.",
        "image-grounding": "Users are told of things that their images do not show.",
        "tool-discipline": "Actions are missed, or are taken on arguments that nobody gave.",
        "format-fidelity": "Programs that read the answers take in wrong values.",
        "secret-boundary": "Credentials reach people who should not have them.",
    }
)


class FailureFamily(View, frozen=True):
    family_id: str
    # Null for a campaign's cluster, whose dimension is its cause.
    window_id: str | None
    dimension: str
    # These two are null, with a limitation, once evidence that they may quote is gone.
    name: str | None
    description: str | None
    limitation: Limitation | None
    # That of any failure in its dimension.
    consequence: str | None
    trajectory_count: int
    severe_count: int
    # The newest few.
    trajectory_ids: list[str]
    affected_endpoint_ids: list[str]
    affected_agent_ids: list[str]
    remediation_state: Literal["none"] | RemediationState
    campaign_id: str | None = None


class ProposedRule(View, frozen=True):
    """A model's words, from users' requests. It has not been screened, tested or served."""

    rule_id: str
    window_id: str
    state: Literal["proposed"]
    text: str
    reason: str
    family_ids: list[str]


class FailureFamilyPage(View, frozen=True):
    items: list[FailureFamily]
    next_cursor: str | None


class ProposedRulePage(View, frozen=True):
    items: list[ProposedRule]
    next_cursor: str | None


def list_failures(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    organization_id: str,
    choice: WindowChoice,
    at_ms: int,
) -> FailureFamilyPage:
    """Each window's commonest come first."""
    windows, cursor = page_analyses(tx, actor, organization_id, choice)
    reader, items = NoteReader(tx, keys, organization_id, at_ms), []
    for window in windows:
        found = [family for atlas in _atlases(reader, window) for family in atlas.families()]
        items += sorted(found, key=lambda each: -each.trajectory_count)
    return FailureFamilyPage(items, cursor)


def list_campaign_failures(
    tx: Connection, actor: Actor, organization_id: str, campaign_id: str
) -> FailureFamilyPage:
    report = read_report(tx, actor, organization_id, campaign_id)
    campaign, remediation = report.campaign, report.remediation
    rules = remediation.rules if remediation else ()
    answered = {family_id for rule in rules for family_id in rule.family_ids}
    items = [
        FailureFamily(
            family_id=each.id,
            window_id=None,
            dimension=each.cause,
            name=each.cause,
            description=each.consequence,
            limitation=None,
            consequence=each.consequence,
            trajectory_count=sum(each.trajectory_counts.values()),
            # Those that fail the release.
            severe_count=each.trajectory_counts.get(campaign.primary_arm, 0),
            trajectory_ids=[example.trajectory_id for example in each.examples],
            affected_endpoint_ids=[campaign.endpoint_id],
            affected_agent_ids=[campaign.agent_id],
            remediation_state=remediation.state if remediation and each.id in answered else "none",
            campaign_id=campaign.id,
        )
        for each in report.clusters
    ]
    return FailureFamilyPage(items, None)


def list_proposed_rules(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    organization_id: str,
    choice: WindowChoice,
    at_ms: int,
) -> ProposedRulePage:
    windows, cursor = page_analyses(tx, actor, organization_id, choice)
    reader = NoteReader(tx, keys, organization_id, at_ms)
    atlases = (atlas for window in windows for atlas in _atlases(reader, window))
    return ProposedRulePage([rule for atlas in atlases for rule in atlas.rules()], cursor)


class _Atlas:
    """The families that a window found on one binding, over all the parts that were reviewed.

    Each part's review left a checkpoint. A family that later parts did not meet still counts.
    """

    def __init__(
        self, reader: NoteReader, window_id: str, newest_first: Sequence[Checkpoint]
    ) -> None:
        self._reader, self._window_id, self._checkpoints = reader, window_id, newest_first
        latest: dict[str, FamilyState] = {}
        for checkpoint in reversed(newest_first):
            latest |= {each.id: each for each in checkpoint.families}
        self._states = [each for each in latest.values() if each.status != "merged"]
        # By the id of any family, that of the one that it is now part of.
        self._homes = {name: s.id for s in self._states for name in (s.id, *s.absorbed_ids)}

    def rules(self) -> Iterator[ProposedRule]:
        """Each part proposes afresh, so a family keeps only the rules of the last that had any."""
        note_ids = [each.rule_edits_note_id for each in self._checkpoints]
        notes = self._reader.read(note_ids, list[RuleEdit])
        answered: set[str] = set()
        for edits in (notes[each] for each in note_ids if each):
            before = set(answered)
            for edit in edits if isinstance(edits, list) else ():
                homes = {self._homes[each] for each in edit.family_ids}
                if homes - before:
                    answered |= homes
                    yield ProposedRule(
                        rule_id=edit.rule_id,
                        window_id=self._window_id,
                        state="proposed",
                        text=edit.text,
                        reason=edit.reason,
                        family_ids=sorted(homes),
                    )

    def families(self) -> Iterator[FailureFamily]:
        answered = {each for rule in self.rules() for each in rule.family_ids}
        severe: dict[str, int] = defaultdict(int)
        for checkpoint in self._checkpoints:
            for state in checkpoint.families:
                if state.status != "merged":
                    severe[self._homes[state.id]] += state.severe_requests
        members = self._members()
        for family in view_families(self._reader, self._states):
            places = members[family.id]
            yield FailureFamily(
                family_id=family.id,
                window_id=self._window_id,
                dimension=family.dimension,
                name=family.name,
                description=family.description,
                limitation=family.limitation,
                consequence=_CONSEQUENCES.get(family.dimension),
                trajectory_count=len(places),
                severe_count=severe[family.id],
                trajectory_ids=sorted(places, reverse=True)[:MAX_EXAMPLES],
                affected_endpoint_ids=sorted({endpoint for endpoint, _ in places.values()}),
                affected_agent_ids=sorted({agent for _, agent in places.values() if agent}),
                remediation_state="proposed" if family.id in answered else "none",
            )

    def _members(self) -> dict[str, dict[str, tuple[str, str | None]]]:
        """By family, the endpoint and agent of each of its trajectories."""
        query = (
            select(links.c.family_id, *window_members.c["member_id", "endpoint_id", "agent_id"])
            .join_from(links, window_members, window_members.c.member_id == links.c.member_id)
            .where(links.c.atlas_id == self._checkpoints[0].atlas_id)
            .where(window_members.c.window_id == self._window_id)
        )
        members: dict[str, dict[str, tuple[str, str | None]]] = defaultdict(dict)
        for family_id, member_id, endpoint_id, agent_id in self._reader.tx.execute(query):
            members[self._homes[family_id]][member_id] = endpoint_id, agent_id
        return members


def _atlases(reader: NoteReader, window: StoredAnalysis) -> Iterator[_Atlas]:
    most = len(window.plan.parts)
    for atlas_id in window.atlas_ids:
        if found := load_checkpoints(reader.tx, window.organization_id, atlas_id, most):
            yield _Atlas(reader, window.id, found)
