"""Evaluation contracts: the dimensions on which an endpoint's answers are scored."""

from types import MappingProxyType
from typing import Literal

import msgspec
from sqlalchemy import Connection, insert, select, update

from learning.policies.tables import contracts
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import begin_change, get_organization
from ledger.accounts.tables import organizations
from ledger.clock import now_ms
from ledger.database.rows import View, fetch_all, fetch_one, new_id
from ledger.errors import ConflictError, NotFoundError
from wire.skill import hash_text

ContractState = Literal["proposed", "active", "rejected", "retired"]

# The states that an admin can put a contract in, and those that each can follow.
_EARLIER_STATES = MappingProxyType(
    {"active": ("proposed", "retired"), "rejected": ("proposed",), "retired": ("active",)}
)


class Dimension(View, frozen=True):
    id: str
    description: str


class ContractDefinition(View, frozen=True):
    name: str
    dimensions: tuple[Dimension, ...]

    @property
    def hash(self) -> str:
        return hash_text(msgspec.json.encode(self).decode())


class Contract(View, frozen=True):
    """Its definition never changes."""

    id: str
    organization_id: str
    state: ContractState
    hash: str
    definition: ContractDefinition
    created_at_ms: int
    # Of a proposal: its number in the organization, and the analysis window that made it.
    version: int | None = None
    window_id: str | None = None
    # When an admin last activated it.
    activated_at_ms: int | None = None

    def require_active(self) -> None:
        if self.state != "active":
            raise ConflictError(
                f"The evaluation contract is {self.state}. Activate it, or set an active one as "
                "the policy's `evaluationContractId`.",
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
    same = select(contracts).filter_by(organization_id=organization_id, hash=STARTER.hash)
    active = same.filter_by(state="active").order_by("created_at_ms", "id")
    return fetch_one(tx, active, Contract) or _insert(
        tx, Contract(new_id(), organization_id, "active", STARTER.hash, STARTER, now_ms())
    )


def propose_contract(
    tx: Connection,
    organization_id: str,
    dimensions: tuple[Dimension, ...],
    window_id: str,
    at_ms: int,
) -> Contract:
    """Propose the next version. If one has these dimensions, even a rejected one, return that."""
    # The lock keeps two analyses from taking one version number.
    owner = select(organizations.c.id).filter_by(id=organization_id)
    tx.execute(owner.with_for_update(key_share=True))
    ours = select(contracts).filter_by(organization_id=organization_id)
    earlier = fetch_all(tx, ours.where(contracts.c.version.is_not(None)), Contract)
    for contract in earlier:
        if set(contract.definition.dimensions) == set(dimensions):
            return contract
    version = len(earlier) + 1
    definition = ContractDefinition(f"analysis-v{version}", dimensions)
    proposed = Contract(
        new_id(),
        organization_id,
        "proposed",
        definition.hash,
        definition,
        at_ms,
        version,
        window_id,
    )
    return _insert(tx, proposed)


def set_contract_state(
    tx: Connection, actor: Actor, organization_id: str, contract_id: str, state: ContractState
) -> Contract:
    """It changes no result: each keeps the definition that it was judged by."""
    begin_change(tx, actor, organization_id)
    current = load_contract(tx, organization_id, contract_id).state
    if current not in (state, *_EARLIER_STATES.get(state, ())):
        raise ConflictError(
            f"A contract that is {current} cannot become {state}.", code="invalid_transition"
        )
    activated = {"activated_at_ms": now_ms()} if state == "active" else {}
    tx.execute(update(contracts).filter_by(id=contract_id).values(state=state, **activated))
    return load_contract(tx, organization_id, contract_id)


def find_contract_in_force(tx: Connection, organization_id: str) -> Contract | None:
    """For work that names none: of the active ones, the last that an admin activated."""
    active = select(contracts).filter_by(organization_id=organization_id, state="active")
    latest = contracts.c.activated_at_ms.desc().nulls_last(), contracts.c.created_at_ms.desc()
    return fetch_one(tx, active.order_by(*latest).limit(1), Contract)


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


def _insert(tx: Connection, contract: Contract) -> Contract:
    definition = msgspec.to_builtins(contract.definition)
    tx.execute(insert(contracts), msgspec.structs.asdict(contract) | {"definition": definition})
    return contract
