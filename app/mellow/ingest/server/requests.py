"""Receives HTTP requests, for both the gateway and the proxy of `mellow run`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from aiohttp import web
from aiohttp.http import HttpProcessingError

from mellow.base.records import Kind
from mellow.capture.bodies import BODY_LIMIT, joined
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.exchange import Exchange, Request
from mellow.capture.request import RequestCopy
from mellow.capture.worker import LARGE_BODY
from mellow.ingest.server.downstream import ClientStream, StreamHandler
from mellow.ingest.server.relay import Relay
from mellow.ingest.server.replies import Refusal

if TYPE_CHECKING:
    from mellow.ingest.server.http2 import Http2Request

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

LONGEST_HEADER = 64 * 1024
MOST_HEADERS = 128

_HALF_SENT = RequestCopy(b"", "the request ended before its body did")


def web_server(handler: Handler, capture: Capture) -> web.Server:
    """An aiohttp server that leaves bodies as they are, and logs nothing of a request."""
    # aiohttp would print a traceback that quotes the request, with any secret in it.
    logger = logging.Logger("mellow.ingest.server")
    logger.addHandler(_NoticeHandler(capture))
    return web.Server(
        handler,
        handler_cancellation=True,  # A client that leaves must close the upstream.
        auto_decompress=False,
        access_log=None,
        logger=logger,
        max_line_size=LONGEST_HEADER,
        max_field_size=LONGEST_HEADER,
        max_headers=MOST_HEADERS,
    )


def opens_websocket(incoming: web.BaseRequest) -> bool:
    return incoming.method == "GET" and incoming.headers.get("upgrade", "").lower() == "websocket"


class ActiveRequests:
    """Tracks the requests being handled, and reads their bodies.

    A request whose body never arrives whole is recorded under `context`.
    """

    def __init__(self, capture: Capture, relay: Relay, context: Context, kind: Kind) -> None:
        self._capture = capture
        self._relay = relay
        self._context = context
        self._kind = kind
        self._tasks: set[asyncio.Task[object] | None] = set()

    async def run(self, handling: Awaitable[web.StreamResponse]) -> web.StreamResponse:
        """Await one request's handler, and turn a `Refusal` into its response."""
        task = asyncio.current_task()
        self._tasks.add(task)
        try:
            return await handling
        except Refusal as refusal:
            refusal.__traceback__ = None  # It is in a cycle that would keep the body in memory.
            return refusal.response(self._capture.masker_for_reply())
        finally:
            self._tasks.discard(task)

    async def serve_socket(
        self, incoming: web.BaseRequest, request: Request, handler: StreamHandler
    ) -> web.StreamResponse:
        """Serve a WebSocket. `handler` answers its handshake, and each request that it carries."""
        # Imported late: few programs open one.
        from mellow.ingest.server.responses_socket import socket_for

        socket = socket_for(incoming, request, self._capture.taps.worker)

        async def answer(stream: ClientStream, carried: Request) -> web.StreamResponse:
            await self._capture.wait_for_room()
            try:
                return await handler(stream, carried)
            except Refusal as refusal:
                return refusal.response(self._capture.masker_for_reply())

        return await socket.serve(answer)

    async def shut_down(self, grace: float) -> None:
        """Give requests `grace` seconds, cancel the rest, and wait until all are recorded."""
        if tasks := [task for task in self._tasks if task]:
            await asyncio.wait(tasks, timeout=grace)
        self._relay.is_stopping = True
        while tasks := [task for task in self._tasks if task]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        await self._capture.taps.settle()

    async def read_body(self, request: Request, incoming: web.BaseRequest) -> Request:
        """The request with its body.

        Reading stops just past the size that a record keeps. The relay streams any remainder.
        """
        # While the recorder is behind, bodies wait with their clients and not in our memory.
        await self._capture.wait_for_room()
        if incoming.headers.get("expect", "").lower() == "100-continue" and incoming.transport:
            incoming.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        chunks = []
        size = 0
        try:
            while size <= BODY_LIMIT and not incoming.content.at_eof():
                chunks.append(await incoming.content.readany())
                size += len(chunks[-1])
                if size > LARGE_BODY:
                    await self._capture.taps.wait_for_room(size)
            body = await joined(chunks)
        except (asyncio.CancelledError, ConnectionError):
            self._record_half_sent(request)
            raise asyncio.CancelledError from None
        except Exception:
            raise Refusal(400, "The request's body is not valid HTTP.") from None
        return Request(request.method, request.url, request.headers, body)

    async def read_http2_body(self, request: Request, stream: "Http2Request") -> Request:
        await self._capture.wait_for_room()
        try:
            return await stream.with_body(request)
        except asyncio.CancelledError:
            self._record_half_sent(request)
            raise

    def _record_half_sent(self, request: Request) -> None:
        def start(copy: RequestCopy, began: int) -> Exchange:
            return self._capture.exchange_at_once(self._context, request, copy, kind=self._kind)

        self._capture.tap(request, start, _HALF_SENT).finish("cancelled", self._relay.why_cancelled)


class _NoticeHandler(logging.Handler):
    """Turns aiohttp's log lines into notices that quote nothing from the request."""

    def __init__(self, capture: Capture) -> None:
        super().__init__(logging.WARNING)
        self._capture = capture

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, HttpProcessingError | web.RequestPayloadError):
            self._capture.notice("Refused a request that is not valid HTTP.", "warning")
        else:
            self._capture.notice(f"A request failed in Mellow: {type(error).__name__}.", "error")
