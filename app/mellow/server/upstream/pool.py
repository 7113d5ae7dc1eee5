"""Opens connections, through the user's proxy if need be, and keeps idle ones for a while."""

import asyncio
from collections import defaultdict
from functools import lru_cache

from mellow.addresses import Origin
from mellow.capture import network
from mellow.server.splicing import End
from mellow.server.upstream.connection import Connection

_IDLE_SECONDS = 7


class Pool:
    def __init__(self) -> None:
        self.proxy_for = lru_cache(maxsize=256)(network.proxy_for)
        self._idle: defaultdict[Origin, list[Connection]] = defaultdict(list)
        self._stale: dict[Origin, list[Connection]] = {}
        self._sweep: asyncio.TimerHandle | None = None

    def idle(self, origin: Origin) -> Connection | None:
        while waiting := self._idle.get(origin) or self._stale.get(origin):
            connection = waiting.pop()
            if network.is_quiet(connection.transport):
                return connection
            connection.hang_up()
        return None

    async def connect(self, origin: Origin) -> Connection:
        connection = Connection()
        proxy = self.proxy_for(origin)
        if origin.scheme == "http":
            await network.connect(origin, proxy, connection, tunnel=False)
            return connection
        context = await network.tls_context()
        plain = await network.connect(origin, proxy, connection, tunnel=True)
        connection.connection_made(await network.start_tls(plain, connection, origin.host, context))
        return connection

    async def unparsed(self, origin: Origin) -> End:
        """A connection for bytes that Mellow does not read."""
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        transport = await network.connect(origin, self.proxy_for(origin), protocol, tunnel=True)
        loop = asyncio.get_running_loop()
        return End(reader, asyncio.StreamWriter(transport, protocol, reader, loop))

    def release(self, origin: Origin, connection: Connection) -> None:
        if not connection.end_request():
            connection.hang_up()
            return
        self._idle[origin].append(connection)
        self._sweep = self._sweep or self._sweep_later()

    def close(self) -> None:
        self._close_stale()
        self._close_stale()  # The first call has made the rest stale.

    def _sweep_later(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._close_stale)

    def _close_stale(self) -> None:
        for connections in self._stale.values():
            for connection in connections:
                connection.transport.abort()
        self._stale, self._idle = self._idle, defaultdict(list)
        if self._sweep:
            self._sweep.cancel()
        self._sweep = self._sweep_later() if self._stale else None
