"""Keeps MCP servers open between runs."""

import asyncio
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from mellow.capture.masking import Masker
from mellow.runtime.tools.mcp.launch import Launch

if TYPE_CHECKING:
    from mellow.runtime.tools.mcp.connection import McpConnection


class McpPool:
    """The open MCP connections of one process, one for each `Launch`."""

    def __init__(self) -> None:
        self._current: dict[Launch, McpConnection] = {}
        self._unclosed: list[McpConnection] = []
        self._wanted: dict[Path | None, set[Launch]] = {}

    def connect(self, launch: Launch, masker: Masker) -> "McpConnection":
        """The open connection, or a new one if there is none or it has ended."""
        from mellow.runtime.tools.mcp.connection import McpConnection

        if launch not in self._current or self._current[launch].has_ended:
            self._current[launch] = McpConnection(launch, masker)
            self._unclosed.append(self._current[launch])
        return self._current[launch]

    async def close_unused(self, agent_file: Path | None, launches: Collection[Launch]) -> None:
        """Notes which servers an agent needs, and closes those that no agent needs any more.

        An old server may hold a port that its replacement needs.
        """
        # Agents made in Python cannot be told apart, so what any of them wanted is kept.
        if agent_file:
            self._wanted[agent_file] = set(launches)
        else:
            self._wanted.setdefault(None, set()).update(launches)
        wanted = {launch for some in self._wanted.values() for launch in some}
        self._current = {
            launch: connection for launch, connection in self._current.items() if launch in wanted
        }
        kept = self._current.values()
        await self._close([c for c in self._unclosed if c not in kept and not c.requests_in_flight])

    async def close(self) -> None:
        self._current.clear()
        await self._close(self._unclosed.copy())

    async def _close(self, connections: "list[McpConnection]") -> None:
        await asyncio.gather(*(connection.close() for connection in connections))
        self._unclosed = [
            connection for connection in self._unclosed if connection not in connections
        ]
