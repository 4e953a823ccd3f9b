"""The Live WebSocket. The setup and each turn take a step of the script, as a call does."""

import asyncio
import base64
import contextlib
import re
import secrets

import msgspec

from gateway.simulator import asgi, faults, protojson
from gateway.simulator.catalog import find_model
from gateway.simulator.credentials import Credentials
from gateway.simulator.errors import GoogleError, invalid
from gateway.simulator.exchange import Reply, Request
from gateway.simulator.generations import Generation
from gateway.simulator.messages import Fault, Step, Verbatim
from gateway.simulator.prompts import token_details
from gateway.simulator.protojson import Message, child, field, lookup, repeated
from gateway.simulator.routes import Route
from gateway.simulator.scenario import ORDINARY, Scenario
from gateway.simulator.services import Visit
from gateway.simulator.translated import generate, pieces_of
from wire.document import model_id
from wire.live import close_reason

_PATH = re.compile(
    r"/+ws/google\.(?:ai\.\w+|(?P<vertex>cloud)\.\w+)\.\w+\.\w+[./]BidiGenerateContent"
)
_METHOD = "bidiGenerateContent"
_POLICY_VIOLATION = 1008


async def serve_live(channel: asgi.Channel, scenario: Scenario, credentials: Credentials) -> None:
    scope = channel.scope
    query, headers = scope["query_string"].decode("latin-1"), dict(scope["headers"])
    request = Request("WEBSOCKET", scope["path"], query, headers, b"", False, scope["server"])
    await channel.receive()
    if (path := _PATH.fullmatch(request.path)) is None:
        await channel.send({"type": "websocket.close"})
        return
    await channel.send({"type": "websocket.accept"})
    with contextlib.suppress(OSError):  # The client has gone.
        try:
            caller = credentials.identify(request, vertex=bool(path["vertex"]))
            visit = scenario.visit(request, path, caller, ORDINARY)
            await _Session(channel, scenario, caller, visit).run()
        except GoogleError as error:
            reason = close_reason(str(error))
            await channel.send(
                {"type": "websocket.close", "code": _POLICY_VIOLATION, "reason": reason}
            )


class _Session:
    def __init__(
        self, channel: asgi.Channel, scenario: Scenario, caller: str, visit: Visit
    ) -> None:
        self._channel = channel
        self._scenario = scenario
        self._caller = caller
        self._visit = visit
        self._setup: Message = {}
        self._turns: list[Message] = []
        self._heard = False

    async def run(self) -> None:
        while (received := await self._channel.receive())["type"] == "websocket.receive":
            data = received.get("bytes") or (received.get("text") or "").encode()
            self._scenario.record(msgspec.structs.replace(self._visit.request, body=data))
            message = protojson.decode(data)
            if not self._setup:
                self._next_step()
                self._begin(child(message, "setup"))
                await self._send(b'{"setupComplete": {}}')
            elif self._take(message):
                await self._answer(self._next_step())

    def _next_step(self) -> Step:
        step = self._scenario.next_step(self._caller)
        if isinstance(step, Fault) and (reply := faults.fail_outright(step, self._visit.request)):
            error = child(protojson.decode(b"".join(reply.chunks)), "error")
            raise invalid(error.get("message", step.name))
        return step

    def _begin(self, setup: Message) -> None:
        find_model(Route(False, "v1beta", model_id(setup.get("model")), _METHOD))
        self._setup = setup
        if handle := field(child(setup, "sessionResumption"), "handle", str):
            if f"sessions/{handle}" not in self._visit.project:
                raise invalid("The session cannot be resumed.")
            self._turns = list(self._visit.project[f"sessions/{handle}"])

    def _take(self, message: Message) -> bool:
        """Say whether it is now the model's turn."""
        content, realtime = child(message, "clientContent"), child(message, "realtimeInput")
        self._turns += repeated(content, "turns", dict)
        results = repeated(child(message, "toolResponse"), "functionResponses", dict)
        parts: list[Message] = [{"functionResponse": result} for result in results]
        if "text" in realtime:
            parts.append({"text": realtime["text"]})
        self._heard |= "audio" in realtime
        if self._heard and lookup(realtime, "audioStreamEnd"):
            parts.append({"inlineData": {"mimeType": "audio/pcm", "data": ""}})
            self._heard = False
        if parts:
            self._turns.append({"role": "user", "parts": parts})
        return bool(parts or lookup(content, "turnComplete"))

    async def _answer(self, step: Step) -> None:
        if isinstance(step, Verbatim):
            messages = step.chunks
        else:
            messages = list(map(msgspec.json.encode, self._generate(step)))
        if isinstance(step, Fault):
            messages = messages[: step.after_events]
        delay_seconds, chunk_delay_seconds = self._scenario.delays(step)
        await asyncio.sleep(delay_seconds)
        for message in messages:
            await self._send(message)
            await asyncio.sleep(chunk_delay_seconds)
        if isinstance(step, Fault):
            self._channel.scope["state"]["transport"].close()

    def _generate(self, step: Step) -> list[Message]:
        setup = self._setup
        body = {name: lookup(setup, name) for name in ("systemInstruction", "tools")}
        visit = self._scenario.visit(self._visit.request, self._visit.path, self._caller, step)
        generation = generate(visit, setup["model"], body | {"contents": self._turns}, _METHOD)
        self._scenario.count_reply(generation.charge(Reply(200)))
        self._turns.append({"role": "model", "parts": [generation.output.part]})
        aloud = "AUDIO" in repeated(child(setup, "generationConfig"), "responseModalities", str)
        messages = _messages(generation, visit.settings.event_count, aloud=aloud)
        if lookup(setup, "sessionResumption") is not None:
            handle = secrets.token_urlsafe(18)
            visit.project[f"sessions/{handle}"] = list(self._turns)
            messages.insert(
                0, {"sessionResumptionUpdate": {"newHandle": handle, "resumable": True}}
            )
        return messages

    async def _send(self, data: bytes) -> None:
        await self._channel.send({"type": "websocket.send", "bytes": data})


def _messages(generation: Generation, count: int, *, aloud: bool) -> list[Message]:
    part, tokens = generation.output.part or {}, generation.tokens
    usage = {
        "promptTokenCount": tokens.prompt,
        "responseTokenCount": tokens.candidates,
        "thoughtsTokenCount": tokens.thoughts,
        "totalTokenCount": tokens.total,
        "promptTokensDetails": token_details(generation.prompt.tokens),
        "responseTokensDetails": token_details({"AUDIO" if aloud else "TEXT": tokens.candidates}),
    }
    if call := part.get("functionCall"):
        return [{"toolCall": {"functionCalls": [call | {"id": "c1"}]}, "usageMetadata": usage}]
    messages: list[Message] = []
    for text in pieces_of(part.get("text", ""), count):
        audio = {
            "mimeType": "audio/pcm;rate=24000",
            "data": base64.b64encode(text.encode()).decode(),
        }
        said = {"inlineData": audio} if aloud else {"text": text}
        messages.append({"serverContent": {"modelTurn": {"parts": [said]}}})
    return [*messages, {"serverContent": {"turnComplete": True}, "usageMetadata": usage}]
