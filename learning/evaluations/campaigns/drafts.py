"""A draft: a request or a package that is sound as far as can be told with no database."""

from collections.abc import Iterator

import msgspec

from learning.evaluations.campaigns.campaign import CampaignRequest
from learning.evaluations.campaigns.faults import Contents, Fault, FaultsError, read_contents
from learning.evaluations.campaigns.package import ArmComparison, PackageFile
from ledger.accounts.names import MAX_NAME_LENGTH


class Draft(msgspec.Struct, frozen=True):
    request: CampaignRequest
    contents: Contents


def read_draft(request: CampaignRequest) -> Draft:
    """A large package takes a moment, so a server calls this in a thread."""
    place = "$.evaluationContract"
    return _draft_of(request, read_contents(request.evaluation_contract, request.tasks, place))


def check_package(package: PackageFile) -> Contents:
    return read_contents(package.evaluation_contract, package.tasks, "$.evaluation_contract")


def draft_package(
    package: PackageFile,
    contents: Contents,
    agent_id: str,
    candidate_id: str | None = None,
    maximum_credits: int | None = None,
) -> Draft:
    """It runs the arms that the package's comparison names."""
    comparison = contents.contract.comparison
    request = CampaignRequest(
        name=package.package_id[:MAX_NAME_LENGTH],
        agent_id=agent_id,
        arms=tuple(arm for arm in (comparison.baseline_arm, comparison.primary_arm) if arm),
        evaluation_contract=package.evaluation_contract,
        tasks=package.tasks,
        package_id=package.package_id,
        description=package.description or "",
        policy_candidate_id=candidate_id,
        maximum_credits=maximum_credits,
    )
    return _draft_of(request, contents)


def _draft_of(request: CampaignRequest, contents: Contents) -> Draft:
    if faults := list(_request_faults(request, contents.contract.comparison)):
        raise FaultsError(faults)
    return Draft(request, contents)


def _request_faults(request: CampaignRequest, comparison: ArmComparison) -> Iterator[Fault]:
    arms, held_out = set(request.arms), "held_out_backtest" in request.arms
    if len(arms) < len(request.arms):
        yield Fault("$.arms", "An arm is listed twice.")
    if held_out and len(arms) > 1:
        yield Fault("$.arms", "held_out_backtest runs alone.")
    for arm in (comparison.primary_arm, comparison.baseline_arm):
        if arm and arm not in arms:
            yield Fault("$.arms", f"The contract's comparison needs {arm}.")
    if held_out != (request.policy_candidate_id is not None):
        message = "A held_out_backtest names its remediation candidate, and no other arm does."
        yield Fault("$.policyCandidateId", message)
    if request.automation_mode:
        message = "A campaign runs once. To review every 100 requests, enable a learning policy."
        yield Fault("$.automationMode", message)
