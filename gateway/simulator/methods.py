"""The API's methods, when nothing goes wrong on purpose."""

import hashlib
import re

from gateway.simulator import behaviour, catalog, embeddings, protojson
from gateway.simulator.catalog import Model
from gateway.simulator.errors import invalid
from gateway.simulator.exchange import Reply, Request, json_reply, stream_reply
from gateway.simulator.generations import Generation
from gateway.simulator.messages import Settings
from gateway.simulator.prompts import check_signatures, read_prompt, token_details
from gateway.simulator.protojson import Message
from gateway.simulator.routes import Route

MIN_DEADLINE_SECONDS = 10
_SECONDS = re.compile(r"[0-9]+(\.[0-9]+)?")
_DEVELOPER_COUNT_FIELDS = ("model", "contents", "generateContentRequest")
_VERTEX_COUNT_FIELDS = ("model", "contents", "systemInstruction", "tools", "generationConfig")


def answer(request: Request, route: Route, settings: Settings, text: str | None = None) -> Reply:
    if route.method in ("generateContent", "streamGenerateContent"):
        generation = generate(request, route, settings, text)
        if route.method == "generateContent":
            return generation.charge(json_reply(generation.whole()))
        events = generation.events(settings.event_count)
        return generation.charge(stream_reply(events, sse=request.wants_sse))
    body = _admit(request, route, settings)
    if not route.model:
        size = request.parameter("pageSize") or request.parameter("page_size")
        token = request.parameter("pageToken") or request.parameter("page_token")
        return json_reply(catalog.list_page(route, size, token))
    model = catalog.find_model(route)
    if not route.method:
        return json_reply(catalog.describe(model, route))
    if route.method == "countTokens":
        return _count_tokens(body, route, model)
    return embeddings.embed(body, route, model)


def generate(
    request: Request, route: Route, settings: Settings, text: str | None = None
) -> Generation:
    body = _admit(request, route, settings)
    model = catalog.find_model(route)
    prompt = read_prompt(body, route, model)
    if model.needs_signatures:
        check_signatures(prompt.turns)
    digest = hashlib.sha256(request.body).hexdigest()[:22]
    output = behaviour.respond(prompt, model, settings, digest, text)
    return Generation(prompt, output, model.version, digest, _tier(body, request, route))


def _admit(request: Request, route: Route, settings: Settings) -> Message:
    """Make the checks that every method shares, and return the body."""
    if request.oversize:
        raise invalid(f"Request payload size exceeds the limit: {settings.max_body_bytes} bytes.")
    deadline = request.header(b"x-server-timeout")
    if not route.vertex and _SECONDS.fullmatch(deadline) and float(deadline) < MIN_DEADLINE_SECONDS:
        raise invalid(
            f"Manually set deadline {deadline}s is too short. "
            f"Minimum allowed deadline is {MIN_DEADLINE_SECONDS}s."
        )
    return protojson.decode(request.body)


def _tier(body: Message, request: Request, route: Route) -> dict[str, str]:
    if route.vertex:
        asked = request.header(b"x-vertex-ai-llm-shared-request-type").upper()
        suffix = f"_{asked}" if asked in ("FLEX", "PRIORITY") else ""
        return {"trafficType": f"ON_DEMAND{suffix}"}
    asked = (protojson.field(body, "serviceTier", str) or "").lower()
    return {"serviceTier": asked if asked in ("flex", "priority") else "standard"}


def _count_tokens(body: Message, route: Route, model: Model) -> Reply:
    protojson.check_names(body, _VERTEX_COUNT_FIELDS if route.vertex else _DEVELOPER_COUNT_FIELDS)
    wrapped = protojson.field(body, "generateContentRequest", dict)
    if wrapped is not None and not protojson.field(wrapped, "model", str):
        raise invalid("* CountTokensRequest.generate_content_request.model: is not specified\n")
    prompt = read_prompt(wrapped or body, route, model)
    document = {
        "totalTokens": sum(prompt.tokens.values()),
        "promptTokensDetails": token_details(prompt.tokens),
    }
    if prompt.cached_tokens:
        document["cachedContentTokenCount"] = prompt.cached_tokens
    return json_reply(document)
