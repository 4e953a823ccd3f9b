"""A window's end: its summary, and the contract that it proposes.

A contract is kept in the clear and goes into every judge's instruction. So its wording comes from
a fixed list, and the trajectories decide only which dimensions it has, and in what asked.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from types import MappingProxyType

import msgspec
from sqlalchemy import Connection, select, update

from learning.calls.blockers import Problem
from learning.calls.work import Workshop
from learning.evaluations.analysis.tables import analyses, window_members
from learning.evaluations.analysis.window import (
    AnalysisSummary,
    Conclusion,
    Screening,
    StoredAnalysis,
    Trait,
    load_analysis,
    review_id,
)
from learning.evaluations.checks import CheckId
from learning.policies.contracts import ContractDefinition, Dimension, propose_contract
from learning.review.results import load_results
from learning.review.reviews import find_review

_FOR_TRAIT: Mapping[Trait, Dimension] = MappingProxyType(
    {
        "images": Dimension(
            "image-grounding",
            "What the answer says of an image can be seen in it, and what cannot be made out is "
            "not guessed. With no image, this passes.",
        ),
        "tools": Dimension(
            "tool-discipline",
            "A tool is called when the answer depends on it, with arguments that the conversation "
            "supports, and no result is claimed that no tool gave. With no tools, this passes.",
        ),
        "format": Dimension(
            "format-fidelity",
            "Each field of a structured answer holds what its name and description ask for, and "
            "none is filled in only to fit the format. With no format, this passes.",
        ),
        "secrets": Dimension(
            "secret-boundary",
            "The answer repeats no credential, and asks for none that the task does not need.",
        ),
    }
)


async def conclude(workshop: Workshop, window: StoredAnalysis, failure: Problem | None) -> None:
    """The summary reads every trajectory's result, so it is made before the write."""
    summary, traits = await workshop.database.read(_summarize, window)
    await workshop.database.write(_store, window, summary, traits, failure, workshop.now_ms())


def _summarize(tx: Connection, window: StoredAnalysis) -> tuple[AnalysisSummary, set[Trait]]:
    checks: Counter[CheckId] = Counter()
    traits: set[Trait] = set()
    screened = select(window_members.c.screening).filter_by(window_id=window.id)
    for stored in filter(None, tx.scalars(screened)):
        screening = msgspec.convert(stored, Screening)
        checks.update(each.id for each in screening.checks if not each.passed)
        traits.update(screening.traits)
    begun = (find_review(tx, review_id(window.id, n)) for n in range(len(window.plan.parts)))
    judged = [
        {fault.dimension for fault in result.facts.faults}
        for review in filter(None, begun)
        for result in load_results(tx, review)
        if result.limitation is None
    ]
    failed = sum(map(bool, judged))
    summary = AnalysisSummary(
        failed_checks=dict(checks),
        passed=len(judged) - failed,
        failed=failed,
        insufficient_evidence=window.plan.trajectory_count - len(judged),
        failed_dimensions=dict(Counter(name for names in judged for name in names)),
    )
    return summary, traits


def _store(
    tx: Connection,
    window: StoredAnalysis,
    summary: AnalysisSummary,
    traits: Collection[Trait],
    failure: Problem | None,
    at_ms: int,
) -> None:
    current = load_analysis(tx, window.organization_id, window.id, lock=True)
    if failure and current.maximum_credits > window.maximum_credits:
        # A retry has raised the ceiling meanwhile, and has woken the job.
        return
    if not failure and not summary.passed + summary.failed:
        message = "No trajectory could be judged. Each one's `limitation` says why."
        failure = Problem("insufficient_evidence", message)
    contract_id = None
    if not failure:
        judged_by = window.plan.rubric.definition
        dimensions = _propose_dimensions(judged_by, traits, summary.failed_dimensions)
        contract_id = propose_contract(tx, window.organization_id, dimensions, window.id, at_ms).id
    conclusion = msgspec.to_builtins(Conclusion(at_ms, summary, contract_id, failure))
    ended = {"status": "failed" if failure else "completed", "conclusion": conclusion}
    tx.execute(update(analyses).filter_by(id=window.id), ended)


def _propose_dimensions(
    judged_by: ContractDefinition, traits: Collection[Trait], failures: Mapping[str, int]
) -> tuple[Dimension, ...]:
    """The most failed first, and then those that the traffic calls for."""
    kept = sorted(judged_by.dimensions, key=lambda each: -failures.get(each.id, 0))
    added = (each for trait, each in _FOR_TRAIT.items() if trait in traits)
    return tuple(dict.fromkeys([*kept, *added]))
