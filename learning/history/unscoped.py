"""The kinds that belong to the whole company, and have no evidence of their own."""

from collections.abc import Iterator

import msgspec

from learning.history.pages import Unverified
from learning.history.selections import ResourceKind, ResourceSelection
from learning.history.walks import (
    AnyRow,
    CatalogEntry,
    Company,
    Details,
    Resource,
    Search,
    title_of,
)
from learning.policies.agents import Agent
from learning.policies.contracts import Contract
from learning.policies.policy import Policy
from learning.policies.tables import agents, contracts, policies


class PolicyDetails(Details, frozen=True, tag="policy"):
    record: Policy


class ExecutorDetails(Details, frozen=True, tag="executor"):
    record: Agent


class ContextDetails(Details, frozen=True, tag="context"):
    record: Contract


def walk_policies(company: Company, search: Search) -> Iterator[Unverified[Resource]]:
    return company.newest(policies, search, _policy)


def walk_executors(company: Company, search: Search) -> Iterator[Unverified[Resource]]:
    return company.newest(agents, search, _executor)


def walk_contexts(company: Company, search: Search) -> Iterator[Unverified[Resource]]:
    return company.newest(contracts, search, _context)


class _Registered(Resource):
    def __init__(self, kind: ResourceKind, row: AnyRow, name: str, details: Details) -> None:
        self._details = details
        resource, revision = ResourceSelection(kind, row.id), getattr(row, "revision", None)
        self.entry = CatalogEntry(
            resource, title_of(name), "registered", revision, row.created_at_ms
        )

    def details(self) -> Details:
        return self._details


def _policy(_: Company, row: AnyRow) -> Resource:
    policy = msgspec.convert(row, Policy, from_attributes=True)
    return _Registered("policy", row, policy.config.name, PolicyDetails(policy))


def _executor(_: Company, row: AnyRow) -> Resource:
    agent = msgspec.convert(row, Agent, from_attributes=True)
    return _Registered("executor", row, agent.name, ExecutorDetails(agent))


def _context(_: Company, row: AnyRow) -> Resource:
    contract = msgspec.convert(row, Contract, from_attributes=True)
    return _Registered("context", row, contract.definition.name, ContextDetails(contract))
