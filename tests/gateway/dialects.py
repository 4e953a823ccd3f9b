"""One conversation, put in each of the other dialects."""

import json
from typing import NamedTuple

from tests.gateway.harness import MODEL, eventually
from tests.gateway.resource_calls import send


class Dialect(NamedTuple):
    path: str
    operation: str

    def body(self, text="Hello", instruction=None, **fields):
        if self is INTERACTIONS:
            told = {"system_instruction": instruction} if instruction else {}
            return {"model": MODEL, "input": text, **told, **fields}
        told = [{"role": "system", "content": instruction}] if instruction else []
        return {"model": MODEL, "messages": [*told, {"role": "user", "content": text}], **fields}

    def media(self, **source):
        """Content with one PNG, given as `data` or as `uri`."""
        if self is INTERACTIONS:
            return [{"type": "image", "mime_type": "image/png", **source}]
        url = source.get("uri") or f"data:image/png;base64,{source['data']}"
        return [{"type": "image_url", "image_url": {"url": url}}]

    def call(self, tenant, *arguments, headers=None, **fields):
        return send(tenant, "POST", self.path, self.body(*arguments, **fields), **headers or {})


INTERACTIONS = Dialect("/v1beta/interactions", "createInteraction")
CHAT = Dialect("/v1beta/openai/chat/completions", "chatCompletions")


def events_of(reply):
    data = [line[6:] for line in reply.text.splitlines() if line.startswith("data: ")]
    return [each if each == "[DONE]" else json.loads(each) for each in data]


def wait_until_charged(tenant, creations):
    def charged():
        made = [run for run in tenant.receipts() if run["operation"] == INTERACTIONS.operation]
        return sum(run["costMicrousd"] is not None for run in made) == creations

    eventually(charged, seconds=30)


def flash_cost_microusd(google):
    """What the simulator's own counts come to, for a single call to the usual model."""
    tokens = google.tally().tokens[MODEL]
    return -(-(3 * tokens.prompt + 15 * (tokens.candidates + tokens.thoughts)) // 2)
