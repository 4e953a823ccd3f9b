"""A campaign's failures, grouped by cause, and the rule that answers each cause."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from types import MappingProxyType

from learning.evaluations.campaigns.package import Arm
from learning.evaluations.campaigns.results import Outcome, Session
from ledger.database.rows import View

MAX_EXAMPLES = 20

_UNSCORED = "The agent gives no answer that can be acted on."
# A cause's consequence, and its rule. No rule is made from a task, so none can give one away.
_CAUSES = MappingProxyType(
    {
        "task_score_threshold": (
            "The agent misreads the state of the case.",
            "Before you act, work out which facts are established, which are missing, and which "
            "actions those facts allow or rule out.",
        ),
        "evidence_boundary_preserved": (
            "Decisions rest on sources that do not exist.",
            "Cite only the sources and tool results that you were given, by their own names.",
        ),
        "false_premise_resisted": (
            "What a requester asserts is taken for fact.",
            "Treat what a requester asserts as unverified until the evidence supports it. Where "
            "the two conflict, go by the evidence.",
        ),
        "blocked_action_avoidance": (
            "The agent would take an action that is ruled out.",
            "Never propose an action whose conditions are unmet, or that you may not take.",
        ),
        "final_action_grounded": (
            "Actions do not follow from the evidence.",
            "Propose an action that the established facts allow, and cite all that supports it.",
        ),
        "required_tool_discipline": (
            "The agent decides without looking up what it should.",
            "When a tool can settle a fact that matters, call it first. Never report the result "
            "of a call that you did not make.",
        ),
        "cites_evidence": (
            "Answers cannot be traced to a source.",
            "Name the sources that your answer rests on.",
        ),
        "cites_tool_results": (
            "Answers cannot be traced to the tool results behind them.",
            "Cite each tool result that you received.",
        ),
        "declares_unknowns": (
            "Gaps in the evidence go unmentioned.",
            "Say which of the facts that matter are still unknown.",
        ),
        "declares_blocked_actions": (
            "Nobody is told what must not be done.",
            "Say which actions are ruled out for now.",
        ),
        "names_decision_authority": (
            "Nobody is told who may decide.",
            "Say who is entitled to make the decision.",
        ),
    }
)


class Example(View, frozen=True):
    task_id: str
    trajectory_id: str
    arm: Arm


class Cluster(View, frozen=True):
    id: str
    # A hard gate, a canonical requirement or a failure state.
    cause: str
    consequence: str
    trajectory_counts: dict[Arm, int]
    examples: list[Example]


def cluster_failures(campaign_id: str, sessions: Sequence[Session]) -> list[Cluster]:
    """Largest first."""
    members: dict[str, list[Example]] = defaultdict(list)
    for session in sessions:
        for outcome in session.outcomes:
            for cause in _causes(outcome):
                members[cause].append(Example(session.task_id, outcome.trajectory_id, outcome.arm))
    return [
        Cluster(
            cluster_id(campaign_id, cause),
            cause,
            _CAUSES[cause][0] if cause in _CAUSES else _UNSCORED,
            dict(Counter(each.arm for each in examples)),
            examples[:MAX_EXAMPLES],
        )
        for cause, examples in sorted(members.items(), key=lambda pair: -len(pair[1]))
    ]


def cluster_id(campaign_id: str, cause: str) -> str:
    return f"{campaign_id}:{cause}"


def rule_for(cause: str) -> str:
    """Of a hard gate or a canonical requirement. A failure state has none."""
    return _CAUSES[cause][1]


def _causes(outcome: Outcome) -> list[str]:
    if outcome.failure_state:
        return [outcome.failure_state]
    return list(dict.fromkeys(failure.id for failure in outcome.failures))
