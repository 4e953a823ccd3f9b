"""A proof's job: calibrate the grader, choose a skill, freeze, and only then run the final test."""

from collections.abc import Sequence
from types import MappingProxyType

import msgspec
from sqlalchemy import Connection, update

from learning.calibration.bar import find_shortfalls
from learning.calibration.measuring import measure
from learning.calibration.sets import WithheldError, load_set, open_set
from learning.calls.work import Workshop
from learning.evidence.members import MissingEvidenceError
from learning.evidence.places import locate_members
from learning.judges.judge import Judge
from learning.policies.contracts import load_contract
from learning.policies.paying import require_running
from learning.policies.policy import load_policy
from learning.proofs.cases import SetName
from learning.proofs.developing import nominate, read_skill
from learning.proofs.lifecycle import end_proof
from learning.proofs.membership import members_of, membership_hash, unseal_final_cases
from learning.proofs.paying import ModelMismatchError, pinned_asker
from learning.proofs.proof import MIN_SOUND_RESULTS, Ending, Freeze, Trial, load_proof, move_proof
from learning.proofs.tables import cases
from learning.proofs.verdict import CaseResult, confirm_shortfall, judge_development, judge_final
from learning.release.comparison import Pair, grade_pairs, replay_pairs
from learning.release.gates import describe_failures
from learning.release.paid_trials import PaidTrials, TrialSetup
from learning.skills.lineup import Lineup
from ledger.database.rows import View
from wire.skill import hash_text

_NO_SKILL = MappingProxyType(
    {
        "no_change": "The development cases show no fault that a rule would mend.",
        "too_rare": "The development cases' faults are too rare for a skill to clear the gates.",
        "screened_out": "Screening refused every rule that was proposed.",
        "failed_trial": "No draft mended the failures that it was written for.",
    }
)


async def advance_proof(workshop: Workshop, proof_id: str) -> None:
    """Raises a WaitingError if a stage must wait."""
    while True:
        stage = await workshop.database.read(_Stage, workshop, proof_id)
        if stage.proof.ending:
            return
        try:
            await stage.run()
        except (ModelMismatchError, MissingEvidenceError, WithheldError) as error:
            # Nothing may take the place of a case, a reference or the model.
            await stage.fail(error.code, str(error))


