"""Planted content through each kind of model route, and through its failures."""

import base64
import itertools
import json
import re
import time
from typing import get_args

from gateway.demo.tickets import INSTRUCTION, tickets
from gateway.keyring import Keyring
from gateway.simulator.control import Answer, Fault
from gateway.simulator.messages import FaultName
from learning.evidence.keys import load_endpoint_keys
from tests.gateway import resource_calls as resources
from tests.gateway.api.leaks.search import planted
from tests.gateway.dialects import CHAT, INTERACTIONS
from tests.gateway.harness import MODEL, eventually
from tests.gateway.proxy.test_live import Session, closing_of
from tests.learning.evaluations.bureau import PNG

SSE = "streamGenerateContent?alt=sse"
PICTURE = PNG + planted("image").encode() * 200
IMAGE = {"mimeType": "image/png", "data": base64.b64encode(PICTURE).decode()}
TURN = {"role": "user", "parts": [{"text": planted("prompt")}]}
ASKED = {
    "contents": [{"role": "user", "parts": [*TURN["parts"], {"inlineData": IMAGE}]}],
    "systemInstruction": {"parts": [{"text": planted("instruction")}]},
    "generationConfig": {"maxOutputTokens": 1024},
}
BROKEN = f'{{"{planted("field")}": "{planted("prompt")}'.encode()


def call_models(tenant):
    """Gives the id of a run."""
    chat = {"x-dharma-session-id": planted("session")}
    tenant.script(*[Answer(planted("answer"))] * 8)
    answered = [
        tenant.call(body=ASKED, headers=chat),
        tenant.call(f"{SSE}&key={tenant.key}", ASKED, headers=chat),
        tenant.call("streamGenerateContent", ASKED),
        tenant.call(body=ASKED, headers={"idempotency-key": "kept-for-a-day"}),
        *(
            dialect.call(tenant, planted("prompt"), planted("instruction"), stream=stream)
            for dialect in (CHAT, INTERACTIONS)
            for stream in (False, True)
        ),
    ]
    assert all(planted("answer")[:4] in reply.text for reply in answered)
    embedding = {"model": "gemini-embedding-001", "input": planted("prompt")}
    for reply in (
        tenant.call("countTokens", {"contents": [TURN]}),
        tenant.call("embedContent", {"content": TURN}, model=embedding["model"]),
        resources.send(tenant, "POST", "/v1beta/openai/embeddings", embedding),
    ):
        reply.raise_for_status()
    return answered[0].headers["x-dharma-run-id"]


def fail_calls(tenant):
    """The tenant pays Google itself, so each call brings a key, which no failure cools down."""
    headers = {"x-dharma-provider-key": planted("callkey")}
    for name, operation in itertools.product(get_args(FaultName), ("generateContent", SSE)):
        if name != "hang":
            fault = Fault(name, headers={"retry-after": "100"})
            tenant.gateway.google.script(fault, key=planted("callkey"))
            tenant.call(operation, ASKED, headers=headers)
    tenant.gateway.google.script(Fault("hang"), key=planted("callkey"))
    tenant.call(body=ASKED, headers=headers | {"x-server-timeout": "1"})
    refused = [
        tenant.call(body=ASKED | {planted("field"): 1}),
        tenant.call(body=ASKED, headers={"x-goog-api-key": planted("wrongkey")}),
        tenant.call(body=ASKED, headers={"x-dharma-provider-key": planted("call key")}),
        tenant.call(body={"contents": [TURN]}, headers={"idempotency-key": "kept-for-a-day"}),
        tenant.call(body=BROKEN),
        tenant.get(f"/v1beta/{planted('path')}?key={tenant.key}"),
        *(resources.send(tenant, "POST", dialect.path, BROKEN) for dialect in (CHAT, INTERACTIONS)),
        *(dialect.call(tenant, model=planted(" model")) for dialect in (CHAT, INTERACTIONS)),
    ]
    assert not any(reply.is_success for reply in refused)


def use_resources(tenant):
    file = resources.upload(tenant, planted("file").encode() * 9, cuts=(40,))
    tenant.call(body=resources.naming(file["uri"])).raise_for_status()
    cached = [{"parts": [{"text": planted("cache ") * 2000}]}]
    cache = resources.make_cache(tenant, contents=cached, displayName=planted("name")).json()
    tenant.call(body={"contents": [TURN], "cachedContent": cache["name"]}).raise_for_status()
    lines = resources.lines_of(ASKED, ASKED)
    source = resources.upload(tenant, lines, "application/jsonl", cuts=(90, 2000))
    for batch in (resources.make_batch(tenant, each) for each in (source["name"], [ASKED])):
        resources.charged(tenant, batch.raise_for_status())
        resources.send(tenant, "GET", batch.json()["name"]).raise_for_status()
    # An upload that is left unfinished stays in the database.
    url = resources.start_upload(tenant, len(lines), "application/jsonl").headers[
        "x-goog-upload-url"
    ]
    resources.send_chunk(tenant, url, lines[:95], command="upload").raise_for_status()
    assert not resources.send_chunk(tenant, url, lines, offset=7).is_success
    no_batch = resources.upload(tenant, BROKEN, "application/jsonl")
    assert not resources.make_batch(tenant, no_batch["name"]).is_success


def talk_live(tenant):
    """Gives the reasons for which sessions were closed."""
    with Session(tenant, systemInstruction=ASKED["systemInstruction"]) as session:
        session.receive()
        session.send({"clientContent": {"turns": [TURN]}})
        session.turn()
    closings = [
        closing_of(tenant, key=planted("wrongkey")),
        closing_of(tenant, planted("prompt")),
        closing_of(tenant, {"setup": {"model": MODEL}, "clientContent": {"turns": [TURN]}}),
    ]
    return str(closings).encode()


def learn(tenant, policy):
    """Send a support desk's traffic, until a skill has been proposed, validated and served."""
    gateway, traffic = tenant.gateway, tickets(0, "correction")
    master_keys = Keyring(gateway.settings).master_keys()
    keys = gateway.transact(load_endpoint_keys, master_keys, tenant.id, tenant.endpoint_id)
    sessions = (planted(f"session{number}") for number in itertools.count())

    def send_one(*, held_out):
        session = next(each for each in sessions if (keys.session_key(each) % 5 == 0) == held_out)
        # In the record, and in values that an answer or a judge may quote.
        text = json.dumps(next(traffic).contents).replace("Order ", planted("order "))
        text = re.sub(r"day\b(?=\.|\\n)", planted("day"), text)
        instruction = {"parts": [{"text": INSTRUCTION}]}
        body = ASKED | {"contents": json.loads(text), "systemInstruction": instruction}
        return tenant.call(body=body, headers={"x-dharma-session-id": session})

    def states():
        return [each["state"] for each in tenant.api("GET", f"{policy}/releases")["items"]]

    for held_out in [True, False] * 105:
        send_one(held_out=held_out)
    eventually(lambda: "canary" in states() or time.sleep(0.2), 300)
    eventually(lambda: "x-dharma-skill-hash" in send_one(held_out=False).headers, 60)
