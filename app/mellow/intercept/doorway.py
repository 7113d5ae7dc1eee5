"""Takes the program's connections, and opens the tunnels that it asks for."""

import asyncio
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from mellow.addresses import Origin, origin_of
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.intercept.entrance import Entrance
from mellow.server.acceptor import Acceptor

_CONNECT = b"CONNECT "
_LONGEST_HEAD = 16_384
_HEAD_SECONDS = 60
_GRACE_SECONDS = 0.2
_CHECKING_SECONDS = 2
"""A client that keeps a connection for longer than this has accepted its certificate."""
_SILENT_SECONDS = 3
"""After this the client is taken to be waiting for a server that speaks first."""
_AUTHORIZATION = re.compile(rb"\r\nproxy-authorization:([^\r]*)", re.IGNORECASE)
_WANTS_NO_REPLY = b"\r\nMellow-Reply: none\r\n"
"""Node's shim must hand over a socket at once, and cannot take our reply out of it later."""
_TLS = b"\x16"
_ONLY_HTTP_2 = (b"\0\x10\0\x05\0\x03\x02h2", b"\0\x10\0\x0e\0\x0c\x08grpc-exp\x02h2")
"""The ALPN extension as gRPC clients send it."""
_HTTP = re.compile(rb"[A-Z-]{1,20}(?: /| ?\Z)|OPTIONS \*")
_CHALLENGE = b'407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm="mellow"'


class Rooms(Protocol):
    """Where a connection goes once it is known what it carries."""

    def http(self, tunnel: Origin | None) -> Callable[[], asyncio.Protocol]: ...

    async def opaque(self, client: socket.socket, tunnel: Origin) -> None: ...

    async def distrusted(self, tunnel: Origin) -> None: ...

    def requests_to(self, tunnel: Origin) -> int | None:
        """How many there have been, or None if the program may want a spare connection there."""


class _FirstBytes(asyncio.Protocol):
    """Hands a connection to its server once the client has sent something."""

    def __init__(self, server: Callable[[], asyncio.Protocol]) -> None:
        self.has_spoken: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._server = server

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        handler = self._server()
        self._transport.set_protocol(handler)
        handler.connection_made(self._transport)
        handler.data_received(data)
        if not self.has_spoken.done():
            self.has_spoken.set_result(True)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.has_spoken.done():
            self.has_spoken.set_result(False)


class Doorway:
    """Works on bare sockets: starting TLS inside one of aiohttp's handlers leaks the connection."""

    def __init__(
        self, entrance: Entrance, rooms: Rooms, capture: Capture, context: Context
    ) -> None:
        self._entrance, self._rooms = entrance, rooms
        self._loop = asyncio.get_running_loop()
        self._acceptor = Acceptor(entrance.listener, self._receive, capture, context)

    async def close(self) -> None:
        # The program may have ended over a certificate just now.
        await self._acceptor.close(_GRACE_SECONDS)

    async def _receive(self, client: socket.socket) -> None:
        # The loop is handed a copy, so that this one can always be closed here.
        with client, suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if not _CONNECT.startswith((await self._peek(client))[: len(_CONNECT)]):
                await self._hand_over(client, None)
            else:
                await self._enter(client, await self._open_tunnel(client))

    async def _open_tunnel(self, client: socket.socket) -> Origin:
        head = await self._read_head(client)
        given = _AUTHORIZATION.search(head)
        if not given or not self._entrance.admits(given[1]):
            raise await self._refusal(client, _CHALLENGE)
        try:
            tunnel = origin_of(f"https://{head.split()[1].decode('ascii')}")
        except ValueError:
            raise await self._refusal(client, b"400 Bad Request") from None
        if _WANTS_NO_REPLY not in head:
            await self._loop.sock_sendall(client, b"HTTP/1.1 200 Connection established\r\n\r\n")
        return tunnel

    async def _refusal(self, client: socket.socket, status: bytes) -> OSError:
        reply = b"HTTP/1.1 %s\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status
        await self._loop.sock_sendall(client, reply)
        return ConnectionAbortedError()

    async def _enter(self, client: socket.socket, tunnel: Origin) -> None:
        opening = b""
        with suppress(TimeoutError):
            async with asyncio.timeout(None if tunnel.port in (80, 443) else _SILENT_SECONDS):
                opening = await self._peek(client)
        if opening.startswith(_TLS) and not any(alpn in opening for alpn in _ONLY_HTTP_2):
            try:
                await self._start_tls(client, tunnel)
            except (OSError, ValueError):
                await self._rooms.distrusted(tunnel)
        elif _HTTP.match(opening):
            await self._hand_over(client, tunnel._replace(scheme="http"))
        else:
            await self._rooms.opaque(client.dup(), tunnel)

    async def _start_tls(self, client: socket.socket, tunnel: Origin) -> None:
        """Raises if the client turns the certificate down.

        wget and Node check it only after the handshake, and then just hang up.
        """
        context = self._entrance.authority.context_for(tunnel.host)
        requests = self._rooms.requests_to(tunnel)
        waiting = _FirstBytes(self._rooms.http(tunnel))
        transport, _ = await self._loop.connect_accepted_socket(
            lambda: waiting, client.dup(), ssl=context
        )
        client.close()
        began = self._loop.time()
        try:
            has_spoken = await waiting.has_spoken
        except asyncio.CancelledError:
            transport.close()
            raise
        is_spare = requests is None or requests != self._rooms.requests_to(tunnel)
        if not has_spoken and not is_spare and self._loop.time() - began < _CHECKING_SECONDS:
            raise ConnectionResetError

    async def _hand_over(self, client: socket.socket, tunnel: Origin | None) -> None:
        await self._loop.connect_accepted_socket(self._rooms.http(tunnel), client.dup())

    async def _read_head(self, client: socket.socket) -> bytes:
        """And not a byte more: what follows belongs to the tunnel."""
        head = b""
        async with asyncio.timeout(_HEAD_SECONDS):
            while not head.endswith(b"\r\n\r\n"):
                if len(head) > _LONGEST_HEAD:
                    raise ConnectionAbortedError
                before, end, _ = (head + await self._peek(client)).partition(b"\r\n\r\n")
                head += client.recv(len(before + end) - len(head))
        return head

    async def _peek(self, client: socket.socket) -> bytes:
        while True:
            with suppress(BlockingIOError):
                if waiting := client.recv(_LONGEST_HEAD, socket.MSG_PEEK):
                    return waiting
                raise ConnectionResetError
            readable = asyncio.Event()
            self._loop.add_reader(client.fileno(), readable.set)
            try:
                await readable.wait()
            finally:
                self._loop.remove_reader(client.fileno())
