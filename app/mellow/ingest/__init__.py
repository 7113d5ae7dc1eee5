"""The ways in for traffic: the gateway, `mellow run` and the MCP proxy."""
