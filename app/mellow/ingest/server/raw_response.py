"""Writes a response to the client as it is given. aiohttp's own would add and drop bytes."""

import asyncio
from http.client import responses
from typing import Any

from aiohttp import web

from mellow.base.records import Headers, header
from mellow.capture.http.response_parser import chunk_of, has_no_body
from mellow.ingest.server.heads import spelled
from mellow.ingest.server.tunnel import End

_MOST_UNSENT = 64 * 2**10


class RawResponse(web.StreamResponse):
    """A handler returns it when it is done, and aiohttp then only waits for it to go out."""

    def __init__(self, incoming: web.BaseRequest) -> None:
        super().__init__()
        if incoming.transport is None:
            raise asyncio.CancelledError
        self.has_begun = self.has_length = False
        self._incoming, self._transport = incoming, incoming.transport
        self._head = b""
        self._is_chunked = self._is_silent = False
        self._stays_open = incoming.keep_alive and incoming.version.minor > 0

    @property
    def keep_alive(self) -> bool:
        return self._stays_open

    @property
    def is_abandoned(self) -> bool:
        return self._transport.is_closing()

    def begin(self, status: int, headers: Headers, reason: str = "") -> None:
        """The head goes with the next `send`, even an empty one, which saves a system call."""
        self.has_length = bool(header(headers, "content-length"))
        self._is_silent = has_no_body(self._incoming.method, status)
        if not (self.has_length or self._is_silent) and self._incoming.version.minor:
            self._is_chunked, headers = True, [*headers, ("Transfer-Encoding", "chunked")]
        if not self._stays_open:
            headers = [*headers, ("Connection", "close")]
        self._head = spelled(f"HTTP/1.1 {status} {reason or responses.get(status, '')}", headers)
        self.has_begun = True

    def send(self, data: bytes) -> bool:
        """Whether the client keeps up. If not, `flushed` should be awaited."""
        if self._is_chunked and data:
            self._put(chunk_of(data))
        else:
            self._put(b"" if self._is_silent else data)
        return self._transport.get_write_buffer_size() <= _MOST_UNSENT

    async def flushed(self) -> None:
        await self._incoming.writer.drain()

    def end(self) -> None:
        self._put(chunk_of(b"") if self._is_chunked else b"")

    def break_off(self) -> None:
        self._transport.close()

    def unparsed(self) -> End:
        """After a 101. aiohttp would parse the frames and make new ones."""
        self._put(b"")
        self._stays_open, frames = False, _Unparsed(self._transport, self._incoming)
        self._incoming.protocol.set_parser(frames)  # type: ignore[arg-type]
        return End(frames.reader, frames)

    async def prepare(self, request: Any) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        await self.flushed()  # Before aiohttp takes the next request from this client.

    def _put(self, data: bytes) -> None:
        data, self._head = self._head + data, b""
        if data and not self._transport.is_closing():  # Or aiohttp is about to cancel the handler.
            self._transport.write(data)


class _Unparsed:
    """Stands where a connection's WebSocket parser would."""

    def __init__(self, transport: asyncio.Transport, incoming: web.BaseRequest) -> None:
        self.write, self.drain, self.close = transport.write, incoming.writer.drain, transport.close
        self.reader = asyncio.StreamReader()
        self.reader.set_transport(transport)

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self.reader.feed_data(data)
        return False, b""

    def feed_eof(self) -> None:
        self.reader.feed_eof()
