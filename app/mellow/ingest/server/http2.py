"""Serves a client that speaks only HTTP/2. Each stream goes to the same handler as any request."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from h2.errors import ErrorCodes

from mellow.base.addresses import Origin, target_of
from mellow.base.records import Headers, header
from mellow.capture.bodies import BODY_LIMIT, in_parts, joined
from mellow.capture.exchange import TRAILER_PREFIX, Request
from mellow.capture.http.http2 import Http2Connection, Stream
from mellow.capture.http.response_parser import Dropped, NotHttp
from mellow.capture.http.rules import end_to_end
from mellow.capture.http.transport import Response
from mellow.ingest.server.downstream import ClientStream
from mellow.ingest.server.upstream import Pool, fetch_http1, with_content_length

_SILENT_SECONDS = 1.0
"""After this, a client that has not ended its body is taken to be waiting for the response."""
_SILENT_SECONDS_IF_DUPLEX = 0.1
_DUPLEX_TYPES = ("application/grpc", "application/connect+", "application/vnd.amazon.eventstream")
_STILL_SENDING = "the program was still sending it when it went out"

_Handler = Callable[["Http2Request"], Awaitable[web.StreamResponse]]


class Http2Client:
    """One client's connection to `origin`, and the server's connections that carry its requests."""

    def __init__(self, origin: Origin, handler: _Handler) -> None:
        self.origin = origin
        self.protocol = Http2Connection(self._on_request)
        self.protocol.on_lost = self.close
        self.is_closed = False
        self._handler = handler
        self._servers: list[Http2Connection] = []
        self._connecting = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    async def server(self, pool: Pool) -> Http2Connection:
        """A connection to the server that has room for a request."""
        async with self._connecting:
            for server in list(self._servers):
                if server.has_room:
                    return server
                if not server.streams:
                    server.close()
                    self._servers.remove(server)
            server = Http2Connection()
            self._servers.append(server)
            await pool.connect_http2(self.origin, server)
            return server

    def close(self) -> None:
        self.is_closed = True
        for connection in (self.protocol, *self._servers):
            connection.close()

    def _on_request(self, stream: Stream) -> None:
        task = asyncio.create_task(self._serve(stream))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: stream.close(ErrorCodes.INTERNAL_ERROR))
        stream.on_error = task.cancel  # A client that leaves must close the upstream.

    async def _serve(self, stream: Stream) -> None:
        request = Http2Request(self, stream)
        request.conclude(await self._handler(request))
        await stream.drain()
        stream.close(ErrorCodes.NO_ERROR)  # Only tells a client that is still sending to stop.


class Http2Request(ClientStream):
    """A request on one stream, and its response."""

    def __init__(self, client: Http2Client, stream: Stream) -> None:
        super().__init__()
        self._client = client
        self._stream = stream
        self._unsent_head: Headers = ()
        self._is_body_read = False
        self.method = header(stream.headers, ":method")
        self.target = header(stream.headers, ":path")
        self.received = _without_pseudo_headers(stream.headers)
        if not header(self.received, "host"):
            self.received.insert(0, ("host", header(stream.headers, ":authority")))

    @property
    def is_client_gone(self) -> bool:
        return self._stream.error is not None

    async def with_body(self, request: Request) -> Request:
        """The request with as much of its body as the client sends before it wants an answer."""
        patience = None
        if header(request.headers, "content-type").startswith(_DUPLEX_TYPES):
            patience = _SILENT_SECONDS_IF_DUPLEX
        elif not header(request.headers, "content-length"):
            patience = _SILENT_SECONDS
        loop = asyncio.get_running_loop()
        chunks = []
        size = 0
        with suppress(TimeoutError):
            async with asyncio.timeout(patience) as silence:
                async for chunk in self._stream:
                    chunks.append(chunk)
                    size += len(chunk)
                    if size > BODY_LIMIT:
                        break
                    if patience == _SILENT_SECONDS:
                        silence.reschedule(loop.time() + patience)
                else:
                    self._is_body_read = True
        self.can_be_held = self._is_body_read
        gap = None if self._is_body_read else _STILL_SENDING
        return Request(request.method, request.url, request.headers, await joined(chunks), gap)

    @asynccontextmanager
    async def fetch(self, pool: Pool, origin: Origin, request: Request) -> AsyncIterator[Response]:
        if origin != self._client.origin:  # A rerun has moved the call to another provider.
            async with fetch_http1(pool, origin, request) as response:
                yield response
            return
        server = await self._client.server(pool)
        has_body = bool(request.body or self._stream.trailers) or not self._is_body_read
        outgoing = server.start_request(self._head_for(origin, request), has_body=has_body)
        upload = asyncio.create_task(self._upload(outgoing, request.body)) if has_body else None
        try:
            headers = await outgoing.wait_for_headers()
            status = header(headers, ":status")
            if not status.isdecimal():
                raise NotHttp
            headers = _without_pseudo_headers(headers)
            yield Response(int(status), headers, outgoing, True, outgoing.trailers)
        finally:
            if upload:
                upload.cancel()
            outgoing.close()

    def begin(self, status: int, headers: Headers, reason: str = "") -> None:
        self.has_begun = True
        head = [(":status", str(status))]
        for name, value in end_to_end(headers):
            if name.startswith(TRAILER_PREFIX):  # From a recording.
                self.trailers = [*self.trailers, (name.removeprefix(TRAILER_PREFIX), value)]
            else:
                head.append((name, value))
        self._unsent_head = head

    def send(self, data: bytes) -> bool:
        # A head with gRPC's status is the whole response, and must itself end the stream.
        if self._unsent_head and (data or not header(self._unsent_head, "grpc-status")):
            self._stream.send_headers(self._unsent_head)
            self._unsent_head = ()
        return self._stream.send(data)

    async def drain(self) -> None:
        await self._stream.drain()

    def end(self) -> None:
        if self._unsent_head:
            self._stream.send_headers(self._unsent_head, is_last=not self.trailers)
            self._unsent_head = ()
            if not self.trailers:
                return
        self._stream.end(self.trailers)

    def abort(self) -> None:
        self._stream.close(ErrorCodes.INTERNAL_ERROR)

    def _head_for(self, origin: Origin, request: Request) -> Headers:
        headers = request.headers
        if self._is_body_read and header(headers, "content-length"):
            headers = with_content_length(request)  # The body may have been edited.
        head = [
            (":method", request.method),
            (":scheme", origin.scheme),
            (":authority", header(headers, "host") or origin.authority),
            (":path", target_of(request.url)),
            *end_to_end(headers, "host"),
        ]
        if header(self.received, "te"):  # gRPC servers insist on it.
            head.append(("te", "trailers"))
        return head

    async def _upload(self, outgoing: Stream, body: bytes) -> None:
        """Sends the body that was read, and then the rest as the client sends it."""
        with suppress(Dropped, NotHttp):
            for part in in_parts(body):
                if not outgoing.send(part):
                    await outgoing.drain()
            async for chunk in self._stream:
                if not outgoing.send(chunk):
                    await outgoing.drain()
            outgoing.end(self._stream.trailers)


def _without_pseudo_headers(headers: Headers) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers if not name.startswith(":")]
