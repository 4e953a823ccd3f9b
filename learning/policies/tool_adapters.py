"""Tool adapters: the functions that an admin declares, for agents' revisions to name."""

import re

import msgspec
from sqlalchemy import Connection, select

from learning.policies.agents import Tool
from learning.policies.tables import tool_adapters
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import begin_change, get_organization
from ledger.database.rows import fetch_all, upsert
from ledger.errors import InvalidError, TooLargeError

MAX_TOOL_BYTES = 16 * 1024

_NAME = re.compile(r"[A-Za-z_][\w.-]{0,63}", re.ASCII)


def register_tool(tx: Connection, actor: Actor, organization_id: str, tool: Tool) -> Tool:
    """It replaces any of that name. An agent's revisions keep the one that they were made with."""
    begin_change(tx, actor, organization_id)
    if not _NAME.fullmatch(tool.name):
        raise InvalidError(
            "A tool's name is 1 to 64 letters, digits, `_`, `.` or `-`, and starts with a letter "
            "or `_`."
        )
    if tool.parameters is not None and tool.parameters.get("type") != "object":
        raise InvalidError('`parameters` must be a JSON Schema with `"type": "object"`.')
    if len(msgspec.json.encode(tool)) > MAX_TOOL_BYTES:
        raise TooLargeError(f"A tool's declaration is at most {MAX_TOOL_BYTES} bytes.")
    columns = msgspec.structs.asdict(tool)
    new = upsert(tx, tool_adapters).values(organization_id=organization_id, **columns)
    tx.execute(new.on_conflict_do_update(index_elements=["organization_id", "name"], set_=columns))
    return tool


def list_tools(tx: Connection, actor: Actor, organization_id: str) -> list[Tool]:
    actor.require_scope(organization_id, "evals:read")
    get_organization(tx, actor, organization_id)
    query = select(tool_adapters).filter_by(organization_id=organization_id)
    return fetch_all(tx, query.order_by("name"), Tool)
