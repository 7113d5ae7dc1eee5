"""Opens connections, through the user's proxy if need be, and keeps idle ones for a while."""

import asyncio
import socket
import ssl
from collections import defaultdict

import aiohappyeyeballs

from mellow.addresses import Origin, origin_of
from mellow.server.heads import spelled
from mellow.server.splicing import End
from mellow.server.upstream.connection import Connection
from mellow.server.upstream.proxies import credentials_in, proxy_for

CONNECT_SECONDS = 10
_IDLE_SECONDS = 7
_NEXT_ADDRESS_SECONDS = 0.25


class ProxyRefused(ConnectionError):
    """Its text is the status."""


class Pool:
    def __init__(self, roots: ssl.SSLContext | None) -> None:
        """Without `roots`, Python's defaults are trusted."""
        self._roots = roots
        self._idle: defaultdict[Origin, list[Connection]] = defaultdict(list)
        self._stale: dict[Origin, list[Connection]] = {}
        self._sweep: asyncio.TimerHandle | None = None

    def idle(self, origin: Origin) -> Connection | None:
        while waiting := self._idle.get(origin) or self._stale.get(origin):
            if (connection := waiting.pop()).is_quiet:
                return connection
            connection.hang_up()
        return None

    async def connect(self, origin: Origin) -> Connection:
        """Through a proxy, a plain request must name its whole URL."""
        proxy = proxy_for(origin)
        async with asyncio.timeout(CONNECT_SECONDS):
            if not proxy or origin.scheme == "http":
                return await self._dial(origin_of(proxy) if proxy else origin)
            trust = await self._trust()
            connection = await self._tunnel(proxy, origin)
            connection.end_request()
            secure = await asyncio.get_running_loop().start_tls(
                connection.transport, connection, trust, server_hostname=origin.host
            )
            assert secure
            connection.connection_made(secure)
            return connection

    async def unparsed(self, origin: Origin) -> End:
        """For bytes that Mellow does not read."""
        async with asyncio.timeout(CONNECT_SECONDS):
            if proxy := proxy_for(origin):
                return (await self._tunnel(proxy, origin)).unparsed()
            return End(*await asyncio.open_connection(sock=await _socket_to(origin)))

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

    async def _dial(self, origin: Origin) -> Connection:
        trust = await self._trust() if origin.scheme == "https" else None
        _, connection = await asyncio.get_running_loop().create_connection(
            Connection,
            sock=await _socket_to(origin),
            ssl=trust,
            server_hostname=origin.host if trust else None,
        )
        return connection

    async def _tunnel(self, proxy: str, origin: Origin) -> Connection:
        target = origin.host_and_port
        headers = [("Host", target), *credentials_in(proxy, "Proxy-Authorization")]
        connection = await self._dial(origin_of(proxy))
        try:
            answer = await connection.ask("CONNECT", spelled(f"CONNECT {target} HTTP/1.1", headers))
            if not 200 <= answer.status < 300:
                raise ProxyRefused(answer.status)
        except BaseException:
            connection.transport.abort()
            raise
        return connection

    async def _trust(self) -> ssl.SSLContext:
        if self._roots is None:
            self._roots = await asyncio.to_thread(ssl.create_default_context)
            self._roots.set_alpn_protocols(["http/1.1"])
        return self._roots


async def _socket_to(origin: Origin) -> socket.socket:
    loop = asyncio.get_running_loop()
    addresses = await loop.getaddrinfo(origin.host, origin.port, type=socket.SOCK_STREAM)
    return await aiohappyeyeballs.start_connection(
        addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS
    )
