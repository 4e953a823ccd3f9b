"""Litestar as the API and the console both use it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from litestar import Litestar, Request, Response
from litestar.datastructures import MutableScopeHeaders, State
from litestar.di import Provide
from litestar.plugins import PluginProtocol
from litestar.types import ControllerRouterHandler, Guard, Message, Scope

from gateway.api.call import MAX_BODY_BYTES, Call, declared_type

_DEFAULT_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class AdminApp(Litestar):
    """`state` has `installation` and `on_change`. A reply gets those `headers` that it lacks."""

    def __init__(
        self,
        routes: Sequence[ControllerRouterHandler],
        request_class: type[Call],
        admit: Guard,
        reply_to_error: Callable[[Request[Any, Any, Any], Exception], Response[Any]],
        state: Mapping[str, object],
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(
            routes,
            state=State(state),
            request_class=request_class,
            request_max_body_size=MAX_BODY_BYTES,
            guards=[admit],
            dependencies={"params": Provide(_provide_params, sync_to_thread=False)},
            exception_handlers={Exception: reply_to_error},
            before_send=[_adding({**_DEFAULT_HEADERS, **(headers or {})})],
            debug=False,
            logging_config=None,
            openapi_config=None,
        )

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        with self.state.installation.switching.in_short_turns():
            await super().__call__(scope, receive, send)

    @staticmethod
    def _get_default_plugins(plugins: list[PluginProtocol]) -> list[PluginProtocol]:
        """We need none, and one would import Pydantic at every start."""
        return plugins


def _provide_params(request: Call) -> Any:
    return request.decode_params(declared_type(request.route_handler, "params"))


def _adding(defaults: Mapping[str, str]) -> Callable[[Message, Scope], Any]:
    async def add(message: Message, _scope: Scope) -> None:
        if message["type"] == "http.response.start":
            headers = MutableScopeHeaders.from_message(message)
            for name, value in defaults.items():
                headers.setdefault(name, value)

    return add
