"""An MCP server over stdio, with one tool."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("shop", log_level="WARNING")


@server.tool()
def get_stock(sku: str) -> int:
    """Units in stock for a SKU."""
    return {"AB-100": 42}.get(sku, 0)


server.run()
