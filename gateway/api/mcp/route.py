"""`/mcp`. The MCP package takes most of a second to import, so it is loaded on first use."""

from typing import TYPE_CHECKING

from litestar import Litestar, asgi
from litestar.types import Receive, Scope, Send

if TYPE_CHECKING:
    from gateway.api.mcp.server import McpServer


def load_mcp_server(app: Litestar) -> "McpServer":
    from gateway.api.mcp.server import McpServer

    return McpServer(app)


@asgi("/mcp", copy_scope=False, any_organization=True)
async def mcp_route(scope: Scope, receive: Receive, send: Send) -> None:
    server = await scope["litestar_app"].state.mcp.get()
    await server.serve(scope, receive, send)
