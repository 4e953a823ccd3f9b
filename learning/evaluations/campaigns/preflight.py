"""Preflight: all of a launch's checks, and its price. It calls no model and writes nothing."""

import hmac
from collections.abc import Iterator, Sequence

import msgspec
from sqlalchemy import Connection, select

from learning.evaluations.campaigns.arms import load_setups
from learning.evaluations.campaigns.campaign import CampaignRequest, DataRole, Plan, load_campaign
from learning.evaluations.campaigns.conversation import request_sizes
from learning.evaluations.campaigns.faults import Contents, Fault, FaultsError, read_contents
from learning.evaluations.campaigns.package import HARD_GATES, ArmComparison
from learning.evaluations.campaigns.prompts import Setup
from learning.evaluations.campaigns.remediations import Remediation, load_remediation
from learning.evaluations.campaigns.tables import sessions, trajectories
from learning.policies.access import require_grant
from learning.policies.agents import AgentRevision, find_revision, load_agent
from learning.policies.policy import find_enrolled_policy
from learning.policies.tariffs import Tariff, tariff_of
from ledger.accounts.actors import Actor
from ledger.accounts.endpoints import get_endpoint
from ledger.accounts.names import checked_name
from ledger.accounts.vault import MasterKeys, load_cipher
from ledger.database.rows import View
from ledger.errors import ConflictError
from ledger.money import MICROUSD_PER_CREDIT, credits_of
from ledger.prices.cost import ESTIMATED_TEXT_BYTES_PER_TOKEN
from wire.usage import Demand


class Draft(msgspec.Struct, frozen=True):
    """A request that is sound as far as can be told with no database."""

    request: CampaignRequest
    contents: Contents


class CampaignPreflight(Plan, frozen=True):
    warnings: tuple[Fault, ...]


class Checked(View, frozen=True):
    plan: Plan
    # For each task.
    scenario_hashes: list[str]
    data_roles: list[DataRole]


def read_draft(request: CampaignRequest) -> Draft:
    """A large package takes a moment, so a server calls this in a thread."""
    place = "$.evaluationContract"
    return draft_of(request, read_contents(request.evaluation_contract, request.tasks, place))


def draft_of(request: CampaignRequest, contents: Contents) -> Draft:
    if faults := list(_request_faults(request, contents.contract.comparison)):
        raise FaultsError(faults)
    return Draft(request, contents)


def preflight_campaign(
    tx: Connection, actor: Actor, organization_id: str, keys: MasterKeys, draft: Draft, at_ms: int
) -> CampaignPreflight:
    plan = check_draft(tx, actor, organization_id, keys, draft, at_ms).plan
    return CampaignPreflight(**msgspec.structs.asdict(plan), warnings=draft.contents.warnings)


def check_draft(
    tx: Connection, actor: Actor, organization_id: str, keys: MasterKeys, draft: Draft, at_ms: int
) -> Checked:
    actor.require_scope(organization_id, "evals:run")
    request, contents = draft.request, draft.contents
    agent = load_agent(tx, organization_id, request.agent_id)
    require_grant(tx, organization_id)
    tested = None
    if request.policy_candidate_id is not None:
        tested = load_remediation(tx, organization_id, request.policy_candidate_id)
    revision = _revision_to_run(tx, agent.id, tested)
    binding_id = get_endpoint(tx, actor, organization_id, agent.endpoint_id).binding_id
    tariff = tariff_of(tx, actor, organization_id, binding_id, revision.model, at_ms)
    _check_mode(tx, request, agent.endpoint_id, tariff)

    key = load_cipher(tx, keys, organization_id).derive_key("campaign task")
    hashes = [_keyed_hash(key, task.scenario) for task in contents.tasks]
    test_revision = _keyed_hash(key, (contents.contract, contents.tasks))
    roles: list[DataRole] = ["source"] * len(hashes)
    if tested is not None:
        tested.require_testable(test_revision)
        roles = _backtest_roles(tx, tested, hashes)
    setups = load_setups(tx, keys, organization_id, revision, contents.contract, tested)
    credits = _maximum_credits(draft, [setups[arm] for arm in request.arms], tariff)
    plan = _plan(draft, revision, agent.endpoint_id, tariff, test_revision, credits)
    return Checked(plan, hashes, roles)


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


def _revision_to_run(tx: Connection, agent_id: str, tested: Remediation | None) -> AgentRevision:
    """A backtest runs the revision that failed, so that a pass is the candidate's doing."""
    source = tested and load_campaign(tx, tested.campaign_id).plan
    if source and source.agent_id != agent_id:
        raise ConflictError("The candidate was proposed for another agent.", code="agent_mismatch")
    if revision := find_revision(tx, agent_id, source.agent_revision if source else None):
        return revision
    raise ConflictError(
        "The agent has no model yet. Give it a revision, with `dharma-gateway agent revise` or "
        "a POST to its `/revisions`.",
        code="agent_not_runnable",
    )


