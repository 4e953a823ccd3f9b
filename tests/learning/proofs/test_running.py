import msgspec
import pytest
from sqlalchemy import select

from learning.calls.blockers import wake_reconciled
from learning.calls.model import ModelCall
from learning.calls.tables import earmarks, steps
from learning.evidence.inspection import inspect_content
from learning.evidence.members import MissingEvidenceError
from learning.evidence.withdrawals import Target, withdraw
from learning.policies.paying import payer_of
from learning.policies.status import read_policy
from learning.proofs.cases import ProofCase
from learning.proofs.continuation import Continuation, continue_budget, read_snapshot
from learning.proofs.launching import check_unspent
from learning.proofs.lifecycle import cancel_proof
from learning.proofs.loading import add_cases
from learning.proofs.membership import members_of
from learning.proofs.proof import PROOF_JOB, load_proof
from learning.proofs.reading import read_proof
from learning.proofs.reports import read_report
from learning.review.reviews import Review, begin_review
from ledger.errors import ConflictError, InvalidError
from ledger.runs.charges import Decision
from ledger.runs.reconciliation import reconcile
from ledger.runs.tables import unresolved
from tests.desk import simulated
from tests.learning.archive import embedded
from tests.learning.proofs.study import MODEL, SMALL, chat, sample_file, small_file
from tests.learning.refusals import code_of
from tests.ledger.books import OPERATOR

REFERENCES = SMALL["reference"]


@pytest.fixture
def file(monkeypatch):
    return small_file(monkeypatch)


def order_numbers(set_name):
    cases = (each for each in sample_file().cases if each.set == set_name)
    return [each.request["contents"][0]["parts"][0]["text"].split()[1].encode() for each in cases]


def load(study, proof_id, *cases):
    given = [ProofCase(name, set_name, chat(*turns), "Yes.") for name, set_name, *turns in cases]
    named = study.admin, study.keys, study.owner, proof_id
    return add_cases(study.database, *named, lambda _: None, given)


async def rows(study, table):
    return await study.database.read(lambda tx: tx.execute(select(table)).all())


# The command's test takes a proof to its end on SQLite.
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_proof_is_funded_and_frozen_before_any_prompt_holds_a_final_case(study, file):
    proof_id, final = await study.launch(file, 3_000), order_numbers("final")
    study.models.respond = lambda call: simulated(call) if study.models.sent[1:] else 504
    assert (await study.work(proof_id)).blocker.code == "uncertain_call"
    run_ids = [row.subject_id for row in await rows(study, unresolved)]
    released = run_ids, Decision("release", "Not billed."), study.clock()
    await study.database.write(reconcile, OPERATOR, study.owner, *released)
    assert (await study.read(read_proof, proof_id)).blocker is None
    await wake_reconciled(study.database, [PROOF_JOB], study.clock())
    waiting = await study.work(proof_id)
    assert (waiting.state, waiting.blocker.code) == ("developing", "proof_budget_reached")
    assert (waiting.calibration.graded, waiting.final_sealed) == (REFERENCES, True)
    assert (waiting.calls.runs, waiting.calls.failed_runs) == (REFERENCES + 1, 1)
    assert await code_of(study.amend(proof_id, calibration_set_id=None)) == "proof_plan_immutable"
    assert await code_of(load(study, proof_id, ("late", "final", "?"))) == "proof_plan_immutable"

    await study.amend(proof_id, state="paused")
    asked = Continuation((await study.read(read_snapshot, proof_id)).snapshot_hash, 70_000)
    await study.write(continue_budget, proof_id, asked)
    caps = {"daily_cap_microusd": 100_000, "monthly_cap_microusd": 100_000}
    await study.amend(proof_id, state="enabled", **caps)
    freezes = []

    async def respond(call):
        if not any(number in call.body for number in final):
            return simulated(call)
        freezes.append((await study.database.read(load_proof, proof_id)).freeze)
        return 503

    study.models.respond = respond
    frozen = await study.work(proof_id)
    assert (frozen.state, frozen.blocker.code) == ("testing", "provider_busy")
    assert set(freezes) == {frozen.freeze} != {None}
    assert (frozen.development.comparison.requests, frozen.freeze.final_cases) == (8, 7)
    assert frozen.calls.runs == len(study.models.sent)
    assert {call.model for call in study.models.sent} == {MODEL}
    references = order_numbers("reference")
    assert not [
        c for c in study.models.sent[REFERENCES + 1 :] if any(n in c.body for n in references)
    ]

    await study.amend(proof_id, state="paused")
    blockers = (await study.read(read_snapshot, proof_id)).blockers
    assert [each.code for each in blockers] == ["review_started"]
    status = await study.read(read_policy, proof_id, study.clock())
    assert status.controlled_proof.freeze_hash == frozen.freeze.hash
    assert (status.enrolled_endpoint_id, status.releases.frozen) == (None, 0)

    await study.write(cancel_proof, proof_id)
    assert await rows(study, earmarks) == await rows(study, steps) == []
    unspent = study.database.read(
        check_unspent, study.admin, study.keys, study.owner, sample_file()
    )
    with pytest.raises(ConflictError, match=r"Line \d+: .* has used it as a final case"):
        await unspent


