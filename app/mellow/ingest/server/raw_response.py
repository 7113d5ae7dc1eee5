"""Writes a response to the client as it is given. aiohttp's own would add and drop bytes."""

import asyncio
from http.client import responses
from typing import Any

from aiohttp import web

from mellow.base.records import Headers, header
from mellow.capture.http.response_parser import chunk_of, has_no_body
from mellow.capture.http.rules import encode_head
from mellow.capture.http.transport import StreamPair
from mellow.ingest.server.downstream import ClientStream, Downstream, Incoming

_MAX_UNSENT_BYTES = 64 * 2**10


def downstream_of(incoming: Incoming) -> Downstream:
    """Where the response to a request is written."""
    if isinstance(incoming, ClientStream):
        return incoming
    return RawResponse(incoming)


class RawResponse(Downstream):
    """An HTTP/1 response that is written straight to the client's socket.

    Once a handler has returned it, aiohttp only waits for it to go out.
    """

    def __init__(self, incoming: web.BaseRequest) -> None:
        super().__init__()
        if incoming.transport is None:
            raise asyncio.CancelledError
        self._incoming = incoming
        self._transport = incoming.transport
        self._unsent_head = b""
        self._is_chunked = False
        self._has_no_body = False
        self._stays_open = incoming.keep_alive and incoming.version.minor > 0

    @property
    def keep_alive(self) -> bool:
        return self._stays_open

    @property
    def is_client_gone(self) -> bool:
        return self._transport.is_closing()

    def begin(self, status: int, headers: Headers, reason: str = "") -> None:
        # The head waits for the next `send`, which saves a system call.
        self.has_length = bool(header(headers, "content-length"))
        self._has_no_body = has_no_body(self._incoming.method, status)
        if not (self.has_length or self._has_no_body) and self._incoming.version.minor:
            self._is_chunked = True
            headers = [*headers, ("Transfer-Encoding", "chunked")]
        if not self._stays_open:
            headers = [*headers, ("Connection", "close")]
        self._unsent_head = encode_head(
            f"HTTP/1.1 {status} {reason or responses.get(status, '')}", headers
        )
        self.has_begun = True

    def send(self, data: bytes) -> bool:
        if self._is_chunked and data:
            self._write(chunk_of(data))
        elif self._has_no_body:
            self._write(b"")
        else:
            self._write(data)
        return self._transport.get_write_buffer_size() <= _MAX_UNSENT_BYTES

    async def drain(self) -> None:
        await self._incoming.writer.drain()

    def end(self) -> None:
        if self._is_chunked:
            self._write(chunk_of(b""))
        else:
            self._write(b"")  # The head may still be unsent.

    def abort(self) -> None:
        self._transport.close()

    def switch_to_raw(self) -> StreamPair:
        """Take the connection over after a 101. aiohttp would parse and rebuild the frames."""
        self._write(b"")
        self._stays_open = False
        frames = _RawFrames(self._transport, self._incoming)
        self._incoming.protocol.set_parser(frames)  # type: ignore[arg-type]
        return StreamPair(frames.reader, frames)

    async def prepare(self, request: Any) -> None:
        pass

    async def write_eof(self, data: bytes = b"") -> None:
        await self.drain()  # Before aiohttp takes the next request from this client.

    def _write(self, data: bytes) -> None:
        data = self._unsent_head + data
        self._unsent_head = b""
        # If the client has gone, aiohttp is about to cancel the handler.
        if data and not self._transport.is_closing():
            self._transport.write(data)


class _RawFrames:
    """Takes the place of aiohttp's WebSocket parser, and hands the bytes on unread."""

    def __init__(self, transport: asyncio.Transport, incoming: web.BaseRequest) -> None:
        self.write = transport.write
        self.drain = incoming.writer.drain
        self.close = transport.close
        self.reader = asyncio.StreamReader()
        self.reader.set_transport(transport)

    def feed_data(self, data: bytes) -> tuple[bool, bytes]:
        self.reader.feed_data(data)
        return False, b""

    def feed_eof(self) -> None:
        self.reader.feed_eof()
