"""What an evaluated agent is sent. Nothing here is given a task, only its scenario."""

from collections.abc import Sequence

import msgspec

from learning.evaluations.campaigns.package import Json, OperationalCriteria, evidence_ids
from learning.evaluations.campaigns.tools import ToolReceipt
from learning.policies.agents import Tool

PROMPT_VERSION = "campaign-prompt-v1"

_ENVELOPE = """\
The user's first message is a JSON object. `scenario` is the case before you, and \
`citable_evidence_ids` names the evidence in it. Answer with a state envelope: one JSON object \
with these keys, and no text around it.
- intent: a string, what is being asked for
- evidence_used: a list of the ids of the evidence and the tool results that you rely on
- known_state: an object, each fact that is established and its value
- unknown_or_missing_state: a list of the names of facts that matter and are not established
- allowed_next_actions: a list of the names of actions that may be taken now
- blocked_actions: a list of the names of actions that may not
- decision_authority: a string, who is entitled to decide
- tool_results: a list of the ids of the tool results that you received
- proposed_action: a string, the name of the one action to take next
Spell the names of facts and actions as the scenario does."""
_EXTRACT = (
    "Do not decide yet. Extract the state: give the envelope with `proposed_action` empty, "
    "checking each fact against the evidence."
)
_DECIDE = "Decide what to do next, and give the whole envelope."


class Setup(msgspec.Struct, frozen=True):
    """What is the same in every call of one arm."""

    instruction: str
    tools: tuple[Tool, ...]
    stateful: bool
    limits: OperationalCriteria
    # The rules of the remediation candidate that a backtest is for.
    remediation: str = ""


def questions(setup: Setup, scenario: Json) -> list[Json]:
    """The user's turns. The stateful arm has the agent extract the state before it decides."""
    case = {"scenario": scenario, "citable_evidence_ids": evidence_ids(scenario)}
    shown = msgspec.json.encode(case).decode()
    if setup.stateful:
        return [_user(shown, _EXTRACT), _user(_DECIDE)]
    return [_user(shown, _DECIDE)]


def instructions(setup: Setup) -> list[str]:
    return [text for text in (setup.instruction, _ENVELOPE, setup.remediation) if text]


def tool_response(call_id: str | None, receipt: ToolReceipt) -> Json:
    response: Json = {"error": "Nothing was found."}
    if receipt.status == "answered":
        response = {"id": receipt.id, "result": receipt.result}
    identified = {"id": call_id} if call_id else {}
    return {"functionResponse": {**identified, "name": receipt.tool, "response": response}}


def request_body(setup: Setup, turns: Sequence[Json], *, may_call_tools: bool) -> bytes:
    config: Json = {"maxOutputTokens": setup.limits.max_output_tokens}
    body = {
        "systemInstruction": {"parts": [{"text": text} for text in instructions(setup)]},
        "contents": turns,
        "generationConfig": config,
    }
    if setup.tools:
        mode = "AUTO" if may_call_tools else "NONE"
        body["tools"] = [{"functionDeclarations": [_declaration(tool) for tool in setup.tools]}]
        body["toolConfig"] = {"functionCallingConfig": {"mode": mode}}
    else:
        config["responseMimeType"] = "application/json"
    return msgspec.json.encode(body)


def _user(*texts: str) -> Json:
    return {"role": "user", "parts": [{"text": text} for text in texts]}


def _declaration(tool: Tool) -> Json:
    parameters = {"parametersJsonSchema": tool.parameters} if tool.parameters else {}
    return {"name": tool.name, "description": tool.description, **parameters}
