"""The evidence that a candidate is drawn from: a checkpoint's families, and their failures."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import msgspec
from sqlalchemy import Connection

from learning.calls.work import Workshop
from learning.evidence.members import Limitation, Member
from learning.evidence.notes import find_sources
from learning.evidence.places import locate_members
from learning.judges.findings import Family
from learning.judges.proposals import RuleEdit
from learning.policies.policy import Policy
from learning.release.candidate import MIN_SUPPORTERS
from learning.release.replay import can_replay
from learning.release.rulebook import Baseline
from learning.release.traffic import Traffic
from learning.review.checkpoints import Checkpoint
from learning.review.editing import current_family_ids
from learning.review.families import families_of, load_filings, load_open_families
from learning.review.notes import NoteReader
from learning.review.results import Result, load_results
from learning.review.reviews import Review
from wire.scope import Shape, shape_of


class Failure(msgspec.Struct, frozen=True):
    member: Member
    family_id: str
    dimension: str


class Basis(msgspec.Struct, frozen=True):
    # The proposer's, or why they can no longer be read.
    edits: list[RuleEdit] | Limitation
    families: list[Family]
    # The conversation of each member that a rule could have come from.
    conversations: dict[str, str]
    # The window's members that a cohort would be like: in scope, and served as they would be now.
    representative: list[Member]
    # Of the representative members.
    failures: list[Failure]
    # Whether any member could be replayed and is in scope, whichever skill it was served with.
    has_traffic_in_scope: bool

    @property
    def supported_ids(self) -> set[str]:
        return {each.id for each in self.families if each.conversation_count >= MIN_SUPPORTERS}

    def failed_dimensions(self, family_ids: Collection[str]) -> dict[str, set[str]]:
        """By member."""
        failed = defaultdict(set)
        for each in self.failures:
            if each.family_id in family_ids:
                failed[each.member.id].add(each.dimension)
        return failed

    def supporters(self, family_ids: Collection[str]) -> tuple[str, ...]:
        """One member from each conversation that shows any of these families."""
        cited = (family for family in self.families if family.id in family_ids)
        member_ids = (finding.member_id for family in cited for finding in family.findings)
        return tuple({self.conversations[each]: each for each in member_ids}.values())


def load_basis(
    tx: Connection,
    workshop: Workshop,
    policy: Policy,
    review: Review,
    checkpoint: Checkpoint,
    baseline: Baseline,
) -> Basis:
    reader = NoteReader(tx, workshop.keys, review.organization_id, workshop.now_ms())
    open_families = load_open_families(reader, checkpoint)
    results = {each.member_id: each for each in load_results(tx, review) if not each.limitation}
    # A family's description can be older than any of its examples.
    described = find_sources(tx, [each.state.note_id for each in open_families if each.wording])
    sighted = [each.finding.member_id for family in open_families for each in family.sightings]
    member_ids = [*results, *sighted, *described]
    places = locate_members(tx, review.organization_id, member_ids, reader.now_ms)
    readable = {
        each: places[each].member for each in member_ids if not places[each].member.limitation
    }
    conversations = {member.id: member.conversation for member in readable.values()}
    in_window = [readable[each] for each in results if each in readable]
    in_scope = _in_scope(reader, policy, in_window)
    representative = [m for m, shape in in_scope if m.skill_hash == baseline.hash_for(shape)]
    failures = _failures(tx, review, results, representative, current_family_ids(open_families))
    note_id = checkpoint.rule_edits_note_id
    edits = reader.read([note_id], list[RuleEdit])[note_id] if note_id else []
    families = families_of(open_families)
    return Basis(edits, families, conversations, representative, failures, bool(in_scope))


def _failures(
    tx: Connection,
    review: Review,
    results: Mapping[str, Result],
    members: list[Member],
    current_ids: Mapping[str | None, str],
) -> list[Failure]:
    trusted = {each.id: each for each in members if not results[each.id].facts.suspect}
    failures = []
    for (member_id, index), family_id in sorted(load_filings(tx, review.id).items()):
        if member_id in trusted and family_id in current_ids:
            fault = results[member_id].facts.faults[index]
            failures.append(Failure(trusted[member_id], current_ids[family_id], fault.dimension))
    return failures


def _in_scope(
    reader: NoteReader, policy: Policy, members: list[Member]
) -> list[tuple[Member, Shape | None]]:
    if (contract := policy.config.validation_evidence_contract) is None:
        return []
    traffic, scope = Traffic(reader.tx, reader.keys, policy, reader.now_ms), contract.scope
    return [
        (member, shape_of(member.model, exchange.request))
        for member in members
        if not member.not_replayable
        if (exchange := traffic.open_within(scope, member)) and can_replay(exchange.request)
    ]
