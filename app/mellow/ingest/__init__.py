"""The ways in for a program's traffic.

`server/` is the gateway with its relay and HTTP API, `run/` is `mellow run` with its offline
replay, and `mcp_proxy/` records a stdio MCP server. They start at `server/service.py`,
`run/launch.py` and `mcp_proxy/proxy.py`.
"""
