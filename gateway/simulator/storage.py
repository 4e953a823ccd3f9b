"""What the routes of files, caches, batches and stores share: a project's resources, by name."""

import secrets
import time
from datetime import UTC, datetime
from typing import TypeVar

import msgspec

from gateway.simulator import protojson
from gateway.simulator.errors import GoogleError, invalid
from gateway.simulator.exchange import Reply, json_reply
from gateway.simulator.protojson import Message
from gateway.simulator.services import Visit

DEFAULT_PAGE_SIZE = 10
MAX_RESOURCES = 10_000


class Resource(msgspec.Struct):
    document: Message
    # In Unix time.
    expires_at: float = float("inf")

    def describe(self, visit: Visit) -> Message | None:
        """None once it has expired."""
        return self.document if time.time() < self.expires_at else None


R = TypeVar("R", bound=Resource)


def new_name(collection: str, id_length: int = 12) -> str:
    return f"{collection}/{secrets.token_hex(id_length // 2)}"


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def keep(project: dict[str, Resource], name: str, resource: Resource) -> None:
    if len(project) >= MAX_RESOURCES:
        raise GoogleError(429, f"A simulated project holds {MAX_RESOURCES} resources at most.")
    project[name] = resource


def find(visit: Visit, name: str, kind: type[R]) -> R:
    resource = visit.project.get(name)
    if isinstance(resource, kind) and resource.describe(visit) is not None:
        return resource
    if name.startswith(("files/", "cachedContents/")):
        raise GoogleError(403, f"You do not have permission to access {name}, or it may not exist.")
    raise GoogleError(404, f"{name} was not found.")


def create(visit: Visit) -> Reply:
    """Keep the request's body as it is, under a new name."""
    name = f"{visit.path['collection']}/{secrets.randbelow(10**18)}"
    place = visit.path.groupdict().get("place") or ""
    document = protojson.decode(visit.request.body) | {"name": place + name}
    keep(visit.project, name, Resource(document))
    return json_reply(document)


def get(visit: Visit) -> Reply:
    return json_reply(find(visit, visit.path["name"], Resource).describe(visit))


def delete(visit: Visit) -> Reply:
    find(visit, visit.path["name"], Resource)
    del visit.project[visit.path["name"]]
    return json_reply({})


def list_page(visit: Visit) -> Reply:
    """Newest first. A page token is the number of resources before its page."""
    collection, request = visit.path["collection"], visit.request
    size, start = request.parameter("pageSize") or "0", request.parameter("pageToken") or "0"
    if not all(each.isdecimal() and len(each) < 10 for each in (size, start)):
        raise invalid("Invalid page size or page token.")
    named = [each for name, each in visit.project.items() if name.rpartition("/")[0] == collection]
    documents = list(filter(None, (each.describe(visit) for each in reversed(named))))
    end = int(start) + (int(size) or DEFAULT_PAGE_SIZE)
    field = "operations" if collection == "batches" else collection.rpartition("/")[2]
    page: Message = {field: documents[int(start) : end]} if documents else {}
    return json_reply(page | {"nextPageToken": str(end)} if end < len(documents) else page)
