"""The release rules' `Trials`, over stored requests and paid calls."""

import statistics
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from fractions import Fraction
from typing import Literal, TypeVar

import msgspec
from sqlalchemy import Connection, select

from learning.calls.model import Answer, Ask, ModelCall, UncertainCallError, WaitingError
from learning.calls.work import CONCURRENT_STEPS, Workshop, gather
from learning.evidence.members import Member, MissingEvidenceError
from learning.evidence.places import locate_members
from learning.judges.cases import Case, output_of
from learning.judges.grading import Grade, grade
from learning.judges.judge import Judge
from learning.judges.stored import CaseOpener
from learning.judges.validity import check_validity
from learning.release.comparison import Pair, grade_pairs, replay_pairs, summarize
from learning.release.echoes import Echoes
from learning.release.receipts import ArmResult, PairRecord
from learning.release.release import Phase
from learning.release.replay import replay
from learning.release.trials import VOTES, Arm, Marks, Output, grade_alone
from learning.skills.lineup import Lineup
from ledger.runs.tables import runs
from wire.scope import shape_of

T = TypeVar("T")
R = TypeVar("R")

_ARMS: tuple[Arm, Arm] = ("baseline", "candidate")


class TrialSetup(msgspec.Struct, frozen=True):
    """What is compared, on whose stored requests, and who judges."""

    organization_id: str
    judge: Judge
    # With none, nothing is replayed.
    generation_binding_id: str | None
    # The baseline arm gets what this lineup would serve for the request.
    baseline: Lineup
    candidate_text: str


class _Opened(msgspec.Struct, frozen=True):
    member: Member
    case: Case
    serving_microusd: int


