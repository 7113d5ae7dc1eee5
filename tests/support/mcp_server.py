"""A server on the official SDK. It takes `http`, `sse`, `paged`, `stubborn` and `parent`."""

import os
import signal
import socket
import subprocess
import sys
import time

import anyio
import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

SLEEPER = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(60)"


class Server(MCPServer):
    async def _handle_list_tools(self, context, params):
        tools = await self.list_tools()
        if "paged" not in sys.argv:
            return types.ListToolsResult(tools=tools)
        pages = {None: (tools[:1], ""), "": (tools[1:2], "x"), "x": (tools[2:], "")}
        page, cursor = pages[params and params.cursor]
        return types.ListToolsResult(tools=page, next_cursor=cursor)


server = Server("shop")
pids = [os.getpid()]


@server.tool(name="stock.get", annotations=types.ToolAnnotations(read_only_hint=True))
def stock(sku: str) -> str:
    """Units in stock."""
    if sku != "AB-100":
        raise ToolError("unknown sku")
    return "42"


@server.tool()
def processes() -> str:
    return " ".join(map(str, pids))


@server.tool(structured_output=False)
def flood() -> str:
    print("noise " * 200_000, file=sys.stderr, flush=True)
    return "word " * 400_000


@server.tool()
def settings(context: Context) -> str:
    headers = getattr(context.request_context.request, "headers", {})
    names = ("API_KEY", "OTHER", "SHOP_TOKEN")
    return " ".join([headers.get("authorization", "-"), *(os.getenv(name, "-") for name in names)])


@server.tool()
def picture() -> Image:
    return Image(data=b"PNG", format="png")


@server.tool()
async def hang() -> str:
    await anyio.sleep_forever()


@server.tool()
def die() -> str:
    print(f"out of memory with {os.getenv('API_KEY')}", file=sys.stderr, flush=True)
    os._exit(1)


if __name__ == "__main__":
    if "parent" in sys.argv:
        pids.append(subprocess.Popen([sys.executable, "-S", "-c", SLEEPER]).pid)
    if "http" in sys.argv or "sse" in sys.argv:
        app = server.sse_app() if "sse" in sys.argv else server.streamable_http_app()
        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        config = uvicorn.Config(app, log_level="critical")
        uvicorn.Server(config).run([listener])
    else:
        print("Starting up, on the wrong stream", flush=True)
        if "stubborn" in sys.argv:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        server.run()
        time.sleep(60 if "stubborn" in sys.argv else 0)
