"""Preflight: all of a launch's checks, and its price. It calls no model and writes nothing."""

import asyncio
import hmac
from collections.abc import Iterator, Mapping, Sequence

import msgspec
from sqlalchemy import Connection, select

from learning.evaluations.campaigns.agents import load_setups, revision_to_run
from learning.evaluations.campaigns.campaign import CampaignRequest, DataRole, Plan, load_campaign
from learning.evaluations.campaigns.conversation import request_sizes
from learning.evaluations.campaigns.drafts import Draft
from learning.evaluations.campaigns.faults import Contents, Fault, FaultsError
from learning.evaluations.campaigns.package import HARD_GATES
from learning.evaluations.campaigns.prompts import Setup
from learning.evaluations.campaigns.remediations import Remediation, load_remediation
from learning.evaluations.campaigns.tables import sessions, trajectories
from learning.policies.access import require_grant
from learning.policies.agents import AgentRevision, load_agent
from learning.policies.policy import find_enrolled_policy
from learning.policies.tariffs import Tariff, tariff_of
from ledger.accounts.actors import Actor
from ledger.accounts.endpoints import get_endpoint
from ledger.accounts.names import checked_name
from ledger.accounts.vault import MasterKeys, load_cipher
from ledger.database.engine import Database
from ledger.errors import ConflictError
from ledger.money import MICROUSD_PER_CREDIT, credits_of
from ledger.prices.cost import ESTIMATED_TEXT_BYTES_PER_TOKEN
from wire.usage import Demand


class CampaignPreflight(Plan, frozen=True):
    warnings: tuple[Fault, ...]


class Checked(msgspec.Struct, frozen=True):
    plan: Plan
    # These two have an item for each task.
    scenario_hashes: list[str]
    data_roles: list[DataRole]


class _Basis(msgspec.Struct, frozen=True):
    """All that the checks need from the database."""

    revision: AgentRevision
    endpoint_id: str
    tariff: Tariff
    # One for each arm that is asked for.
    setups: list[Setup]
    hash_key: bytes
    # For a backtest: its candidate, and by hash whether the source passed each of its scenarios.
    tested: Remediation | None
    source_results: dict[str, bool]


async def preflight_campaign(
    database: Database,
    actor: Actor,
    organization_id: str,
    keys: MasterKeys,
    draft: Draft,
    at_ms: int,
) -> CampaignPreflight:
    plan = (await check_draft(database, actor, organization_id, keys, draft, at_ms)).plan
    return CampaignPreflight(**msgspec.structs.asdict(plan), warnings=draft.contents.warnings)


async def check_draft(
    database: Database,
    actor: Actor,
    organization_id: str,
    keys: MasterKeys,
    draft: Draft,
    at_ms: int,
) -> Checked:
    """The work for each task is done in a thread, off the loop that serves model calls."""
    basis = await database.read(_load_basis, actor, organization_id, keys, draft, at_ms)
    return await asyncio.to_thread(_check_tasks, draft, basis)


def _load_basis(
    tx: Connection, actor: Actor, organization_id: str, keys: MasterKeys, draft: Draft, at_ms: int
) -> _Basis:
    actor.require_scope(organization_id, "evals:run")
    request = draft.request
    agent = load_agent(tx, organization_id, request.agent_id)
    require_grant(tx, organization_id)
    tested = None
    if request.policy_candidate_id is not None:
        tested = load_remediation(tx, organization_id, request.policy_candidate_id)
    revision = revision_to_run(tx, agent.id, tested)
    binding_id = get_endpoint(tx, actor, organization_id, agent.endpoint_id).binding_id
    tariff = tariff_of(tx, actor, organization_id, binding_id, revision.model, at_ms)
    _check_mode(tx, request, agent.endpoint_id, tariff)
    setups = load_setups(tx, keys, organization_id, revision, draft.contents.contract, tested)
    return _Basis(
        revision=revision,
        endpoint_id=agent.endpoint_id,
        tariff=tariff,
        setups=[setups[arm] for arm in request.arms],
        hash_key=load_cipher(tx, keys, organization_id).derive_key("campaign task"),
        tested=tested,
        source_results=_load_results(tx, tested.campaign_id) if tested else {},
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


def _load_results(tx: Connection, campaign_id: str) -> dict[str, bool]:
    """Tasks can share a scenario, which has passed only if all of them did."""
    primary_arm = load_campaign(tx, campaign_id).plan.primary_arm
    query = select(sessions.c.scenario_hash, trajectories.c.passed).join(trajectories)
    ours = trajectories.c.campaign_id == campaign_id, trajectories.c.arm == primary_arm
    rows = tx.execute(query.where(*ours)).all()
    failed = {row.scenario_hash for row in rows if not row.passed}
    return {row.scenario_hash: row.scenario_hash not in failed for row in rows}


def _check_tasks(draft: Draft, basis: _Basis) -> Checked:
    contents = draft.contents
    hashes = [_keyed_hash(basis.hash_key, task.scenario) for task in contents.tasks]
    test_revision = _keyed_hash(basis.hash_key, (contents.contract, contents.tasks))
    roles: list[DataRole] = ["source"] * len(hashes)
    if basis.tested is not None:
        basis.tested.require_testable(test_revision)
        roles = _backtest_roles(hashes, basis.source_results)
    credits = _maximum_credits(draft, basis.setups, basis.tariff)
    return Checked(_plan(draft, basis, test_revision, credits), hashes, roles)


def _backtest_roles(hashes: Sequence[str], passed: Mapping[str, bool]) -> list[DataRole]:
    """A scenario that the source campaign passed is a control. One that it failed is refused."""
    message = "The candidate was proposed from this scenario, so it is not held out."
    faults = [
        Fault(f"$.tasks[{index}].scenario", message)
        for index, each in enumerate(hashes)
        if passed.get(each) is False
    ]
    if all(each in passed for each in hashes):
        faults.append(Fault("$.tasks", "A backtest needs scenarios that its source did not have."))
    if faults:
        raise FaultsError(faults)
    return ["regression_control" if each in passed else "held_out" for each in hashes]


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


def _plan(draft: Draft, basis: _Basis, test_revision: str, credits: int) -> Plan:
    request, revision = draft.request, basis.revision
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
        endpoint_id=basis.endpoint_id,
        binding_id=basis.tariff.binding_id,
        funding=basis.tariff.funding,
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
    digest = hmac.digest(key, msgspec.json.encode(content, order="sorted"), "sha256")
    return f"sha256:{digest.hex()}"
