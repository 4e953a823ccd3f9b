"""What the other dialects share: each asks the same model, and frames its answer in its own way."""

from collections.abc import Iterator

import msgspec

from gateway.simulator import methods
from gateway.simulator.errors import invalid
from gateway.simulator.exchange import Reply
from gateway.simulator.generations import Generation
from gateway.simulator.protojson import Message
from gateway.simulator.routes import Route
from gateway.simulator.services import Visit
from wire.document import model_id
from wire.translation import GAP_FIELD


def generate(visit: Visit, model: object, body: Message, method: str = "") -> Generation:
    """`body` is in generateContent's format."""
    if not model_id(model):
        raise invalid("The request names no model.")
    body.pop(GAP_FIELD, None)
    request = msgspec.structs.replace(visit.request, body=msgspec.json.encode(body))
    route = Route(False, "v1beta", model_id(model), method or "generateContent")
    return methods.generate(request, route, visit.settings, visit.text)


def pieces_of(text: str, count: int) -> Iterator[str]:
    size = max(1, -(-len(text) // count))
    return (text[start : start + size] for start in range(0, len(text), size))


def event_reply(events: list[Message]) -> Reply:
    chunks = []
    for event in events:
        name = f"event: {event['event_type']}\n" if "event_type" in event else ""
        chunks.append(b"%bdata: %b\n\n" % (name.encode(), msgspec.json.encode(event)))
    chunks.append(b"event: done\ndata: [DONE]\n\n" if name else b"data: [DONE]\n\n")
    return Reply(200, {"content-type": "text/event-stream"}, chunks, streamed=True)
