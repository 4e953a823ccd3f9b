"""Procedures: each learned skill's release, and after them the revisions that people published."""

import bisect
import functools
import statistics
from collections.abc import Iterator

import msgspec
from sqlalchemy import String, cast, func, select

from learning.history.pages import Unverified, require
from learning.history.pairs import STATES, ProcedureState, evidence_of, phase_of
from learning.history.selections import (
    EvidenceKind,
    HistoryStruct,
    ResourceScope,
    ResourceSelection,
)
from learning.history.walks import (
    AnyRow,
    CatalogEntry,
    Company,
    Details,
    Evidence,
    Resource,
    Search,
    ascending,
    title_of,
)
from learning.release.candidate import Source
from learning.release.receipts import ReleaseReceipt, pairs_of, receipts_of
from learning.release.records import Entry
from learning.release.release import Release, Terms, open_candidate
from learning.release.tables import releases
from learning.skills.tables import skill_events, skills
from wire.skill import Skill, hash_text

# Of a release with more than twice this many decisions, the first and the last are shown.
DECISIONS_AT_EACH_END = 100
MAX_AVERAGED_PAIRS = 1_000

_MANUAL_SECTION = 1
_MANUAL_ID = "revision-" + cast(skills.c.revision, String) + "@" + skills.c.endpoint_id
_MANUAL_SKILLS = select(skills, _MANUAL_ID.label("id")).filter_by(origin="manual").subquery()


class ProcedureDecision(HistoryStruct, frozen=True, kw_only=True):
    """`original` is the stored receipt, with each gate beside its threshold."""

    from_state: ProcedureState = msgspec.field(name="from")
    to: ProcedureState
    reason: str
    actor: str
    # The stored request whose severe finding was confirmed.
    triggering_case: str | None = None
    recorded_at_millis: int
    original: Entry[ReleaseReceipt] | None = None


class ProcedureProposal(HistoryStruct, frozen=True):
    instructions: str
    skill_hash: str
    skill_revision: int | None


class ProcedureRecord(HistoryStruct, frozen=True, kw_only=True):
    """The means are over the scored pairs of its qualification, all cohorts together."""

    scope: ResourceScope | None
    proposal: ProcedureProposal
    state: ProcedureState
    qualification_count: int = 0
    mean_improvement: float | None = None
    mean_candidate_utility: float | None = None
    monitoring_count: int = 0
    decision_count: int
    decisions: list[ProcedureDecision]
    created_at_millis: int


class FreezingReceipt(HistoryStruct, frozen=True):
    release_number: int
    source: Source
    terms: Terms


class Procedure(HistoryStruct, frozen=True):
    """A skill that a person published has no receipt, and no evidence."""

    receipt: FreezingReceipt | None
    record: ProcedureRecord


class ProcedureDetails(Details, frozen=True, tag="procedure"):
    record: Procedure


def walk(company: Company, search: Search) -> Iterator[Unverified[Resource]]:
    if search.after is None or search.after.section != _MANUAL_SECTION:
        yield from company.newest(releases, search, ReleasedSkill)
        search = msgspec.structs.replace(search, after=None)
    yield from company.newest(_MANUAL_SKILLS, search, _ManualSkill, _MANUAL_SECTION)


