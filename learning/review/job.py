"""Reviewing some stored requests into an Atlas. It knows nothing of policies or their pace."""

from collections.abc import Collection

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from learning.calls.model import WaitingError
from learning.calls.work import Workshop
from learning.evidence.notes import Note, write_notes
from learning.evidence.places import locate_members
from learning.judges.findings import Finding
from learning.judges.proposals import Brief, Proposal
from learning.judges.proposing import propose
from learning.review.checkpoints import (
    Change,
    Checkpoint,
    Record,
    Wording,
    append_checkpoint,
    find_checkpoint_of,
    find_head,
)
from learning.review.covering import ReviewJob, cover_members
from learning.review.editing import NextVersion, current_family_ids
from learning.review.families import OpenFamily, Sighting, families_of, load_open_families
from learning.review.notes import NoteReader
from learning.review.results import Limitation, Result, load_results
from learning.review.reviews import Review, mark_rejections
from learning.review.spelling import fold, squash
from learning.review.tables import links
from ledger.database.rows import new_id
from wire.skill import hash_text

# More would crowd the proposer's prompt. The rest stay in the results, under no family.
MAX_UNFILED_FINDINGS = 150


class _Inputs(msgspec.Struct, frozen=True):
    """All that the next checkpoint is made from."""

    head: Checkpoint | None
    open_families: list[OpenFamily]
    results: list[Result]
    # Those that are covered, and whose evidence can still be read.
    covered: list[Result]
    sightings: list[Sighting]


async def review_into_atlas(job: ReviewJob, skill: Brief) -> Checkpoint | None:
    """The review's checkpoint, or None if it could cover no member. It may be run again.

    `skill` tells the proposer of the rules in force. The families and findings are added here.
    """
    workshop, review = job.workshop, job.review
    if checkpoint := await workshop.database.read(find_checkpoint_of, review.id):
        return checkpoint
    inputs = await workshop.database.read(_read_inputs, workshop, review)
    await cover_members(job, families_of(inputs.open_families))
    inputs = await workshop.database.read(_read_inputs, workshop, review)
    if not inputs.covered:
        return None
    proposal = Proposal()
    limitation: Limitation | None = None
    if any(not each.finding.suspect for each in inputs.sightings):
        try:
            proposal = await propose(job.ask, "propose", review.judge, _brief(skill, inputs))
            limitation = proposal.limitation
        except job.given_up:
            limitation = "abandoned"
    if _gives_away_a_rule(proposal, skill):
        proposal = replace(proposal, guidance=None)
    return await workshop.database.write(_accept, workshop, review, inputs, proposal, limitation)


def _gives_away_a_rule(proposal: Proposal, skill: Brief) -> bool:
    """The grader reads guidance, and must not find a skill's text there."""
    texts = [each.text for each in skill.rules] + [each.text for each in proposal.rule_edits]
    guidance = squash(fold(proposal.guidance or ""))
    return any(squash(fold(text)) in guidance for text in texts if text)


def _read_inputs(tx: Connection, workshop: Workshop, review: Review) -> _Inputs:
    reader = NoteReader(tx, workshop.keys, review.organization_id, workshop.now_ms())
    head = find_head(tx, review.organization_id, review.atlas_id)
    results = load_results(tx, review)
    places = locate_members(
        tx, review.organization_id, [r.member_id for r in results], reader.now_ms
    )
    covered = [r for r in results if r.covered and not places[r.member_id].member.limitation]
    findings = reader.read((each.note_id for each in covered), list[Finding])
    sightings = [
        Sighting(finding, index, each.conversation)
        for each in covered
        if each.note_id and isinstance(found := findings[each.note_id], list)
        for index, finding in enumerate(found)
    ]
    return _Inputs(head, load_open_families(reader, head), results, covered, sightings)


def _brief(skill: Brief, inputs: _Inputs) -> Brief:
    current_ids = current_family_ids(inputs.open_families)

    def filed_under(family_id: str | None) -> list[Sighting]:
        return [
            each
            for each in inputs.sightings
            if current_ids.get(each.finding.family_id) == family_id
        ]

    families = [
        each.family(filed_under(each.state.id)) for each in inputs.open_families if each.sightings
    ]
    unfiled = [each.finding for each in filed_under(None)]
    return replace(skill, families=families, unfiled=unfiled[:MAX_UNFILED_FINDINGS])


def _accept(
    tx: Connection,
    workshop: Workshop,
    review: Review,
    inputs: _Inputs,
    proposal: Proposal,
    limitation: Limitation | None,
) -> Checkpoint:
    head, at_ms = inputs.head, workshop.now_ms()
    _require_head(tx, review, head, at_ms)

    def keep(member_ids: Collection[str], content: object) -> str:
        note = Note(member_ids, msgspec.json.encode(content))
        return write_notes(tx, workshop.keys, review.organization_id, [note], at_ms)[0]

    version = head.version + 1 if head else 1
    next_version = NextVersion(version, inputs.open_families, inputs.sightings, keep)
    for edit in proposal.family_edits:
        next_version.apply(edit)
    families = next_version.finish()
    shown = proposal.subcalls[-1].member_ids if proposal.subcalls else ()
    if proposal.guidance:
        note_id = keep(shown, Wording(guidance=proposal.guidance))
        next_version.changes.append(Change("suggest_guidance", None, note_id))
    _link(tx, review, next_version)
    mark_rejections(tx, review.id, proposal.subcalls)
    record = Record(
        id=new_id(),
        atlas_id=review.atlas_id,
        version=version,
        parent_hash=head.hash if head else None,
        review_id=review.id,
        membership_hash=hash_text("\n".join(review.member_ids)),
        results_hash=hash_text(msgspec.json.encode(inputs.results).decode()),
        contract_hash=hash_text(msgspec.json.encode(review.judge.contract).decode()),
        grader_hash=review.judge.grader.hash,
        covered_requests=len(inputs.covered),
        failing_requests=sum(bool(each.facts.faults) for each in inputs.covered),
        total_covered_requests=len(inputs.covered) + (head.total_covered_requests if head else 0),
        families=families,
        changes=tuple(next_version.changes),
        rule_edits_note_id=keep(shown, proposal.rule_edits) if proposal.rule_edits else None,
        proposer_limitation=limitation,
        accepted_at_ms=at_ms,
    )
    return append_checkpoint(tx, review.organization_id, record)


def _require_head(tx: Connection, review: Review, head: Checkpoint | None, at_ms: int) -> None:
    """Of two reviews of one Atlas, the later proposes again. The table's key settles a tie."""
    if find_head(tx, review.organization_id, review.atlas_id) != head:
        raise WaitingError("atlas_changed", "Another review changed the Atlas first.", at_ms)


def _link(tx: Connection, review: Review, next_version: NextVersion) -> None:
    place = {"atlas_id": review.atlas_id, "review_id": review.id}
    rows = [
        place | {"family_id": family_id, "member_id": each.finding.member_id, "finding": each.index}
        for family_id, sightings in next_version.filed.items()
        for each in sightings
    ]
    if rows:
        tx.execute(links.insert(), rows)
