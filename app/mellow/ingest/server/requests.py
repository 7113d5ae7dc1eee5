"""How the gateway and the proxy of `mellow run` both take requests in."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError

from mellow.base.records import Kind
from mellow.capture.bodies import BODY_LIMIT
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.capture.request import RequestCopy
from mellow.ingest.server.heads import LONGEST_HEADER, MOST_HEADERS
from mellow.ingest.server.relay import Relay
from mellow.ingest.server.replies import Refusal

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

_HALF_SENT = RequestCopy(b"", "the request ended before its body did")


def web_server(handler: Handler, capture: Capture) -> web.Server:
    # aiohttp would print a traceback that quotes the request, with any secret in it.
    logger = logging.Logger("mellow.ingest.server")
    logger.addHandler(_Notices(capture))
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


class ActiveRequests:
    """The requests under way. One that never arrives whole is recorded under `context`."""

    def __init__(self, capture: Capture, relay: Relay, context: Context, kind: Kind) -> None:
        self._capture, self._relay, self._context, self._kind = capture, relay, context, kind
        self._tasks: set[asyncio.Task[object] | None] = set()

    async def of(self, answering: Awaitable[web.StreamResponse]) -> web.StreamResponse:
        self._tasks.add(task := asyncio.current_task())
        try:
            return await answering
        except Refusal as refusal:
            refusal.__traceback__ = None  # It is in a cycle that would keep the body in memory.
            return refusal.response(self._capture.masker)
        finally:
            self._tasks.discard(task)

    async def wind_down(self, grace: float) -> None:
        """Returns once every call has its record. Those that outlast the grace are cancelled."""
        if tasks := [task for task in self._tasks if task]:
            await asyncio.wait(tasks, timeout=grace)
        self._relay.is_stopping = True
        while tasks := [task for task in self._tasks if task]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        self._capture.taps.catch_up()

    async def with_body(self, request: Request, incoming: web.BaseRequest) -> Request:
        """All of it, or just past what a record keeps. The relay streams any remainder."""
        # While the recorder is behind, bodies wait in their senders and not in memory.
        await self._capture.bus.room()
        if incoming.headers.get("expect", "").lower() == "100-continue" and incoming.transport:
            incoming.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        chunks, size = [], 0
        try:
            while size <= BODY_LIMIT and not incoming.content.at_eof():
                chunks.append(await incoming.content.readany())
                size += len(chunks[-1])
        except (asyncio.CancelledError, ConnectionError):
            exchange = self._capture.exchange_at_once(
                self._context, request, _HALF_SENT, kind=self._kind
            )
            exchange.finish("cancelled", self._relay.why_cancelled)
            raise asyncio.CancelledError from None
        except Exception:
            raise Refusal(400, "The request's body is not valid HTTP.") from None
        return Request(request.method, request.url, request.headers, b"".join(chunks))


class _Notices(logging.Handler):
    def __init__(self, capture: Capture) -> None:
        super().__init__(logging.WARNING)
        self._capture = capture

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        if isinstance(error, HttpProcessingError | web.RequestPayloadError):
            self._capture.notice("Refused a request that is not valid HTTP.", "warning")
        else:
            self._capture.notice(f"A request failed in Mellow: {type(error).__name__}.", "error")
