"""The dashboard's server: the user's own if one runs, and otherwise a child process."""

from mellow.base.records import Record
from mellow.capture.events.types import Peer
from mellow.core import Core
from mellow.ingest.server.control import ChildServer, find_server


class ServerLink:
    def __init__(self, core: Core) -> None:
        self.is_starting = True
        self._core = core
        self._child: ChildServer | None = None

    @property
    def server(self) -> Peer | None:
        return next((peer for peer in self._core.bridge.peers if peer.role == "server"), None)

    @property
    def calls_that_quitting_would_cut(self) -> list[Record]:
        own = _outermost(self._core.bus.in_flight)
        if self._stops_child and self.server:
            return own + _outermost(self._core.bridge.peers[self.server])
        return own

    async def ensure_running(self) -> None:
        """Raises MellowError with the server's own words if it cannot start."""
        self.is_starting = True
        try:
            if await find_server(self._core.home) is None:
                self._child = ChildServer(self._core.home)
                await self._child.wait_until_ready()
        finally:
            self.is_starting = False

    async def stop_child(self) -> None:
        if self._child and self._stops_child:
            await self._child.stop()

    @property
    def _stops_child(self) -> bool:
        """Not while another dashboard relies on it."""
        is_shared = any(peer.role == "dashboard" for peer in self._core.bridge.peers)
        return self._child is not None and self._child.is_running and not is_shared


def _outermost(in_flight: dict[str, Record]) -> list[Record]:
    """A run with a tool and its request under way is one call."""
    return [record for record in in_flight.values() if record.parent_id not in in_flight]
