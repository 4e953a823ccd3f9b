"""What the request path needs to know of an API's wire format, and no more."""

from typing import Protocol

import msgspec

from learning.evidence.exchange import Framing
from wire.framing import StreamReader
from wire.reply import Reading
from wire.request import Body
from wire.routes import Backend, Route
from wire.span import Composition
from wire.usage import Demand


class Request(msgspec.Struct, frozen=True, gc=False):
    """A client's call, understood."""

    route: Route
    framing: Framing
    # The query parameters that go upstream, with their `?`.
    query: str
    body: Body | None
    # None when the operation is free.
    demand: Demand | None
    references: frozenset[str]
    # Whether it asks a model for an answer: only these are evidence, or idempotent.
    generates: bool


class Outbound(msgspec.Struct, frozen=True, gc=False):
    """A call as it goes to one backend. Every retry sends the same one."""

    version: str
    resource: str
    in_project: bool
    composition: Composition | None


class Dialect(Protocol):
    def route(self, method: str, path: str) -> Route | None:
        """None if the path is not this dialect's."""

    def parse(self, route: Route, query: bytes, data: bytes) -> Request:
        """Raises BodyError."""

    def prepare(self, request: Request, backend: Backend, skill_text: str | None) -> Outbound:
        """Raises RefusalError if the backend has no such operation."""

    def read_reply(self, body: bytes) -> Reading: ...

    def stream_reader(self, request: Request) -> StreamReader: ...
