"""Stands between an MCP client and a stdio server, and records their calls."""
