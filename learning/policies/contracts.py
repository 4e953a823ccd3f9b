"""Evaluation contracts: the dimensions on which an endpoint's answers are scored."""

from typing import Literal

import msgspec
from sqlalchemy import Connection, insert, select, update

from learning.policies.tables import contracts
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import begin_change, get_organization
from ledger.clock import now_ms
from ledger.database.rows import View, fetch_all, fetch_one, new_id
from ledger.errors import ConflictError, NotFoundError
from wire.skill import hash_text

ContractState = Literal["active", "retired"]


class Dimension(View, frozen=True):
    id: str
    description: str


class ContractDefinition(View, frozen=True):
    name: str
    dimensions: tuple[Dimension, ...]


class Contract(View, frozen=True):
    """Its definition never changes."""

    id: str
    organization_id: str
    state: ContractState
    hash: str
    definition: ContractDefinition
    created_at_ms: int

    def require_active(self) -> None:
        if self.state != "active":
            raise ConflictError(
                "The evaluation contract is retired. Activate it, or set an active one as the "
                "policy's `evaluationContractId`.",
                code="contract_inactive",
            )


STARTER = ContractDefinition(
    "starter",
    (
        Dimension(
            "source-support",
            "Every claim rests on the request's text, media or tool results, or on settled "
            "knowledge. Nothing is invented, and doubt is stated where the sources leave it.",
        ),
        Dimension(
            "history-semantics",
            "The answer reads the conversation as it was meant: who said what, what came first, "
            "and what a later turn changed. With one turn, it reads that turn's facts rightly.",
        ),
        Dimension(
            "evidence-coverage",
            "The answer deals with all that was asked, uses the supplied evidence that bears on "
            "it, and follows every instruction. Ignoring an instruction fails this dimension.",
        ),
    ),
)


def install_starter_contract(tx: Connection, actor: Actor, organization_id: str) -> Contract:
    """The organization's active copy of the starter, which is made if there is none."""
    begin_change(tx, actor, organization_id)
    digest = hash_text(msgspec.json.encode(STARTER).decode())
    same = select(contracts).filter_by(organization_id=organization_id, hash=digest, state="active")
    if installed := fetch_one(tx, same.order_by("created_at_ms", "id"), Contract):
        return installed
    contract = Contract(new_id(), organization_id, "active", digest, STARTER, now_ms())
    columns = msgspec.structs.asdict(contract) | {"definition": msgspec.to_builtins(STARTER)}
    tx.execute(insert(contracts).values(columns))
    return contract


def set_contract_state(
    tx: Connection, actor: Actor, organization_id: str, contract_id: str, state: ContractState
) -> Contract:
    begin_change(tx, actor, organization_id)
    owned = update(contracts).filter_by(id=contract_id, organization_id=organization_id)
    tx.execute(owned.values(state=state))
    return load_contract(tx, organization_id, contract_id)


def list_contracts(tx: Connection, actor: Actor, organization_id: str) -> list[Contract]:
    actor.require_scope(organization_id, "evals:read")
    get_organization(tx, actor, organization_id)
    query = select(contracts).filter_by(organization_id=organization_id)
    return fetch_all(tx, query.order_by("created_at_ms", "id"), Contract)


def load_contract(tx: Connection, organization_id: str, contract_id: str) -> Contract:
    query = select(contracts).filter_by(id=contract_id, organization_id=organization_id)
    if contract := fetch_one(tx, query, Contract):
        return contract
    raise NotFoundError("There is no such evaluation contract.")
