"""Relays a WebSocket and keeps its text messages, or plays them back from a recording.

Mellow ends the socket on both sides. Only the server's side is compressed.
"""

import asyncio
import os
from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from aiohttp import web

from mellow.base import jsontext
from mellow.base.addresses import Origin
from mellow.base.records import Headers, header
from mellow.capture.exchange import Request
from mellow.capture.http.rules import end_to_end
from mellow.capture.http.transport import Response, StreamPair
from mellow.capture.http.websocket import DEFLATE, DROPPED, Message, WebSocket, accept_value
from mellow.dialects.framing import ServerSentEvents
from mellow.ingest.server.downstream import ClientStream, StreamHandler
from mellow.ingest.server.raw_response import RawResponse
from mellow.ingest.server.transcript import CONTENT_TYPE, Line, OtherMessage, Side, Transcript
from mellow.ingest.server.upstream import Pool, send_request

GOING_AWAY = 1001
INTERNAL_ERROR = 1011

_UPGRADE = [("Connection", "Upgrade"), ("Upgrade", "websocket")]
_EXTENSIONS = "sec-websocket-extensions"
_LAST_MESSAGES_SECONDS = 5


class Handshake(ClientStream):
    """The request that opens a WebSocket. A 101 in answer gives `client`."""

    can_be_held = False

    def __init__(self, incoming: web.BaseRequest, request: Request) -> None:
        super().__init__()
        self.request = replace(request, headers=[*end_to_end(request.headers), *_UPGRADE])
        self.client: WebSocket | None = None
        self._raw = RawResponse(incoming)

    @property
    def is_client_gone(self) -> bool:
        return self._raw.is_client_gone

    async def serve(self, handler: StreamHandler) -> web.StreamResponse:
        """Answer the handshake and serve the socket to its end. Returns aiohttp's response."""
        response = await handler(self, self.request)
        if not self.has_begun:
            return response
        if self.client:
            await self._after_handshake(self.client, handler)
        return self._raw

    def begin(self, status: int, headers: Headers, reason: str = "") -> None:
        self.has_begun = True
        if status != 101:
            self._raw.begin(status, headers, reason)
            self.has_length = self._raw.has_length
            return
        accept = accept_value(header(self.request.headers, "sec-websocket-key"))
        kept = end_to_end(headers, "sec-websocket-accept", _EXTENSIONS, "content-type")
        self._raw.begin(status, [*kept, *_UPGRADE, ("Sec-WebSocket-Accept", accept)], reason)
        self.client = WebSocket.to_client(self._raw.switch_to_raw())

    def send(self, data: bytes) -> bool:
        if self.client:
            return True
        return self._raw.send(data)

    async def drain(self) -> None:
        await self._raw.drain()

    def end(self) -> None:
        self._raw.end()

    def abort(self) -> None:
        if self.client:
            self.client.close(INTERNAL_ERROR, "Mellow could not go on. Its log says why.")
        else:
            self._raw.abort()

    async def _after_handshake(self, client: WebSocket, handler: StreamHandler) -> None:
        raise NotImplementedError


@asynccontextmanager
async def open_socket(
    pool: Pool, origin: Origin, request: Request
) -> AsyncIterator[tuple[Response, WebSocket | None]]:
    """Send a handshake. Gives the response, and the socket if it is a 101: the caller closes it."""
    headers = [*end_to_end(request.headers, _EXTENSIONS, "sec-websocket-key"), *_UPGRADE]
    headers.append(("Sec-WebSocket-Key", b64encode(os.urandom(16)).decode()))
    if DEFLATE in header(request.headers, _EXTENSIONS):
        headers.append(("Sec-WebSocket-Extensions", DEFLATE))
    connection, parsed = await send_request(pool, origin, replace(request, headers=headers), None)
    if parsed.status == 101:
        pair = StreamPair(connection.switch_to_raw(), connection)
        kept = [one for one in parsed.headers if one[0].lower() != "content-type"]
        response = Response(101, [*kept, CONTENT_TYPE], connection, is_framed=True)
        yield response, WebSocket.to_server(pair, header(parsed.headers, _EXTENSIONS))
        return
    try:
        yield Response(parsed.status, parsed.headers, connection), None
    finally:
        pool.release(origin, connection)