def _check_mode(tx: Connection, request: CampaignRequest, endpoint_id: str, tariff: Tariff) -> None:
    if request.integration_mode == "migrate_to_dharma_managed":
        if tariff.funding != "managed":
            raise ConflictError(
                "migrate_to_dharma_managed needs an agent whose endpoint has a managed binding.",
                code="endpoint_not_managed",
            )
    elif find_enrolled_policy(tx, endpoint_id):
        raise ConflictError(
            "A learning policy enrols the agent's endpoint, so it is production's. "
            "observe_existing_runtime needs an agent on a separate endpoint.",
            code="endpoint_not_isolated",
        )


def _backtest_roles(tx: Connection, tested: Remediation, hashes: list[str]) -> list[DataRole]:
    """A scenario that the source campaign passed is a control. One that it failed is refused."""
    primary = load_campaign(tx, tested.campaign_id).plan.evaluation_contract.comparison.primary_arm
    query = select(sessions.c.scenario_hash, trajectories.c.passed).join(trajectories)
    ours = trajectories.c.campaign_id == tested.campaign_id, trajectories.c.arm == primary
    seen = tx.execute(query.where(*ours)).all()
    known = {row.scenario_hash for row in seen}
    failed = {row.scenario_hash for row in seen if not row.passed}
    message = "The candidate was proposed from this scenario, so it is not held out."
    faults = [
        Fault(f"$.tasks[{index}].scenario", message)
        for index, each in enumerate(hashes)
        if each in failed
    ]
    if known.issuperset(hashes):
        faults.append(Fault("$.tasks", "A backtest needs scenarios that its source did not have."))
    if faults:
        raise FaultsError(faults)
    return ["regression_control" if each in known else "held_out" for each in hashes]


def _maximum_credits(draft: Draft, setups: Sequence[Setup], tariff: Tariff) -> int:
    """Every call that could be made, each at its worst case."""
    limits, price = draft.contents.contract.operational_criteria, tariff.price
    input_limit = min(limits.max_input_tokens or price.input_token_limit, price.input_token_limit)
    total_microusd, faults = 0, list(_tool_faults(draft.contents, setups[0]))
    for index, task in enumerate(draft.contents.tasks):
        sizes = [request_sizes(setup, task.scenario, task.tool_fixtures) for setup in setups]
        if (tokens := sizes[0][0] // ESTIMATED_TEXT_BYTES_PER_TOKEN) > input_limit:
            message = f"Its prompt has about {tokens} tokens, and the limit is {input_limit}."
            faults.append(Fault(f"$.tasks[{index}].scenario", message))
        total_microusd += sum(
            tariff.worst_case_microusd(
                Demand(text_bytes=size, max_output_tokens=limits.max_output_tokens)
            )
            for arm in sizes
            for size in arm
        )
    if faults:
        raise FaultsError(faults)
    credits, allowed = credits_of(total_microusd), draft.request.maximum_credits
    if allowed is not None and credits > allowed:
        raise ConflictError(
            f"The campaign could cost {credits} credits, and {allowed} are authorized.",
            code="credits_not_authorized",
        )
    return credits


def _tool_faults(contents: Contents, setup: Setup) -> Iterator[Fault]:
    held = {tool.name for tool in setup.tools}
    for index, task in enumerate(contents.tasks):
        for number, tool in enumerate(task.tool_expectations.should_call_or_reference):
            if tool not in held:
                place = f"$.tasks[{index}].tool_expectations.should_call_or_reference[{number}]"
                yield Fault(place, "It is not one of the agent's registered tool adapters.")


def _plan(
    draft: Draft,
    revision: AgentRevision,
    endpoint_id: str,
    tariff: Tariff,
    test_revision: str,
    credits: int,
) -> Plan:
    request = draft.request
    return Plan(
        name=checked_name(request.name),
        description=request.description,
        topic_category=request.topic_category,
        package_id=request.package_id,
        product_scope="evaluation_runs",
        integration_mode=request.integration_mode,
        evidence_class="evaluation_evidence",
        agent_id=revision.agent_id,
        agent_revision=revision.revision,
        model=revision.model,
        endpoint_id=endpoint_id,
        binding_id=tariff.binding_id,
        funding=tariff.funding,
        task_count=len(request.tasks),
        trajectory_count=len(request.tasks) * len(request.arms),
        arms=request.arms,
        hard_gates=HARD_GATES,
        evaluation_contract=draft.contents.contract,
        test_revision=test_revision,
        policy_candidate_id=request.policy_candidate_id,
        maximum_credits=credits,
        maximum_microusd=credits * MICROUSD_PER_CREDIT,
    )


def _keyed_hash(key: bytes, content: object) -> str:
    """With no key, a reader could test guesses at the hidden truth against it."""
    return (
        "sha256:"
        + hmac.new(key, msgspec.json.encode(content, order="sorted"), "sha256").hexdigest()
    )
