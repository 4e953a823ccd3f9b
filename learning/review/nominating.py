"""From a checkpoint's rule edits to a candidate: merge, screen, try, revise, and submit."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from learning.evidence.members import require_readable
from learning.evidence.notes import Note, write_notes
from learning.evidence.places import locate_members
from learning.judges.proposals import RuleEdit, TrialReason
from learning.judges.proposing import propose
from learning.policies.policy import Policy
from learning.release.candidate import Candidate, SkillRule, Source
from learning.release.opening import open_release
from learning.review.basis import Basis
from learning.review.candidates import Attempt, AttemptText, Outcome, store_attempts
from learning.review.checkpoints import Checkpoint
from learning.review.covering import ReviewJob
from learning.review.drafting import Draft, SkillInForce, apply_edits, write_skill
from learning.review.prospects import Prospect, best_case
from learning.review.reviews import current_judge, mark_rejections
from learning.review.screening import Objection, is_alike, load_screen
from learning.review.trial import Retrial, choose_cases, is_passed, try_skill
from ledger.errors import ConflictError
from wire.skill import hash_text

MAX_DRAFTS = 3


class _Drafted(msgspec.Struct, frozen=True):
    attempt: Attempt
    draft: Draft | None = None
    retrials: Sequence[Retrial] = ()


class Nomination:
    """`run` it, and then `submit` it in the transaction that ends the window's review."""

    def __init__(
        self,
        job: ReviewJob,
        policy: Policy,
        checkpoint: Checkpoint,
        in_force: SkillInForce,
        basis: Basis,
    ) -> None:
        self._job, self._policy, self._checkpoint = job, policy, checkpoint
        self._in_force, self._basis = in_force, basis
        self._drafted: list[_Drafted] = []
        self._prospect = self._best_case(basis.supported_ids)

    @property
    def faults_worth_mending(self) -> frozenset[str]:
        """The families that this window shows, if together they could clear the gates."""
        seen = {each.family_id for each in self._basis.failures} & self._basis.supported_ids
        return frozenset(seen if self._prospect.is_enough else ())

    async def run(self) -> None:
        basis, binding_id = self._basis, self._policy.config.generation_binding_id
        if isinstance(basis.edits, str):
            self._end("evidence_gone")
        elif not any(each.action != "remove" for each in basis.edits):
            is_rare = basis.failures and not self._prospect.is_enough
            self._end("too_rare" if is_rare else "no_change")
        elif (cause := self._find_obstacle()) or binding_id is None:
            self._end("unreleasable", cause or "generation_binding_missing")
        else:
            try:
                await self._draft_until_passed(basis.edits, binding_id)
            except self._job.given_up:
                self._end("abandoned")

    def submit(self, tx: Connection) -> Outcome:
        last = self._drafted[-1]
        ending = last.attempt
        if last.draft and ending.outcome == "submitted":
            self._require_evidence(tx)
            try:
                ending = replace(ending, release_id=self._open_release(tx, last.draft))
            except ConflictError as refusal:
                ending = replace(ending, outcome="unreleasable", cause=refusal.code)
        self._drafted[-1] = replace(last, attempt=ending)
        return self.record(tx).outcome

    def record(self, tx: Connection) -> Attempt:
        """Store every attempt, and give the last. A proof does this alone, and opens no release."""
        attempts = [self._with_note(tx, each) for each in self._drafted]
        store_attempts(tx, self._checkpoint.review_id, attempts)
        return attempts[-1]

    def _find_obstacle(self) -> str | None:
        if self._policy.config.validation_evidence_contract is None:
            return "evidence_contract_missing"
        if not self._basis.has_traffic_in_scope:
            return "no_representative_traffic"
        return None if self._basis.representative else "served_by_another_skill"

    async def _draft_until_passed(self, edits: Sequence[RuleEdit], binding_id: str) -> None:
        rules: Sequence[SkillRule] = self._in_force.baseline.rules
        for number in range(1, MAX_DRAFTS + 1):
            draft = apply_edits(rules, edits, await self._screen(edits), self._in_force.room_bytes)
            if number > 1 and draft == Draft(tuple(rules)):
                return
            drafted = await self._try(f"trial-{number}", binding_id, draft, rules)
            self._drafted.append(drafted)
            # Objections are not sent back, which would only teach the proposer to get round them.
            if drafted.attempt.outcome != "failed_trial" or number == MAX_DRAFTS:
                return
            rules = draft.rules
            if not (edits := await self._revise(f"revise-{number}", rules, drafted.retrials)):
                return

    async def _screen(self, edits: Sequence[RuleEdit]) -> dict[str, Objection]:
        job, basis = self._job, self._basis
        written = [each for each in edits if each.action != "remove"]
        screen = await load_screen(
            job.workshop,
            job.review.organization_id,
            basis.conversations,
            (each.text for each in written),
        )
        objections: dict[str, Objection] = {}
        for each in written:
            if any(is_alike(each.text, rule.text) for rule in self._in_force.harmful):
                objections[each.rule_id] = "harmed_before"
            elif objection := screen.object_to(each.text, basis.supporters(each.family_ids)):
                objections[each.rule_id] = objection
        return objections

    async def _try(
        self, step: str, binding_id: str, draft: Draft, before: Sequence[SkillRule]
    ) -> _Drafted:
        basis, text = self._basis, write_skill(self._in_force.manual_text, draft.rules)
        new_rules = self._new_rules(draft)
        family_ids = sorted({each for rule in new_rules for each in rule.family_ids})
        prospect = self._best_case(set(family_ids))
        attempt = Attempt(
            outcome="screened_out" if draft.refused else "no_change",
            prospect=prospect,
            baseline_revision=self._in_force.baseline.revision,
            objections={rule.id: objection for rule, objection in draft.refused},
        )
        if not new_rules or draft.rules == tuple(before):
            return _Drafted(replace(attempt, prospect=self._prospect), draft)
        attempt = replace(
            attempt,
            skill_hash=hash_text(text),
            family_ids=tuple(family_ids),
            unaddressed_family_ids=tuple(sorted(basis.supported_ids.difference(family_ids))),
        )
        if not prospect.is_enough:
            return _Drafted(replace(attempt, outcome="too_rare"), draft)
        failing = [[f.member for f in basis.failures if f.family_id == each] for each in family_ids]
        failed = basis.failed_dimensions(family_ids)
        retrials = await try_skill(self._job, step, binding_id, text, choose_cases(failing), failed)
        outcome = "submitted" if is_passed(retrials) else "failed_trial"
        mended = {each.member_id: each.mended for each in retrials}
        return _Drafted(replace(attempt, outcome=outcome, mended=mended), draft, retrials)

    async def _revise(
        self, step: str, rules: Sequence[SkillRule], retrials: Sequence[Retrial]
    ) -> Sequence[RuleEdit]:
        """The Atlas has had its checkpoint, so only the edits to rules are taken."""
        job = self._job
        reasons = [
            TrialReason(each.member_id, dimension, mark)
            for each in retrials
            for dimension, mark in each.marks.items()
            if mark.verdict in ("partial", "fail")
        ]
        if not reasons:
            return ()
        brief = replace(
            self._in_force.brief, families=self._basis.families, rules=rules, trial=reasons
        )
        proposal = await propose(job.ask, step, job.review.judge, brief)
        await job.workshop.database.write(mark_rejections, job.review.id, proposal.subcalls)
        return proposal.rule_edits

    def _new_rules(self, draft: Draft) -> list[SkillRule]:
        in_force = {rule.text for rule in self._in_force.baseline.rules}
        return [rule for rule in draft.rules if rule.text not in in_force]

    def _best_case(self, family_ids: set[str]) -> Prospect:
        failed = self._basis.failed_dimensions(family_ids)
        dimension_count = len(self._job.review.judge.dimension_ids)
        return best_case(self._basis.representative, failed, dimension_count)

    def _end(self, outcome: Outcome, cause: str | None = None) -> None:
        self._drafted.append(
            _Drafted(Attempt(outcome=outcome, cause=cause, prospect=self._prospect))
        )

    def _with_note(self, tx: Connection, drafted: _Drafted) -> Attempt:
        if drafted.draft is None:
            return drafted.attempt
        workshop, basis = self._job.workshop, self._basis
        text = write_skill(self._in_force.manual_text, drafted.draft.rules)
        written = AttemptText(
            text if drafted.attempt.skill_hash else None,
            {rule.id: rule.text for rule, _ in drafted.draft.refused},
            {each.member_id: each.marks for each in drafted.retrials},
        )
        # A refused rule may quote any of the evidence.
        note = Note(basis.conversations, msgspec.json.encode(written))
        owner = self._policy.organization_id
        (note_id,) = write_notes(tx, workshop.keys, owner, [note], workshop.now_ms())
        return replace(drafted.attempt, note_id=note_id)

    def _require_evidence(self, tx: Connection) -> None:
        """A withdrawal that came during the trial takes the candidate's support with it."""
        at_ms, member_ids = self._job.workshop.now_ms(), list(self._basis.conversations)
        places = locate_members(tx, self._policy.organization_id, member_ids, at_ms)
        require_readable(member for _, member in places.values())

    def _open_release(self, tx: Connection, draft: Draft) -> str:
        workshop, review = self._job.workshop, self._job.review
        candidate = Candidate(
            write_skill(self._in_force.manual_text, draft.rules),
            draft.rules,
            Source("window", review.id, self._checkpoint.id),
            self._in_force.baseline.revision,
        )
        keys = workshop.keys, workshop.trusted
        grader, at_ms = current_judge(tx, self._policy).grader, workshop.now_ms()
        supporters = tuple(self._basis.supporters(r.family_ids) for r in self._new_rules(draft))
        return open_release(tx, *keys, self._policy, candidate, grader, at_ms, supporters).id