class RelayedSocket(Handshake):
    """A WebSocket in no protocol that Mellow knows. The body of its 101 is a transcript.

    Live, the messages pass directly and the transcript is only for the record. In a replay the
    transcript is all that there is, and `drain` plays it.
    """

    def __init__(self, incoming: web.BaseRequest, request: Request) -> None:
        super().__init__(incoming, request)
        self._is_live = False
        self._framer = ServerSentEvents()
        self._to_play: list[Line] = []
        self._received = 0

    @asynccontextmanager
    async def fetch(self, pool: Pool, origin: Origin, request: Request) -> AsyncIterator[Response]:
        self._is_live = True
        async with open_socket(pool, origin, request) as (response, server):
            if not server:
                yield response
                return
            relay = _MessageRelay(server)
            try:
                yield response._replace(chunks=relay.transcript(self))
            finally:
                relay.stop()

    def send(self, data: bytes) -> bool:
        if self._is_live or not self.client:
            return super().send(data)
        self._to_play += map(Line.of, self._framer.feed(data))
        return not self._to_play

    async def drain(self) -> None:
        if not self.client:
            await super().drain()
        while self.client and self._to_play:
            await self._play(self.client, self._to_play.pop(0))

    async def _play(self, client: WebSocket, line: Line) -> None:
        """Send what the server sent, or wait for the client to send what it did."""
        if line.side == "server" and line.close_code:
            client.close(line.close_code, line.text)
        elif line.side == "server":
            client.send(line.text)
            await client.drain()
        else:
            message = await client.receive()
            self._received += 1
            if message is None:
                self._to_play.clear()
            elif line.close_code or not _is_same(message, line.text):
                raise OtherMessage(self._received)

    async def _after_handshake(self, client: WebSocket, handler: StreamHandler) -> None:
        await client.wait_closed()


class _MessageRelay:
    """Copies messages both ways until either side closes."""

    def __init__(self, server: WebSocket) -> None:
        self._server = server
        self._transcript = Transcript()
        self._events: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._copiers: list[asyncio.Task[None]] = []

    async def transcript(self, handshake: Handshake) -> AsyncIterator[bytes]:
        """Start copying, and give each message's event."""
        client = handshake.client
        assert client
        client.pings_go_to = self._server
        self._copiers = [
            asyncio.create_task(self._copy("client", client, self._server)),
            asyncio.create_task(self._copy("server", self._server, client)),
        ]
        try:
            while (event := await self._events.get()) is not None:
                yield event
        except asyncio.CancelledError:
            if handshake.is_client_gone:  # Some of what it sent may not have been read yet.
                await asyncio.wait(self._copiers[:1], timeout=_LAST_MESSAGES_SECONDS)
            # A replay must know that the client sent no more than this.
            while not self._events.empty() and (event := self._events.get_nowait()):
                yield event
            if client.close_code is None and self._server.close_code is None:
                yield self._transcript.close("client", DROPPED, "")
            raise

    def stop(self) -> None:
        self._server.hang_up()
        for copier in self._copiers:
            copier.cancel()

    async def _copy(self, side: Side, source: WebSocket, target: WebSocket) -> None:
        while part := await source.receive_part():
            target.send(part.data, is_last=part.is_last)
            if event := self._transcript.message(side, part.data, is_last=part.is_last):
                self._events.put_nowait(event)
            await target.drain()
        target.close(source.close_code, source.close_reason)
        self._events.put_nowait(
            self._transcript.close(side, source.close_code, source.close_reason)
        )
        self._events.put_nowait(None)


def _is_same(message: Message, recorded: str) -> bool:
    """Whether a message is the recorded one. JSON may be spaced and ordered otherwise."""
    if not isinstance(message, str):
        return False
    parsed = jsontext.parse(message)
    return message == recorded or (parsed is not None and parsed == jsontext.parse(recorded))