class PaidTrials:
    """One run of a job. A case is a member's id."""

    def __init__(self, workshop: Workshop, ask: Ask, setup: TrialSetup) -> None:
        self._workshop, self._paid_ask, self._setup = workshop, ask, setup
        self.dimensions = setup.judge.dimension_ids
        baseline_texts = (skill.text for skill in setup.baseline.by_revision().values())
        # Both arms have it, so showing it to the grader gives neither away.
        self._manual_text = manual.text if (manual := setup.baseline.manual) else ""
        self._echoes = Echoes([setup.candidate_text, *baseline_texts], self._manual_text)
        # The latest few, since a request can be megabytes.
        self._opened: dict[str, _Opened] = {}
        self._replays: dict[tuple[str, Arm, int], tuple[Output, Answer]] = {}
        # By case and digest. None is the reply that was served.
        self._replies: dict[tuple[str, str | None], bytes | None] = {}
        # By case and digest, and then by vote.
        self._grades: dict[tuple[str, str | None], dict[int, Grade]] = defaultdict(dict)
        # By run id.
        self._costs: dict[str, int] = {}
        # By category.
        self.largest_calls: dict[str, ModelCall] = {}
        self.unreadable: set[str] = set()
        # The cases whose very first grade ended uncertain, so that nothing is known of them.
        self.ungraded: set[str] = set()

    async def replay(self, case: str, arm: Arm, draw: int) -> Output:
        if (case, arm, draw) not in self._replays:
            setup, opened = self._setup, await self._open(case)
            binding_id = require_generation_binding(setup.generation_binding_id)
            request = opened.case.request
            baseline = setup.baseline.released_for(shape_of(opened.member.model, request))
            texts = {
                "candidate": setup.candidate_text,
                "baseline": baseline.text if baseline else None,
            }
            step = f"{case}/{arm}/{draw}"
            answer = await replay(
                self._ask, step, binding_id, opened.member, request, texts[arm], draw
            )
            replayed = opened.case.answered(answer.http_status, answer.body)
            output = await _output(replayed, answer.cost_microusd, answer.duration_ms)
            self._replies[case, output.digest] = answer.body
            self._replays[case, arm, draw] = output, answer
        return self._replays[case, arm, draw][0]

    async def served(self, case: str) -> Output:
        opened = await self._open(case)
        output = await _output(opened.case, opened.serving_microusd, 0)
        self._replies[case, output.digest] = None
        return output

    async def grade(self, case: str, output: Output, vote: int) -> Marks:
        votes = self._grades[case, output.digest]
        if vote not in votes:
            shown = (await self._open(case)).case
            if (reply := self._replies[case, output.digest]) is not None:
                shown = shown.answered(200, reply)
            # The step's name seeds the grader, so it names the answer and not its arm.
            step, blind = f"{case}/{output.digest}", self._echoes.removed_from(shown)
            try:
                votes[vote] = await grade(self._ask, step, self._setup.judge, blind, vote)
            except UncertainCallError:
                if vote == 0:
                    self.ungraded.add(case)
                raise
        cost_microusd = sum(self._costs[each] for each in votes[vote].run_ids)
        return marks_of(votes[vote], self.dimensions, cost_microusd)

    async def each(self, job: Callable[[T], Awaitable[R]], items: Sequence[T]) -> list[R]:
        return await gather(job(item) for item in items)

    def mean_grade_microusd(self) -> float:
        grades = [each for votes in self._grades.values() for each in votes.values()]
        costs = [sum(self._costs[run_id] for run_id in each.run_ids) for each in grades]
        return statistics.fmean(costs or [0])

    async def records(self, phase: Phase, *, graded: bool = True) -> list[PairRecord]:
        """Each draw in which both arms were replayed. It asks only for what has been bought."""
        draws = sorted({(draw, case) for case, arm, draw in self._replays if arm == "baseline"})
        pairs = await replay_pairs(self, [case for draw, case in draws if not draw])
        pairs = await grade_pairs(self, pairs) if graded else pairs
        records = [self._record(phase, pair, 0) for pair in pairs]
        for draw, case in draws:
            if draw and (case, "candidate", draw) in self._replays:
                before, after = [await self.replay(case, arm, draw) for arm in _ARMS]
                one, other = [await self._bought(case, each, draw) for each in (before, after)]
                marks = (one, other) if one and other else None
                records.append(self._record(phase, Pair(case, before, after, marks), draw))
        return records

    async def _bought(self, case: str, output: Output, draw: int) -> Marks | None:
        is_graded = output.failed or draw * VOTES in self._grades[case, output.digest]
        return await grade_alone(self, case, output, draw) if is_graded else None

    def _record(self, phase: Phase, pair: Pair, draw: int) -> PairRecord:
        before, after = pair.marks or (None, None)
        return PairRecord(
            member_id=pair.case,
            phase=phase,
            draw=draw,
            baseline=self._result(pair.case, "baseline", draw, before),
            candidate=self._result(pair.case, "candidate", draw, after),
            outcome=_outcome(pair, self.dimensions),
        )

    def _result(self, case: str, arm: Arm, draw: int, marks: Marks | None) -> ArmResult:
        output, answer = self._replays[case, arm, draw]
        votes = self._grades[case, output.digest]
        own = [votes[vote] for vote in sorted(votes) if vote // VOTES == draw]
        scores = [None if each is None else float(each) for each in marks.scores] if marks else []
        known = [score for score in scores if score is not None]
        return ArmResult(
            replay_run_id=answer.run_id,
            grade_run_ids=tuple(run_id for each in own for run_id in each.run_ids),
            failed=output.failed,
            schema_valid=output.schema_valid,
            scores=dict(zip(self.dimensions, scores, strict=True)) if marks else None,
            utility=statistics.fmean(known) if known else None,
            severe=bool(marks and marks.severe),
            cost_microusd=answer.cost_microusd if answer.http_status == 200 else None,
            latency_ms=answer.duration_ms or None,
        )

    async def _ask(self, step: str, call: ModelCall) -> Answer:
        answer = await self._paid_ask(step, call)
        self._costs[answer.run_id] = answer.cost_microusd
        if len(call.body) >= len(self.largest_calls.get(call.category, call).body):
            self.largest_calls[call.category] = call
        return answer

    async def _open(self, case: str) -> _Opened:
        try:
            opened = self._opened.pop(case, None)
            opened = opened or await self._workshop.database.read(self._read, case)
        except MissingEvidenceError:
            self.unreadable.add(case)
            raise
        self._opened[case] = opened
        if len(self._opened) > 2 * CONCURRENT_STEPS:
            del self._opened[next(iter(self._opened))]
        return opened

    def _read(self, tx: Connection, case: str) -> _Opened:
        workshop, owner = self._workshop, self._setup.organization_id
        endpoint_id, member = locate_members(tx, owner, [case], workshop.now_ms())[case]
        cost_microusd = tx.scalar(select(runs.c.settled_microusd).filter_by(id=case))
        stored = CaseOpener(tx, workshop, owner, endpoint_id).open(member, self._manual_text)
        return _Opened(member, stored, cost_microusd or 0)


def marks_of(given: Grade, dimensions: Sequence[str], cost_microusd: int = 0) -> Marks:
    marks = [given.marks.get(dimension) for dimension in dimensions]
    scores = tuple(mark.score if mark else None for mark in marks)
    return Marks(scores, any(mark.severe for mark in marks if mark), cost_microusd)


def require_generation_binding(binding_id: str | None) -> str:
    if binding_id is None:
        message = "With no generation binding, no request can be replayed."
        raise WaitingError("generation_binding_missing", message)
    return binding_id


async def _output(case: Case, cost_microusd: int, duration_ms: int) -> Output:
    said = output_of(case)
    digest = said.digest if said else None
    cut_short = said is not None and said.finish_reason != "STOP"
    return Output(digest, await check_validity(case), cost_microusd, duration_ms, cut_short)


def _outcome(
    pair: Pair, dimensions: Sequence[str]
) -> Literal["win", "tie", "loss", "severe_regression", "incomparable"]:
    alone = summarize([pair], dimensions)
    change: Fraction | None = alone.improvement.mean
    if alone.severe_regressions:
        return "severe_regression"
    if change is None:
        return "incomparable"
    return "win" if change > 0 else "loss" if change < 0 else "tie"
