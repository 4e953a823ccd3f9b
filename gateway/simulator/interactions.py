"""The Interactions API."""

import secrets
import time

import msgspec

from gateway.simulator import protojson
from gateway.simulator.errors import GoogleError, invalid
from gateway.simulator.exchange import Reply, json_reply
from gateway.simulator.generations import Generation
from gateway.simulator.protojson import Message
from gateway.simulator.services import PLACE, VERSION, Service, Visit
from gateway.simulator.storage import MAX_RESOURCES
from gateway.simulator.translated import event_reply, generate, pieces_of
from wire.interaction import translate_interaction

# An agent is answered by this model.
_AGENT_MODEL = "gemini-3.1-pro-preview"
_ROOT = f"/{VERSION}/{PLACE}interactions"


class _Stored(msgspec.Struct):
    finished: Message
    # The chat so far, in generateContent's format.
    turns: list[Message]
    # On the monotonic clock.
    ready_at: float

    def now(self) -> Message:
        return self.finished if time.monotonic() >= self.ready_at else _running(self.finished)


def _create(visit: Visit) -> Reply:
    body = protojson.decode(visit.request.body)
    earlier = body.pop("previous_interaction_id", None)
    request = protojson.decode(translate_interaction(body).encode())
    request["contents"][:0] = _find(visit, earlier).turns if earlier else []
    generation = generate(visit, body.get("model", _AGENT_MODEL), request)
    steps, tokens = _steps(generation), generation.tokens
    status = "requires_action" if steps[-1]["type"] == "function_call" else "completed"
    finished: Message = {
        "id": f"v1_{secrets.token_urlsafe(18)}",
        "object": "interaction",
        **{name: body[name] for name in ("model", "agent") if name in body},
        "status": "incomplete" if generation.output.finish_reason == "MAX_TOKENS" else status,
        "steps": steps,
        "usage": {
            "total_tokens": tokens.total,
            "total_input_tokens": tokens.prompt,
            "input_tokens_by_modality": [
                {"modality": name.lower(), "tokens": count}
                for name, count in generation.prompt.tokens.items()
            ],
            "total_cached_tokens": tokens.cached,
            "total_output_tokens": tokens.candidates,
            "total_thought_tokens": tokens.thoughts,
        },
    }
    waits = body.get("background") and not body.get("stream")
    stored = _Stored(
        finished,
        [
            *request["contents"],
            {"role": "model", "parts": [generation.output.part or {"text": ""}]},
        ],
        time.monotonic() + (visit.settings.background_seconds if waits else 0),
    )
    # A full project stores no more and still answers, so that a long load test can go on.
    if body.get("store") is not False and len(visit.project) < MAX_RESOURCES:
        visit.project[f"interactions/{finished['id']}"] = stored
    if body.get("stream"):
        return generation.charge(event_reply(_events(finished, visit.settings.event_count)))
    return generation.charge(json_reply(_running(finished) if waits else finished))


def _get(visit: Visit) -> Reply:
    stored = _find(visit, visit.path["id"])
    if visit.request.parameter("stream") != "true":
        return json_reply(stored.now())
    events = _events(stored.finished, visit.settings.event_count)
    seen = visit.request.parameter("last_event_id")
    return event_reply(events[min(int(seen), len(events) - 1) if seen.isdecimal() else 0 :])


def _cancel(visit: Visit) -> Reply:
    stored = _find(visit, visit.path["id"])
    if stored.now() is stored.finished:
        raise invalid("Only a background interaction that is still running can be cancelled.")
    stored.finished, stored.ready_at = stored.finished | {"status": "cancelled"}, 0
    return json_reply(stored.finished)


def _delete(visit: Visit) -> Reply:
    _find(visit, visit.path["id"])
    del visit.project[f"interactions/{visit.path['id']}"]
    return json_reply({})


def _find(visit: Visit, interaction_id: str) -> _Stored:
    stored: _Stored | None = visit.project.get(f"interactions/{interaction_id}")
    if stored is None:
        error = GoogleError(404, "")
        error.document = {"error": {"message": "Interaction not found.", "code": "not_found"}}
        raise error
    return stored


def _running(finished: Message) -> Message:
    known = {name: value for name, value in finished.items() if name not in ("steps", "usage")}
    return known | {"status": "in_progress"}


def _steps(generation: Generation) -> list[Message]:
    part = generation.output.part or {}
    if call := part.get("functionCall"):
        return [
            {"type": "thought", "signature": part["thoughtSignature"]},
            {"type": "function_call", "id": "c1", "name": call["name"], "arguments": call["args"]},
        ]
    return [{"type": "model_output", "content": [{"type": "text", "text": part.get("text", "")}]}]


def _events(finished: Message, count: int) -> list[Message]:
    events: list[Message] = [
        {"event_type": "interaction.created", "interaction": _running(finished)}
    ]
    for index, step in enumerate(finished["steps"]):
        start: Message = {"type": step["type"]}
        if "content" in step:
            texts = pieces_of(step["content"][0]["text"], count)
            deltas = [{"type": "text", "text": text} for text in texts]
        elif "signature" in step:
            deltas = [{"type": "thought_signature", "signature": step["signature"]}]
        else:
            start = step | {"arguments": {}}
            texts = pieces_of(msgspec.json.encode(step["arguments"]).decode(), count)
            deltas = [{"type": "arguments_delta", "arguments": text} for text in texts]
        events.append({"event_type": "step.start", "index": index, "step": start})
        events += [{"event_type": "step.delta", "index": index, "delta": each} for each in deltas]
        events.append({"event_type": "step.stop", "index": index})
    ending = {name: value for name, value in finished.items() if name != "steps"}
    events.append({"event_type": "interaction.completed", "interaction": ending})
    return [event | {"event_id": str(number)} for number, event in enumerate(events, 1)]


SERVICES = (
    Service("POST", _ROOT, _create),
    Service("GET", f"{_ROOT}/(?P<id>[^/]+)", _get),
    Service("POST", f"{_ROOT}/(?P<id>[^/]+)/cancel", _cancel),
    Service("DELETE", f"{_ROOT}/(?P<id>[^/]+)", _delete),
)
