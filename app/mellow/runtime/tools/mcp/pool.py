"""Keeps MCP servers open between runs."""

import asyncio
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from mellow.capture.masking.masker import Masker
from mellow.runtime.tools.mcp.launch import Launch

if TYPE_CHECKING:
    from mellow.runtime.tools.mcp.connection import McpConnection


class McpPool:
    def __init__(self) -> None:
        self._current: dict[Launch, McpConnection] = {}
        self._unclosed: list[McpConnection] = []
        self._wanted: dict[Path | None, set[Launch]] = {}

    def to(self, launch: Launch, masker: Masker) -> "McpConnection":
        """The open connection, or a new one if there is none or it has ended."""
        from mellow.runtime.tools.mcp.connection import McpConnection

        if launch not in self._current or self._current[launch].has_ended:
            self._current[launch] = McpConnection(launch, masker)
            self._unclosed.append(self._current[launch])
        return self._current[launch]

    async def keep_for(self, agent_file: Path | None, launches: Collection[Launch]) -> None:
        """Stops what no agent names any more: it may hold a port that its successor needs."""
        # Agents made in Python cannot be told apart, so what any of them wanted is kept.
        before = set() if agent_file else self._wanted.get(None, set())
        self._wanted[agent_file] = {*before, *launches}
        wanted = {launch for some in self._wanted.values() for launch in some}
        self._current = {key: one for key, one in self._current.items() if key in wanted}
        kept = self._current.values()
        await self._close([c for c in self._unclosed if c not in kept and not c.requests_in_flight])

    async def close(self) -> None:
        self._current.clear()
        await self._close(self._unclosed.copy())

    async def _close(self, connections: "list[McpConnection]") -> None:
        await asyncio.gather(*(connection.close() for connection in connections))
        self._unclosed = [one for one in self._unclosed if one not in connections]