class ReleasedSkill(Resource):
    def __init__(self, company: Company, row: AnyRow) -> None:
        self._company = company
        self.release = release = msgspec.convert(row, Release, from_attributes=True)
        self._candidate = open_candidate(company.tx, company.keys, release)
        self._receipts = receipts_of(company.tx, company.keys, release)
        self._decision_count = self._receipts.count()
        self._check_bindings()
        new = [rule.text for rule in self._candidate.rules if rule.id in release.terms.new_rule_ids]
        policy = company.policy(release.policy_id, release.endpoint_id)
        self.entry = CatalogEntry(
            company.selection("procedure", release.id, policy),
            title_of(f"Release {release.number}: {' '.join(new) or self._candidate.text}"),
            STATES[release.state].lower(),
            release.skill_revision,
            release.created_at_ms,
        )

    def details(self) -> ProcedureDetails:
        release = self.release
        pairs = pairs_of(self._company.tx, self._company.keys, release)

        def is_monitoring(after: int) -> bool:
            return phase_of(pairs.read(after, 1)[0].record) == "Monitoring"

        total = pairs.count()
        # Qualification's pairs all come before monitoring's, so a few reads find the boundary.
        qualifying = bisect.bisect_left(range(total), True, key=is_monitoring)
        averaged = min(qualifying, MAX_AVERAGED_PAIRS)
        scored = [
            (before, after)
            for pair in (entry.record for entry in pairs.read(qualifying - averaged, averaged))
            if pair.phase == "validation" and not pair.draw
            if (before := pair.baseline.utility) is not None
            if (after := pair.candidate.utility) is not None
        ]
        text = self._candidate.text
        record = ProcedureRecord(
            scope=self.entry.resource.scope,
            proposal=ProcedureProposal(text, release.skill_hash, release.skill_revision),
            state=STATES[release.state],
            qualification_count=qualifying,
            mean_improvement=_mean([after - before for before, after in scored]),
            mean_candidate_utility=_mean([after for _, after in scored]),
            monitoring_count=total - qualifying,
            decision_count=self._decision_count,
            decisions=list(map(_decision, self._shown_receipts())),
            created_at_millis=release.created_at_ms,
        )
        receipt = FreezingReceipt(release.number, release.source, release.terms)
        return ProcedureDetails(Procedure(receipt, record))

    def evidence(self, kind: EvidenceKind, after: int) -> Iterator[Unverified[Evidence | None]]:
        pairs = pairs_of(self._company.tx, self._company.keys, self.release)
        return ascending(pairs, after, functools.partial(evidence_of, self.release, kind))

    def _shown_receipts(self) -> list[Entry[ReleaseReceipt]]:
        skipped = max(DECISIONS_AT_EACH_END, self._decision_count - DECISIONS_AT_EACH_END)
        return self._receipts.read(0, DECISIONS_AT_EACH_END) + self._receipts.read(skipped)

    def _check_bindings(self) -> None:
        """The row has no digest, so it is compared with the sealed candidate and the receipts."""
        release, terms, candidate = self.release, self.release.terms, self._candidate
        check = functools.partial(require, subject=f"Release {release.id}")
        check(
            (hash_text(candidate.text), candidate.source, candidate.baseline_revision)
            == (release.skill_hash, release.source, terms.baseline_revision),
            fault="it is not of the candidate that was frozen",
        )
        contract = self._company.contract(release.policy_id, terms.policy_revision)
        check(
            contract
            and (contract.id, contract.hash, contract.definition)
            == (terms.contract_id, terms.contract_hash, terms.contract),
            fault="its contract is not the one that its policy had",
        )
        latest = self._receipts.read(self._decision_count - 1)
        check(
            latest and latest[0].record.to_state == release.state,
            fault="its state is not that of its last receipt",
        )


class _ManualSkill(Resource):
    def __init__(self, company: Company, row: AnyRow) -> None:
        self._tx, self._row = company.tx, row
        self._skill = skill = msgspec.json.decode(row.signed_payload, type=Skill)
        require(
            (skill.endpoint_id, skill.revision, hash_text(skill.text))
            == (row.endpoint_id, row.revision, row.hash),
            f"Revision {row.revision} of endpoint {row.endpoint_id}",
            "it is not the skill that was signed",
        )
        live = {"endpoint_id": row.endpoint_id, "origin": "manual", "revoked_at_ms": None}
        newest = self._tx.scalar(select(func.max(skills.c.revision)).filter_by(**live))
        self._state: ProcedureState = "Active" if newest == row.revision else "Suspended"
        scope = ResourceScope(
            project_id=row.endpoint_id, agent_id=row.endpoint_id, visibility="shared"
        )
        self.entry = CatalogEntry(
            ResourceSelection("procedure", row.id, scope),
            title_of(f"Manual revision {row.revision}: {skill.text}"),
            self._state.lower(),
            row.revision,
            row.created_at_ms,
        )

    def details(self) -> ProcedureDetails:
        skill = self._skill
        query = select(skill_events).filter_by(
            endpoint_id=skill.endpoint_id, revision=skill.revision
        )
        events = query.where(skill_events.c.kind.in_(("published", "revoked"))).order_by("id")
        decisions = [
            ProcedureDecision(
                from_state="Active" if event.kind == "revoked" else "Candidate",
                to="Suspended" if event.kind == "revoked" else "Active",
                reason=f"A person {event.kind} it.",
                actor=event.actor,
                recorded_at_millis=event.at_ms,
            )
            for event in self._tx.execute(events)
        ]
        record = ProcedureRecord(
            scope=self.entry.resource.scope,
            proposal=ProcedureProposal(skill.text, skill.hash, skill.revision),
            state=self._state,
            decision_count=len(decisions),
            decisions=decisions,
            created_at_millis=self._row.created_at_ms,
        )
        return ProcedureDetails(Procedure(None, record))


def _decision(entry: Entry[ReleaseReceipt]) -> ProcedureDecision:
    receipt = entry.record
    verdict = receipt.canary or receipt.monitoring
    return ProcedureDecision(
        from_state=STATES[receipt.from_state],
        to=STATES[receipt.to_state],
        reason=receipt.reason,
        actor=receipt.actor,
        triggering_case=verdict.severe_case if verdict else None,
        recorded_at_millis=receipt.at_ms,
        original=entry,
    )


def _mean(values: list[float]) -> float | None:
    return statistics.fmean(values) if values else None
