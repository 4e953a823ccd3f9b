"""The OpenAI-compatible route."""

import base64
import struct

import msgspec

from gateway.simulator import catalog, embeddings, protojson
from gateway.simulator.exchange import Reply, json_reply
from gateway.simulator.generations import Generation
from gateway.simulator.protojson import Message, child, repeated
from gateway.simulator.routes import Route
from gateway.simulator.services import PLACE, VERSION, Service, Visit
from gateway.simulator.translated import event_reply, generate, pieces_of
from wire.chat import INSTRUCTION_ROLES, translate_chat
from wire.document import model_id

_ROOT = "/v1beta/openai"


def _complete(visit: Visit) -> Reply:
    body = protojson.decode(visit.request.body)
    messages = repeated(body, "messages", dict)
    # Google reads only the last of several system messages.
    system = [n for n, each in enumerate(messages) if each.get("role") in INSTRUCTION_ROLES]
    ignored = set(system[:-1])
    body["messages"] = [each for n, each in enumerate(messages) if n not in ignored]
    request = translate_chat(body, model_id(body.get("model"))).encode()
    generation = generate(visit, body.get("model"), protojson.decode(request))
    message, finish_reason = _message(generation)
    tokens = generation.tokens
    head = {"id": generation.response_id, "created": 0, "model": body["model"]}
    usage = {
        "completion_tokens": tokens.candidates,
        "prompt_tokens": tokens.prompt,
        "total_tokens": tokens.total,
        "prompt_tokens_details": {"cached_tokens": tokens.cached},
    }
    if not body.get("stream"):
        choice = {"finish_reason": finish_reason, "index": 0, "message": message}
        whole = {"choices": [choice], **head, "object": "chat.completion", "usage": usage}
        return generation.charge(json_reply(whole))
    texts = pieces_of(message.get("content", ""), visit.settings.event_count)
    deltas = [message | {"content": text} for text in texts] or [message]
    choices: list[Message] = [{"delta": delta, "index": 0} for delta in deltas]
    choices[-1]["finish_reason"] = finish_reason
    head["object"] = "chat.completion.chunk"
    events = [{"choices": [choice], **head} for choice in choices]
    if child(body, "stream_options").get("include_usage"):
        events.append({"choices": [], **head, "usage": usage})
    return generation.charge(event_reply(events))


def _message(generation: Generation) -> tuple[Message, str]:
    part = generation.output.part or {}
    if call := part.get("functionCall"):
        function = {"name": call["name"], "arguments": msgspec.json.encode(call["args"]).decode()}
        extra = {"google": {"thought_signature": part["thoughtSignature"]}}
        tool_call = {"id": "call-1", "type": "function", "function": function, "index": 0}
        calls = [tool_call | {"extra_content": extra}]
        return {"role": "assistant", "tool_calls": calls}, "tool_calls"
    finish_reason = "length" if generation.output.finish_reason == "MAX_TOKENS" else "stop"
    return {"role": "assistant", "content": part.get("text", "")}, finish_reason


def _embed(visit: Visit) -> Reply:
    body = protojson.decode(visit.request.body)
    route = Route(False, "v1beta", model_id(body.get("model")), "batchEmbedContents")
    requests = [
        {"content": {"parts": {"text": text}}, "outputDimensionality": body.get("dimensions")}
        for text in repeated(body, "input", str)
    ]
    native = embeddings.embed({"requests": requests}, route, catalog.find_model(route))
    made, data = protojson.decode(native.chunks[0]), []
    for index, each in enumerate(made["embeddings"]):
        values = each["values"]
        if body.get("encoding_format") == "base64":
            values = base64.b64encode(struct.pack(f"<{len(values)}f", *values)).decode()
        data.append({"object": "embedding", "index": index, "embedding": values})
    document: Message = {"object": "list", "data": data, "model": route.model}
    if count := child(made, "usageMetadata").get("promptTokenCount"):
        document["usage"] = {"prompt_tokens": count, "total_tokens": count}
    return msgspec.structs.replace(native, chunks=json_reply(document).chunks)


def _models(visit: Visit) -> Reply:
    def described(name: str) -> Message:
        return {"id": f"models/{name}", "object": "model", "owned_by": "google"}

    if name := visit.path["model"]:
        return json_reply(described(catalog.find_model(Route(False, "v1beta", name, "")).id))
    return json_reply({"object": "list", "data": list(map(described, catalog.MODELS))})


SERVICES = (
    Service("POST", f"{_ROOT}/chat/completions", _complete),
    Service("POST", f"/{VERSION}/{PLACE}endpoints/openapi/chat/completions", _complete),
    Service("POST", f"{_ROOT}/embeddings", _embed),
    Service("GET", f"{_ROOT}/models(?:/(?P<model>[^/]+))?", _models),
)
