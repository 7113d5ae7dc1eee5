"""A forward proxy for one program. It reads each request, and has it answered."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Protocol

from aiohttp import web

from mellow.addresses import Origin, origin_of
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.capture.relaying import decode_headers, end_to_end
from mellow.intercept.doorway import Doorway
from mellow.intercept.entrance import Entrance
from mellow.intercept.live import connect_request
from mellow.records import Headers, header
from mellow.server.handling import Handling, web_server
from mellow.server.refusal import Refusal
from mellow.server.relay import Relay
from mellow.server.splicing import End

_GRACE_SECONDS = 0.2
_STRANGER = "This proxy serves only the program that `mellow run` started.\n"
_DISTRUST = (
    "The program hung up on seeing Mellow's certificate. If it has root certificates of its own, "
    "add the file in $MELLOW_AUTHORITY to them."
)


class Answerer(Protocol):
    """The servers themselves, or a recording of them."""

    async def answer(
        self, incoming: web.BaseRequest, request: Request, origin: Origin
    ) -> web.StreamResponse: ...

    async def carry(self, client: End, tunnel: Origin) -> None:
        """A tunnel that holds something other than HTTP/1."""


@asynccontextmanager
async def proxying(
    entrance: Entrance, capture: Capture, context: Context, relay: Relay, answerer: Answerer
) -> AsyncIterator[None]:
    """On leaving, every request has its record."""
    proxy = _Proxy(entrance, capture, context, relay, answerer)
    doorway = Doorway(entrance, proxy, capture, context)
    try:
        yield
    finally:
        await doorway.close()
        await proxy.close()


class _Proxy:
    def __init__(
        self,
        entrance: Entrance,
        capture: Capture,
        context: Context,
        relay: Relay,
        answerer: Answerer,
    ) -> None:
        self._entrance, self._capture, self._context = entrance, capture, context
        self._answerer = answerer
        self._handling = Handling(capture, relay, context, "http")
        self._servers: dict[Origin | None, web.Server] = {}
        self._abandoned: set[Origin | None] = set()

    def http(self, tunnel: Origin | None) -> web.Server:
        if tunnel not in self._servers:
            self._servers[tunnel] = web_server(partial(self._handle, tunnel), self._capture)
        return self._servers[tunnel]

    async def opaque(self, client: socket.socket, tunnel: Origin) -> None:
        reader, writer = await asyncio.open_connection(sock=client)
        try:
            await self._answerer.carry(End(reader, writer), tunnel)
        finally:
            writer.close()

    async def distrusted(self, tunnel: Origin) -> None:
        exchange = await self._capture.exchange(self._context, connect_request(tunnel))
        exchange.record = exchange.record._replace(locality="local")
        exchange.finish("broken", _DISTRUST)

    def requests_to(self, tunnel: Origin) -> int | None:
        server = self.http(tunnel)
        # Node connects again as soon as it has given a request up, and Go dials ahead.
        if tunnel in self._abandoned or server.connections:
            return None
        return server.requests_count

    async def close(self) -> None:
        await self._handling.wind_down(_GRACE_SECONDS)
        for server in self._servers.values():
            server.pre_shutdown()
        await asyncio.gather(*(one.shutdown(_GRACE_SECONDS) for one in self._servers.values()))

    async def _handle(self, tunnel: Origin | None, incoming: web.BaseRequest) -> web.StreamResponse:
        received = decode_headers(incoming.raw_headers)
        given = header(received, "proxy-authorization").encode("utf-8", "surrogateescape")
        if not tunnel and not self._entrance.admits(given):
            challenge = {"Proxy-Authenticate": 'Basic realm="mellow"'}
            return web.Response(status=407, headers=challenge, text=_STRANGER)
        try:
            return await self._handling.of(self._answer(tunnel, incoming, received))
        except asyncio.CancelledError:
            self._abandoned.add(tunnel)
            raise

    async def _answer(
        self, tunnel: Origin | None, incoming: web.BaseRequest, received: Headers
    ) -> web.StreamResponse:
        target = incoming.raw_path
        url = f"{tunnel}{target}" if tunnel and target.startswith("/") else target
        try:
            origin = origin_of(url)
        except ValueError:
            raise Refusal(400, "The proxy takes only whole http and https URLs.") from None
        request = Request(incoming.method, url, _onward(received, origin))
        request = await self._handling.with_body(request, incoming)
        return await self._answerer.answer(incoming, request, origin)


def _onward(received: Headers, origin: Origin) -> Headers:
    """Host is left to the URL unless it says something else, so that an edited URL still works."""
    is_implied = header(received, "host").lower() == origin.authority
    headers = end_to_end(received, "expect", *["host"] * is_implied)
    if header(received, "upgrade").lower() == "websocket":
        headers += [("Connection", "Upgrade"), ("Upgrade", "websocket")]
    return headers
