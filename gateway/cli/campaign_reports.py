"""A campaign's result as a person reads it: a summary for the terminal, and a Markdown report."""

import re
from collections.abc import Iterable, Iterator, Sequence

from gateway.cli.text import counted, printable, table
from learning.evaluations.campaigns.catalog import Campaign, CampaignReport
from learning.evaluations.campaigns.results import Outcome
from ledger.money import format_usd

_ARM_HEADER = ("Arm", "Passed", "Failed", "Unscored")


def summary(report: CampaignReport) -> Iterator[str]:
    campaign = report.campaign
    yield from table(_ARM_HEADER, _arm_rows(campaign))
    if report.clusters:
        yield ""
        rows = ((c.cause, sum(c.trajectory_counts.values())) for c in report.clusters)
        yield from table(("cause", "trajectories"), rows)
    yield ""
    if report.remediation:
        yield f"Remediation candidate {report.remediation.id} is {report.remediation.state}."
    if campaign.blocker:
        yield f"It is waiting: {campaign.blocker.message}"
    yield f"Campaign {campaign.id} is {campaign.status}, and cost {_cost(campaign)}."
    yield f"Release decision: {campaign.release_decision or 'none'}."


def markdown(report: CampaignReport) -> str:
    return "\n".join(_markdown_lines(report)) + "\n"


def _markdown_lines(report: CampaignReport) -> Iterator[str]:
    campaign = report.campaign
    yield f"# Campaign {_code(campaign.name)}: {campaign.release_decision or 'no decision'}"
    facts = (
        ("Campaign", f"{campaign.id}, {campaign.status}"),
        ("Agent", f"{campaign.agent_id}, revision {campaign.agent_revision}"),
        ("Model", _code(campaign.model)),
        ("Primary arm", campaign.primary_arm),
        ("Test revision", campaign.test_revision),
        ("Cost", _cost(campaign)),
        ("Evidence", "Evaluation evidence, not production telemetry"),
    )
    yield from _table(("", ""), facts)
    yield from _table(_ARM_HEADER, _arm_rows(campaign))
    if report.clusters:
        yield "\n## Failure clusters"
        clusters = (
            (c.cause, c.consequence, *(c.trajectory_counts.get(arm, 0) for arm in campaign.arms))
            for c in report.clusters
        )
        yield from _table(("Cause", "Consequence", *campaign.arms), clusters)
    if remediation := report.remediation:
        yield f"\n## Remediation candidate\n\n{remediation.id} is {remediation.state}.\n"
        yield remediation.text
    yield "\n## Tasks"
    tasks = (
        (_code(session.task_id), session.data_role, *map(_outcome, session.outcomes))
        for session in report.sessions
    )
    yield from _table(("Task", "Data", *campaign.arms), tasks)


def _arm_rows(campaign: Campaign) -> list[tuple[str, int, int, int]]:
    return [(each.arm, each.passed, each.failed, each.unscored) for each in campaign.results]


def _cost(campaign: Campaign) -> str:
    cost = f"{counted(campaign.cost_credits, 'credit')} ({format_usd(campaign.cost_microusd)})"
    uncertain_microusd = campaign.uncertain_microusd
    return (
        f"{cost}, with {format_usd(uncertain_microusd)} uncertain" if uncertain_microusd else cost
    )


def _outcome(outcome: Outcome) -> str:
    if outcome.passed is None:
        return outcome.status
    if outcome.passed:
        return f"pass, {outcome.task_score:g}%"
    reasons = outcome.failure_state or " ".join(each.reason for each in outcome.failures)
    return f"**fail**: {reasons}"


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    yield ""
    for row in (header, ["---"] * len(header), *rows):
        yield f"| {' | '.join(map(str, row))} |"


def _code(text: str) -> str:
    """A user's text as a code span, in which nothing is markup and no bar ends a cell."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    escaped = re.sub(r"(\\*)\|", r"\1\1\\|", printable(text))
    return f"{fence} {escaped} {fence}" if len(fence) > 1 else f"`{escaped}`"
