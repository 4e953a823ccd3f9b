"""The next version of an Atlas, from the last one, a review's findings and the proposer's edits."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from learning.judges.proposals import FamilyEdit
from learning.judges.proposing import FINDINGS_PER_FAMILY
from learning.review.checkpoints import Change, FamilyState, Wording
from learning.review.families import OpenFamily, Sighting

# A family with no finding in so many checkpoints is retired. Its rules stay in the skill.
UNSEEN_VERSIONS = 5

# Stores a wording with the members that it may quote, and gives the note's id.
Keep = Callable[[Collection[str], Wording], str]


class NextVersion:
    def __init__(
        self,
        version: int,
        open_families: Sequence[OpenFamily],
        sightings: Sequence[Sighting],
        keep: Keep,
    ) -> None:
        self.changes: list[Change] = []
        # By family, the sightings of this review that are filed under it.
        self.filed: dict[str, list[Sighting]] = defaultdict(list)
        self._version, self._keep = version, keep
        self._states = {each.state.id: each.state for each in open_families}
        self._unfiled: list[Sighting] = []
        # By family, the members whose findings the proposer was shown.
        self._shown: dict[str, list[str]] = defaultdict(list)
        current_ids = current_family_ids(open_families)
        for each in sightings:
            family_id = current_ids.get(each.finding.family_id)
            (self.filed[family_id] if family_id else self._unfiled).append(each)
        for open_family in open_families:
            self._carry_over(open_family)

    def apply(self, edit: FamilyEdit) -> None:
        family_id = edit.family_id
        joining = [each for each in self._unfiled if each.finding in edit.findings]
        self._unfiled = [each for each in self._unfiled if each not in joining]
        self.filed[family_id] += joining
        self._shown[family_id] += [each.finding.member_id for each in joining]
        for merged_id in edit.merged_ids:
            self._absorb(family_id, merged_id)
        wording = Wording(edit.name, edit.description, edit.reason)
        note_id = self._keep(self._shown[family_id], wording)
        self.changes.append(Change(edit.action, family_id, note_id, edit.merged_ids))
        if edit.action == "add":
            self._states[family_id] = FamilyState(
                id=family_id,
                dimension=edit.dimension,
                note_id=note_id,
                first_version=self._version,
                last_seen_version=self._version,
            )
        elif edit.action == "retire":
            self._set(family_id, status="retired")
        else:
            self._set(family_id, dimension=edit.dimension, note_id=note_id)

    def finish(self) -> tuple[FamilyState, ...]:
        """The families with this review's counts, the commonest first."""
        for family_id, state in self._states.items():
            findings = [each.finding for each in self.filed[family_id]]
            requests = len({each.member_id for each in findings})
            self._set(
                family_id,
                requests=requests,
                severe_requests=len({each.member_id for each in findings if each.severe}),
                total_requests=state.total_requests + requests,
                last_seen_version=self._version if requests else state.last_seen_version,
            )
            is_unseen = not requests and self._version - state.last_seen_version >= UNSEEN_VERSIONS
            if is_unseen and state.status == "open":
                self._set(family_id, status="retired")
                self.changes.append(Change("retire", family_id, state.note_id, cause="unseen"))
        return tuple(sorted(self._states.values(), key=lambda each: -each.requests))

    def _carry_over(self, open_family: OpenFamily) -> None:
        state = open_family.state
        if not open_family.sightings:
            self._set(state.id, status="retired")
            self.changes.append(Change("retire", state.id, state.note_id, cause="evidence_gone"))
            return
        family = open_family.family(self.filed[state.id])
        self._shown[state.id] = [each.member_id for each in family.findings[:FINDINGS_PER_FAMILY]]
        if open_family.wording is None:
            wording = Wording(family.name, family.description)
            note_id = self._keep(self._shown[state.id][:1], wording)
            self._set(state.id, note_id=note_id)
            self.changes.append(Change("correct", state.id, note_id, cause="evidence_gone"))

    def _absorb(self, family_id: str, merged_id: str) -> None:
        kept, merged = self._states[family_id], self._states[merged_id]
        self.filed[family_id] += self.filed.pop(merged_id, [])
        self._shown[family_id] += self._shown[merged_id]
        self._set(merged_id, status="merged")
        self._set(
            family_id,
            absorbed_ids=(*kept.absorbed_ids, merged_id, *merged.absorbed_ids),
            total_requests=kept.total_requests + merged.total_requests,
            first_version=min(kept.first_version, merged.first_version),
            last_seen_version=max(kept.last_seen_version, merged.last_seen_version),
        )

    def _set(self, family_id: str, **fields: object) -> None:
        self._states[family_id] = replace(self._states[family_id], **fields)


def current_family_ids(open_families: Sequence[OpenFamily]) -> dict[str | None, str]:
    """For each id that a reviewer may have named, the family with evidence that it now means."""
    states = (each.state for each in open_families if each.sightings)
    return {name: state.id for state in states for name in (state.id, *state.absorbed_ids)}
