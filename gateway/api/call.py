"""One call to the API: who makes it, what it says, and the service functions that it reaches."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec
from litestar import Request
from litestar.connection import ASGIConnection
from litestar.datastructures import State
from litestar.handlers import BaseRouteHandler
from sqlalchemy import Connection

from gateway.api.decoding import decode_body, decode_query
from gateway.api.errors import StalledError, log_failure
from gateway.installation import Installation
from gateway.keyring import Keyring
from gateway.limits.limiter import LimitReachedError
from learning.policies.mutations import MIN_KEY_LENGTH, MIN_SHORT_KEY_LENGTH, Mutation, mutation_of
from ledger.accounts.actors import Actor
from ledger.accounts.tokens import KeyLimits, authenticate
from ledger.errors import (
    AllowanceError,
    InvalidError,
    NotFoundError,
    TooLargeError,
    UnauthorizedError,
)

P = ParamSpec("P")
S = TypeVar("S", bound=msgspec.Struct)
T = TypeVar("T")

# A handler that needs another limit sets `request_max_body_size`.
MAX_BODY_BYTES = 256 * 1024


class Call(Request[Actor, None, State]):
    """`user` is the actor that the bearer token stands for."""

    @property
    def installation(self) -> Installation:
        installation: Installation = self.app.state.installation
        return installation

    @property
    def keyring(self) -> Keyring:
        return self.installation.keyring

    async def read(
        self,
        service: Callable[Concatenate[Connection, Actor, P], T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        return await self.installation.database.read(service, self.user, *args, **kwargs)

    async def write(
        self,
        service: Callable[Concatenate[Connection, Actor, P], T],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        result = await self.installation.database.write(service, self.user, *args, **kwargs)
        await self.announce_change()
        return result

    def mutation(self, *content: object) -> Mutation:
        """This call's Idempotency-Key, bound to its method, its path and `content`.

        A handler that asks for it sets the option `idempotent=True`, which documents the header.
        """
        keys = self.headers.getall("idempotency-key", [])
        key = keys[0] if len(keys) == 1 else None
        shortest = min_key_length(self.scope["path_template"])
        return mutation_of(key, self.method, self.scope["path"], *content, min_length=shortest)

    async def announce_change(self) -> None:
        """Have this process serve a committed change before the caller hears of it."""
        try:
            await self.app.state.on_change()
        except Exception as error:  # noqa: BLE001
            # The change stands and polling will find it. An error would lose a new token's secret.
            log_failure("A change is stored, but is not served yet.", self, error)

    def decode_params(self, kind: type[S]) -> S:
        return decode_query(list(self.query_params.multi_items()), kind)

    async def json(self) -> Any:
        """Litestar's own decoding would take "5" for 5, and quote values in its errors."""
        handler = self.route_handler
        kind, is_content = declared_type(handler, "data"), bool(handler.opt.get("takes_content"))
        return decode_body(await self.body(), kind, is_content=is_content)

    async def body(self) -> bytes:
        # Litestar takes an empty body for a missing argument, and never decodes it.
        return await super().body() or b"{}"

    @contextlib.asynccontextmanager
    async def intake(self) -> AsyncIterator[bytes]:
        """The body, for work that is done in threads. A large one waits its turn."""
        body = await self.body()
        is_large = len(body) > MAX_BODY_BYTES
        async with self.installation.intakes if is_large else contextlib.nullcontext():
            yield body

    async def stream(self) -> AsyncGenerator[bytes, None]:
        limit = self.route_handler.resolve_request_max_body_size() or MAX_BODY_BYTES
        size, more = 0, True
        while more and max(size, self.content_length or 0) <= limit:
            chunk, more = await self._next_chunk()
            size += len(chunk)
            yield chunk
        if more or size > limit:
            raise TooLargeError(f"The body is over this route's limit of {limit} bytes.")

    async def _next_chunk(self) -> tuple[bytes, bool]:
        wait_seconds = self.installation.settings.stall_seconds
        try:
            async with asyncio.timeout(wait_seconds):
                event = await self.receive()
        except TimeoutError:
            raise StalledError(f"No more of the body came for {wait_seconds} s.") from None
        if event["type"] != "http.request":
            raise InvalidError("The connection closed before the body ended.")
        return event.get("body", b""), event.get("more_body", False)


def declared_type(handler: BaseRouteHandler, parameter: str) -> Any:
    """The type of one of a handler's parameters, or None if it has no such parameter."""
    field = handler.parsed_fn_signature.parameters.get(parameter)
    return field and field.annotation


async def admit(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
    """Runs before the body is read. A route outside any organization is the operator's.

    With the option `any_organization`, it is every member's. Roles and scopes inside an
    organization are for the service functions to check.
    """
    if handler.opt.get("public"):
        return
    scheme, _, secret = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        raise UnauthorizedError("Send a token as `Authorization: Bearer <token>`.")
    actor = await connection.app.state.installation.database.read(authenticate, secret.strip())
    if handler.opt.get("any_organization"):
        actor.require_member(actor.organization_id or "")
    elif "org_id" not in connection.path_params:
        actor.require_operator()
    elif not (actor.role == "gateway" and handler.opt.get("takes_gateway_key")):
        actor.require_member(connection.path_params["org_id"])
    if any("\0" in part for part in connection.path_params.values()):
        raise NotFoundError("No id has a NUL character in it.")
    if is_counted_route(connection.scope["path_template"]):
        await _count_call(connection.app.state, actor)
    connection.scope["user"] = actor


def is_counted_route(path_template: str) -> bool:
    return "/agent-fabric/" in path_template or "/evaluation-sidecar/" in path_template


def min_key_length(path_template: str) -> int:
    is_learning = "/agent-fabric/" in path_template and not path_template.endswith("/evals")
    return MIN_KEY_LENGTH if is_learning else MIN_SHORT_KEY_LENGTH


async def _count_call(state: State, actor: Actor) -> None:
    """Intake shares a process with serving, so no one token may flood it."""
    limit = state.installation.settings.learning_calls_per_minute
    try:
        admission = await state.limiter.admit(actor.name, KeyLimits(requests_per_minute=limit), 0)
    except LimitReachedError as error:
        raise AllowanceError(
            f"This token is over its {limit} learning calls a minute. Wait as Retry-After says, "
            "then send the same request with the same Idempotency-Key.",
            error.retry_after_seconds,
            code="rate_limited",
        ) from None
    admission.finish(0)
