"""The dashboard's server: the user's own if one runs, and otherwise a child process."""

from mellow.base.records import Record
from mellow.capture.events import Peer
from mellow.core import Core
from mellow.ingest.server.control import ChildServer, find_server


class ServerLink:
    """Finds the running server or starts one, and stops only one that it started."""

    def __init__(self, core: Core) -> None:
        self.is_starting = True
        self._core = core
        self._child: ChildServer | None = None

    @property
    def server(self) -> Peer | None:
        return next((peer for peer in self._core.bridge.peers if peer.role == "server"), None)

    @property
    def own_calls(self) -> list[Record]:
        """The calls in flight in this process."""
        return _outermost(self._core.bus.in_flight)

    @property
    def calls_ended_by_quitting(self) -> list[Record]:
        """The calls in flight in this process, and in a server that would stop with it."""
        if self._stops_child and self.server:
            return self.own_calls + _outermost(self._core.bridge.peers[self.server])
        return self.own_calls

    async def ensure_running(self) -> None:
        """Starts a server if none runs. Raises MellowError with its message if it fails."""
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
        """Whether quitting stops the child server: not while another dashboard uses it."""
        is_shared = any(peer.role == "dashboard" for peer in self._core.bridge.peers)
        return self._child is not None and self._child.is_running and not is_shared


def _outermost(in_flight: dict[str, Record]) -> list[Record]:
    """The records whose parent is not in flight, so that a run and its steps count as one."""
    return [record for record in in_flight.values() if record.parent_id not in in_flight]
