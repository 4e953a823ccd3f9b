"""Answering an agent's tool calls from its task's fixtures. No tool runs any code."""

from collections.abc import Sequence
from typing import Any, Literal

from learning.evaluations.campaigns.envelope import holds
from learning.evaluations.campaigns.package import Fixture, Json
from learning.policies.agents import Tool
from ledger.database.rows import View


class ToolReceipt(View, frozen=True):
    """One call that the agent really made. Its id can be cited if it was answered."""

    id: str
    tool: str
    status: Literal["answered", "no_fixture", "unknown_tool"]
    arguments: Json
    result: Any = None


def invoke(
    tools: Sequence[Tool], fixtures: Sequence[Fixture], number: int, name: str, arguments: Json
) -> ToolReceipt:
    """The first fixture whose arguments are all among the call's gives the result."""
    receipt_id = f"tool-call-{number}"
    if all(tool.name != name for tool in tools):
        return ToolReceipt(receipt_id, name, "unknown_tool", arguments)
    for fixture in fixtures:
        wanted = fixture.arguments.items()
        if fixture.tool == name and all(holds(arguments, *each) for each in wanted):
            return ToolReceipt(receipt_id, name, "answered", arguments, fixture.result)
    return ToolReceipt(receipt_id, name, "no_fixture", arguments)