class _Stage:
    """One run of the stage that the proof is in. It ends by moving the proof on."""

    def __init__(self, tx: Connection, workshop: Workshop, proof_id: str) -> None:
        self._workshop, self._database = workshop, workshop.database
        self.proof, self._policy = load_proof(tx, proof_id), load_policy(tx, proof_id)
        config = self._policy.config
        self._contract = load_contract(
            tx, self.proof.organization_id, config.evaluation_contract_id
        )
        self._judge = Judge(
            config.evaluation_binding_id, self.proof.grader, self._contract.definition
        )
        self._set_id = config.calibration_set_id or ""
        self._ask = pinned_asker(workshop, self.proof, self._policy, self.proof.job_id)

    async def run(self) -> None:
        await self._database.read(self._require_runnable)
        stages = {
            "calibrating": self._calibrate,
            "developing": self._develop,
            "testing": self._test,
        }
        await stages[self.proof.state]()

    async def fail(self, code: str, message: str, **records: View) -> None:
        ending = Ending(code, message, self._workshop.now_ms())
        await self._database.write(end_proof, self.proof, "failed", ending, **records)

    def _require_runnable(self, tx: Connection) -> None:
        """A proof that has lost a case can only fail, so it spends nothing more."""
        proof, at_ms = self.proof, self._workshop.now_ms()
        member_ids = [*members_of(tx, proof.id, "development"), *members_of(tx, proof.id, "final")]
        for _, member in locate_members(tx, proof.organization_id, member_ids, at_ms).values():
            if member.limitation and member.limitation != "sealed":
                raise MissingEvidenceError(member.limitation)
        require_running(tx, load_policy(tx, proof.id))

    async def _calibrate(self) -> None:
        workshop, proof, policy = self._workshop, self.proof, self._policy
        manifest = await self._database.read(open_set, policy, self._set_id, workshop.now_ms())
        ask = pinned_asker(workshop, proof, policy, proof.calibration_job_id)
        card = await measure(workshop, ask, policy, self._judge, manifest)
        if shortfalls := " ".join(find_shortfalls(card)):
            message = f"The grader disagrees with the references. {shortfalls}"
            await self.fail("grader_not_calibrated", message, calibration=card)
        else:
            await self._database.write(move_proof, proof, "developing", calibration=card)

    async def _develop(self) -> None:
        attempt = await nominate(self._workshop, self._ask, self.proof, self._policy, self._judge)
        text = await self._read_skill()
        if text is None:
            outcome = attempt.outcome if attempt else "unreviewed"
            await self.fail("no_skill", _NO_SKILL.get(outcome, f"No skill was made: {outcome}."))
            return
        _, pairs = await self._compare(text, "development")
        trial = judge_development(pairs, self._judge.dimension_ids)
        if trial.passed:
            await self._database.write(self._freeze, text, trial)
        else:
            message = f"On the development cases, {describe_failures(trial.gates)}."
            await self.fail("development_failed", message, development=trial)

    def _freeze(self, tx: Connection, text: str, development: Trial) -> None:
        proof, at_ms = self.proof, self._workshop.now_ms()
        self._require_runnable(tx)
        # Its authority may have been revoked since the grader was measured.
        open_set(tx, self._policy, self._set_id, at_ms)
        freeze = Freeze(
            skill_hash=hash_text(text),
            model=proof.grader.model,
            grader_hash=proof.grader.hash,
            contract_hash=self._contract.hash,
            manifest_hash=load_set(tx, proof.id, self._set_id).manifest_hash,
            membership_hash=membership_hash(tx, proof.id),
            final_cases=len(members_of(tx, proof.id, "final")),
            min_sound_results=MIN_SOUND_RESULTS,
            frozen_at_ms=at_ms,
        )
        if move_proof(tx, proof, "testing", development=development, freeze=freeze):
            unseal_final_cases(tx, proof.id)

    async def _test(self) -> None:
        text, freeze = await self._read_skill(), self.proof.freeze
        dimensions = self._judge.dimension_ids
        if text is None or freeze is None or hash_text(text) != freeze.skill_hash:
            await self.fail("freeze_broken", "The stored skill is not the one that was frozen.")
            return
        trials, pairs = await self._compare(text, "final")
        found = await trials.each(lambda pair: confirm_shortfall(trials, pair), pairs)
        shortfalls = {pair.case: each for pair, each in zip(pairs, found, strict=True)}
        records = await trials.records("validation")
        results = [
            CaseResult(each.member_id, shortfalls[each.member_id], each.baseline, each.candidate)
            for each in records
        ]
        trial = judge_final(pairs, dimensions, found.count(None), freeze.min_sound_results)
        await self._database.write(self._conclude, trial, results)

    def _conclude(self, tx: Connection, trial: Trial, results: Sequence[CaseResult]) -> None:
        at_ms = self._workshop.now_ms()
        if trial.passed:
            ending = Ending("passed", "The skill cleared every gate on the final cases.", at_ms)
        else:
            message = f"On the final cases, {describe_failures(trial.gates)}."
            ending = Ending("gates_failed", message, at_ms)
        if end_proof(tx, self.proof, "passed" if trial.passed else "failed", ending, final=trial):
            for each in results:
                ours = update(cases).filter_by(proof_id=self.proof.id, member_id=each.member_id)
                tx.execute(ours.values(result=msgspec.to_builtins(each)))

    async def _read_skill(self) -> str | None:
        workshop = self._workshop
        return await self._database.read(read_skill, workshop.keys, self.proof, workshop.now_ms())

    async def _compare(self, text: str, name: SetName) -> tuple[PaidTrials, list[Pair]]:
        judge = self._judge
        setup = TrialSetup(self.proof.organization_id, judge, judge.binding_id, Lineup(), text)
        trials = PaidTrials(self._workshop, self._ask, setup)
        member_ids = await self._database.read(members_of, self.proof.id, name)
        return trials, await grade_pairs(trials, await replay_pairs(trials, member_ids))
