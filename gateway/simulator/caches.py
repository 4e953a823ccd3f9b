"""Context caches, on both backends."""

import time
from datetime import datetime

from gateway.simulator import catalog, protojson, storage
from gateway.simulator.errors import invalid
from gateway.simulator.exchange import Reply, json_reply
from gateway.simulator.prompts import read_prompt
from gateway.simulator.protojson import Message, field, lookup
from gateway.simulator.routes import Route
from gateway.simulator.services import PLACE, VERSION, Service, Visit

DEFAULT_TTL = "3600s"
_PROMPT_FIELDS = ("contents", "systemInstruction", "tools", "toolConfig")
_ONE = f"/{VERSION}/{PLACE}(?P<name>cachedContents/[^/:]+)"
_ALL = f"/{VERSION}/{PLACE}(?P<collection>cachedContents)"


def _create(visit: Visit) -> Reply:
    body, place = protojson.decode(visit.request.body), visit.path["place"] or ""
    model = field(body, "model", str) or ""
    vertex = "publishers/" in model
    if vertex and not model.startswith(f"{place}publishers/"):
        raise invalid("The model must be in the project and location of the cache.")
    route = Route(vertex, visit.path["version"], model.rpartition("/")[2], "generateContent")
    request = {name: lookup(body, name) for name in _PROMPT_FIELDS}
    prompt = read_prompt(request, route, catalog.find_model(route))
    name, now = storage.new_name("cachedContents"), time.time()
    cache = storage.Resource(
        {
            "name": place + name,
            "model": model,
            "displayName": field(body, "displayName", str) or "",
            "createTime": storage.timestamp(now),
            "usageMetadata": {"totalTokenCount": sum(prompt.tokens.values())},
        }
    )
    _set_end(cache, body, now)
    storage.keep(visit.project, name, cache)
    return json_reply(cache.document)


def _update(visit: Visit) -> Reply:
    cache = storage.find(visit, visit.path["name"], storage.Resource)
    _set_end(cache, protojson.decode(visit.request.body), time.time())
    return json_reply(cache.document)


def _set_end(cache: storage.Resource, body: Message, now: float) -> None:
    try:
        if expiry := field(body, "expireTime", str):
            end = datetime.fromisoformat(expiry).timestamp()
        else:
            end = now + float((field(body, "ttl", str) or DEFAULT_TTL).removesuffix("s"))
        times = {"updateTime": storage.timestamp(now), "expireTime": storage.timestamp(end)}
    except (ValueError, OverflowError):
        raise invalid("Invalid value at 'ttl' or 'expire_time'.") from None
    cache.expires_at, cache.document = end, cache.document | times


SERVICES = (
    Service("POST", _ALL, _create),
    Service("GET", _ALL, storage.list_page),
    Service("GET", _ONE, storage.get),
    Service("PATCH", _ONE, _update),
    Service("DELETE", _ONE, storage.delete),
)
