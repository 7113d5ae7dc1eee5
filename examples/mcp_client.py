"""Starts the MCP server whose command line it is given, and calls its `get_stock` tool."""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters


async def main(command, *arguments):
    # The SDK passes few variables on by itself, and the proxy needs MELLOW_HOME if it is set.
    server = StdioServerParameters(command=command, args=list(arguments), env=dict(os.environ))
    async with Client(server) as client:
        result = await client.call_tool("get_stock", {"sku": "AB-100"})
        print(result.content[0].text)


asyncio.run(main(*sys.argv[1:]))
