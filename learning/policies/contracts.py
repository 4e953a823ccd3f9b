"""Evaluation contracts: the dimensions on which an endpoint's answers are scored."""

import msgspec
from sqlalchemy import Connection, insert

from learning.policies.tables import contracts
from ledger.clock import now_ms
from ledger.database.rows import View, new_id
from wire.skill import hash_text


class Dimension(View, frozen=True):
    id: str
    description: str


class ContractDefinition(View, frozen=True):
    name: str
    dimensions: tuple[Dimension, ...]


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


def install_starter_contract(tx: Connection, organization_id: str) -> str:
    contract_id = new_id()
    tx.execute(
        insert(contracts).values(
            id=contract_id,
            organization_id=organization_id,
            state="active",
            hash=hash_text(msgspec.json.encode(STARTER).decode()),
            definition=msgspec.to_builtins(STARTER),
            created_at_ms=now_ms(),
        )
    )
    return contract_id