@embedded
async def test_a_proof_fails_its_final_test_if_the_skill_harms_other_cases(study, monkeypatch):
    proof_id = await study.launch(small_file(monkeypatch, side_effect=True))

    ended = await study.work(proof_id)

    place = study.admin, study.keys, study.owner, proof_id, study.clock()
    results = (await study.database.read(read_report, *place)).results
    assert (ended.state, ended.ending.code) == ("failed", "gates_failed")
    assert "severe_regressions" in [each.name for each in ended.final.gates if not each.passed]
    # Five are too many for the bar of 96, whatever the other cases do.
    assert [each.shortfall for each in results.values()].count("ungrounded") >= 5


async def test_nothing_can_read_review_or_send_a_sealed_case(study):
    proof_id = await study.create()
    policy = await study.amend(proof_id, state="enabled")
    await load(study, proof_id, ("hidden", "final", "The secret question"))
    (member_id,) = await study.database.read(members_of, proof_id, "final")
    place = study.admin, study.keys, study.owner, policy.endpoint_id, member_id, study.clock()
    with pytest.raises(MissingEvidenceError, match="sealed"):
        await study.database.read(inspect_content, *place)
    call = ModelCall(study.binding_id, "evaluation", MODEL, b"{}", (member_id,))
    with pytest.raises(MissingEvidenceError, match="sealed"):
        await study.workshop.calls.asker(payer_of(policy), "job")("step", call)
    review = Review("review", study.owner, proof_id, [member_id], None, study.clock())
    with pytest.raises(InvalidError, match="learning lane"):
        await study.database.write(begin_review, review)
    report = await study.database.read(read_report, *place[:3], proof_id, study.clock())
    assert member_id not in str(report)
    assert report.proof.blocker.code == "awaiting_cases"


@embedded
async def test_the_sets_stay_apart_within_a_proof_and_between_versions(study):
    one, other = await study.create(), await study.create()
    for each in (one, other):
        await study.amend(each, state="enabled")
    await load(study, one, ("d", "development", "Seen"), ("f", "final", "Hi", "Hello", "Sealed"))
    twenty = [(f"n{n}", "development", f"New {n}") for n in range(20)]
    for proof_id, cases, code in (
        (one, [("x", "final", "Seen")], "cases_overlap"),
        (one, [("x", "reference", "Hi", "Hello", "Sealed", "Well?", "More")], "cases_overlap"),
        (one, [("d", "final", "Other")], "cases_overlap"),
        (one, twenty, "too_many_cases"),
        (other, [("x", "final", "Seen")], "case_spent"),
        (other, [("x", "development", "Hi", "Hello", "Sealed")], "case_sealed"),
    ):
        assert await code_of(load(study, proof_id, *cases)) == code, cases
    for change in ({"grader_model": "gemini-2.5-pro"}, {"max_skill_bytes": 999}):
        assert await code_of(study.amend(one, **change)) == "proof_plan_immutable"

    await study.write(cancel_proof, one)
    reused = ("d", "development", "Seen"), ("f", "final", "Hi", "Hello", "Sealed")
    assert (await load(study, other, *reused)).cases == {
        "development": 1,
        "reference": 0,
        "final": 1,
    }


@embedded
async def test_a_grader_that_misses_a_label_fails_the_proof_and_spends_no_final_case(study, file):
    # The last reference's answer is right, so the grader will not find this fault.
    wrong = {"reference-100": file.labels["reference-100"] | {"source-support": "severe"}}
    proof_id = await study.launch(msgspec.structs.replace(file, labels=file.labels | wrong))
    ended = await study.work(proof_id)
    assert (ended.ending.code, ended.final_sealed) == ("grader_not_calibrated", True)
    assert "In source-support it found 1 of 2 severe failures." in ended.ending.message
    await study.database.read(check_unspent, study.admin, study.keys, study.owner, file)


@embedded
@pytest.mark.parametrize("code", ["model_mismatch", "evidence_withdrawn"])
async def test_another_model_or_a_lost_case_fails_the_proof(study, file, code):
    proof_id = await study.launch(file)
    if code == "model_mismatch":
        study.models.executed_by = lambda _: "gemini-3.7-flash"
    else:
        endpoint_id = (await study.database.read(load_proof, proof_id)).endpoint_id
        place = study.admin, study.keys, study.owner, endpoint_id
        await study.database.write(withdraw, *place, Target(None, "final-007", None, False))
    ended = await study.work(proof_id)
    assert (ended.state, ended.ending.code, ended.final_sealed) == ("failed", code, True)
    assert len(study.models.sent) <= REFERENCES * (code == "model_mismatch")
