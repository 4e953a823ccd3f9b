"""What the sidecar and analysis share: the standard that they judge by, and how it is reported."""

from collections.abc import Sequence
from typing import Literal

from sqlalchemy import Connection

from learning.judges.judge import Grader, Judge
from learning.policies.contracts import STARTER, ContractDefinition, find_contract_in_force
from ledger.database.rows import View

SemanticVerdict = Literal["pass", "partial", "fail", "insufficient_evidence"]


class JudgeReceipt(View, frozen=True):
    """The gateway's generic judge. It is no stand-in for a scorer of the customer's own."""

    scorer: Literal["generic_judge"]
    model: str
    prompt_version: int
    # Null for the built-in starter.
    contract_id: str | None
    # The contract's hash.
    rubric_version: str
    # The judge is not asked for one: what a model says of its own confidence is not calibrated.
    confidence: Literal["not_available"]


class Rubric(View, frozen=True):
    """The contract and the grader, as they were when the work was asked for."""

    contract_id: str | None
    definition: ContractDefinition
    grader: Grader

    def judge_on(self, binding_id: str) -> Judge:
        return Judge(binding_id, self.grader, self.definition)

    def receipt(self) -> JudgeReceipt:
        return JudgeReceipt(
            scorer="generic_judge",
            model=self.grader.model,
            prompt_version=self.grader.prompt_version,
            contract_id=self.contract_id,
            rubric_version=self.definition.hash,
            confidence="not_available",
        )


class JudgeUsage(View, frozen=True):
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0


def rubric_in_force(tx: Connection, organization_id: str) -> Rubric:
    if contract := find_contract_in_force(tx, organization_id):
        return Rubric(contract.id, contract.definition, Grader())
    return Rubric(None, STARTER, Grader())


def sum_usage(counts: Sequence[Sequence[int]]) -> JudgeUsage:
    """Each has the fields of a JudgeUsage, in order."""
    return JudgeUsage(*map(sum, zip(*counts, strict=True)))
