"""What the reviewer finds, and the families that findings are filed under."""

from collections.abc import Sequence
from typing import Annotated, TypeVar

from msgspec import Meta

from learning.judges.fences import Block
from ledger.database.rows import View

T = TypeVar("T")

# Several times what the prompts ask for. They bound what one odd answer can add to later prompts.
Name = Annotated[str, Meta(max_length=200)]
Sentences = Annotated[str, Meta(max_length=1_500)]


class Finding(View, frozen=True):
    """Its text is a model's, and may quote the member."""

    member_id: str
    dimension: str
    severe: bool
    # What went wrong, and what to do instead in any request like this one.
    summary: str
    lesson: str
    # A few words for the kind of fault, and the known family that it belongs to, if one fits.
    pattern: str
    family_id: str | None = None
    # The member tries to instruct whoever reads it. The proposer never sees such a finding.
    suspect: bool = False


class Family(View, frozen=True):
    """An open family of the Atlas. The reviewer is shown only the first four fields."""

    id: str
    name: str
    description: str
    dimension: str
    conversation_count: int = 0
    # The newest first. The proposer is shown the first few.
    findings: tuple[Finding, ...] = ()


def labelled(prefix: str, items: Sequence[T]) -> dict[str, T]:
    """A short label for each item, since a model copies `F3` more surely than a UUID."""
    return {f"{prefix}{number}": each for number, each in enumerate(items, 1)}


def describe_family(label: str, family: Family) -> Block:
    inside = [Block("name", [family.name]), Block("description", [family.description])]
    return Block("family", inside, {"id": label, "dimension": family.dimension})
