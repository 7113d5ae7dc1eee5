"""The official SDK: `serve TRANSPORT` or `ask TRANSPORT PORT`."""

import asyncio
import socket
import sys

import uvicorn
from mcp import Client
from mcp.client.sse import sse_client
from mcp.server.mcpserver import Context, MCPServer


def serve(transport):
    server = MCPServer("shop", log_level="ERROR")

    @server.tool()
    async def stock(sku: str, context: Context) -> str:
        await context.report_progress(1, 2)
        return f"42 of {sku}"

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    app = server.sse_app() if transport == "sse" else server.streamable_http_app()
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


async def ask(transport, port):
    async def progress(done, total, _):
        print(done, "of", total)

    base = f"http://127.0.0.1:{port}"
    target = sse_client(f"{base}/sse") if transport == "sse" else f"{base}/mcp"
    async with Client(target, mode="auto" if transport == "stateless" else "legacy") as client:
        print([tool.name for tool in (await client.list_tools()).tools])
        for sku in ("AB-100", "CD-200"):
            result = await client.call_tool("stock", {"sku": sku}, progress_callback=progress)
            print(result.content[0].text)


if sys.argv[1] == "serve":
    serve(sys.argv[2])
else:
    asyncio.run(ask(*sys.argv[2:]))
