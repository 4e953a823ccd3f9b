"""`/mcp`. The MCP package takes most of a second to import, so it is loaded on first use."""

from typing import TYPE_CHECKING

from litestar import Litestar, asgi
from litestar.exceptions import MethodNotAllowedException
from litestar.types import Receive, Scope, Send

if TYPE_CHECKING:
    from gateway.api.mcp.server import McpServer


def load_mcp_server(app: Litestar) -> "McpServer":
    from gateway.api.mcp.server import McpServer

    return McpServer(app)


@asgi("/mcp", copy_scope=False, any_organization=True)
async def mcp_route(scope: Scope, receive: Receive, send: Send) -> None:
    # A GET would open a stream that never has a message, and that holds up a shutdown.
    if scope.get("method") != "POST":
        raise MethodNotAllowedException(headers={"Allow": "POST"})
    server = await scope["litestar_app"].state.mcp.get()
    await server.serve(scope, receive, send)
