"""The console, built at its first visit: most serving processes never get one."""

from collections.abc import Awaitable, Callable
from typing import Any

from litestar import Litestar

from gateway.api.lazy import Lazy
from gateway.installation import Installation


class LazyConsole:
    def __init__(
        self,
        installation: Installation,
        on_change: Callable[[], Awaitable[None]],
        serving_port: int | None,
    ) -> None:
        def build() -> Litestar:
            from gateway.console.app import create_console

            return create_console(installation, on_change, serving_port)

        self._app = Lazy(build)
        self._switching = installation.switching

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        with self._switching.in_short_turns():
            app = await self._app.get()
        await app(scope, receive, send)
