"""Passes one request upstream and its response back, byte for byte and as it arrives."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from functools import partial

from mellow.base.addresses import Origin
from mellow.base.records import Headers, header
from mellow.capture.exchange import Exchange, Request
from mellow.capture.http import rules
from mellow.capture.http.connection import Connection
from mellow.capture.http.response_parser import ResponseParser
from mellow.capture.http.transport import Response
from mellow.capture.tap import Tap
from mellow.core import Core
from mellow.ingest.server.downstream import ClientStream, Downstream, Incoming
from mellow.ingest.server.raw_response import downstream_of
from mellow.ingest.server.replies import Refusal
from mellow.ingest.server.run_token import RunToken, record_route
from mellow.ingest.server.upstream import Pool, fetch_http1, send_request


class Relay:
    """Forwards requests to their servers, for the gateway and for the proxy of `mellow run`."""

    def __init__(self, core: Core, run_token: RunToken | None = None) -> None:
        """`run_token` is given only under `mellow run`."""
        self.is_stopping = False
        self.pool = Pool()
        self._core = core
        self._run_token = run_token

    @property
    def why_cancelled(self) -> str:
        """The error to record for a call that is cancelled now."""
        if not self.is_stopping:
            return "Cancelled by client."
        if self._run_token:
            return "The program ended."
        return "Mellow's server was stopped."

    async def forward(
        self,
        incoming: Incoming,
        request: Request,
        origin: Origin,
        tap: Tap,
        extra_headers: Headers = (),
    ) -> Downstream:
        """Send `request` to `origin`, and stream the response to the client and to `tap`.

        `request.body` is as much as has been read; any more is taken from `incoming`. The client
        gets `extra_headers` too, and the record does not.
        """
        held = None
        try:
            pump = _ResponsePump(downstream_of(incoming), tap, extra_headers)
            rest = None
            if isinstance(incoming, ClientStream):
                can_be_held = incoming.can_be_held
            else:
                can_be_held = incoming.content.at_eof()
                if not can_be_held:
                    rest = incoming.content.iter_any()
            if self._core.bridge.breakpoints and can_be_held:
                held = await self._through_breakpoints(incoming, origin, tap, request)
            if held or isinstance(incoming, ClientStream):
                async with held or self._fetch(incoming, origin, tap, request) as response:
                    await pump.pass_response(response)
            else:
                await self._pass_http1(pump, origin, tap, request, rest)
            tap.finish()
            pump.downstream.end()
        except Exception as error:
            error.__traceback__ = None  # It is in a cycle that would keep the body in memory.
            if not pump.downstream.is_client_gone:
                pump.abort(rules.connection_problem(origin, error))
        finally:
            tap.finish("cancelled", self.why_cancelled)
            if held:
                # A breakpoint also records the unedited version, and both must go in one batch.
                tap.record_now()
        return pump.downstream

    async def _through_breakpoints(
        self, incoming: Incoming, origin: Origin, tap: Tap, request: Request
    ) -> AbstractAsyncContextManager[Response] | None:
        """The call by way of the breakpoints, or None if it should go straight to the server."""
        exchange = await tap.exchange()
        # What another process records has passed the breakpoints there.
        if exchange.record.id not in self._core.bus.in_flight:
            return None
        return self._core.send_hook(exchange, request, partial(self._fetch, incoming, origin, tap))

    async def _pass_http1(
        self,
        pump: "_ResponsePump",
        origin: Origin,
        tap: Tap,
        request: Request,
        rest: AsyncIterator[bytes] | None,
    ) -> None:
        """The way of nearly every call: from the server's connection straight to the client's."""
        outgoing = await self._with_run_token(origin, request)
        connection, parsed = await send_request(self.pool, origin, outgoing, rest)
        try:
            if outgoing is not request:
                tap.then(partial(record_route, headers=parsed.headers))
            await pump.pass_from_connection(connection, parsed)
        finally:
            self.pool.release(origin, connection)

    @asynccontextmanager
    async def _fetch(
        self, incoming: Incoming, origin: Origin, tap: Tap, request: Request
    ) -> AsyncIterator[Response]:
        """Send a request that a breakpoint has released, or that is not plain HTTP/1."""
        outgoing = await self._with_run_token(origin, request)
        if isinstance(incoming, ClientStream):
            fetching = incoming.fetch(self.pool, origin, outgoing)
        else:
            fetching = fetch_http1(self.pool, origin, outgoing)
        async with fetching as response:
            if outgoing is not request:
                tap.then(partial(record_route, headers=response.headers))
            yield response

    async def _with_run_token(self, origin: Origin, request: Request) -> Request:
        """The same request, unless it goes from a run to the user's own gateway."""
        if self._run_token and (token_headers := await self._run_token.headers_for(origin)):
            return replace(request, headers=[*request.headers, *token_headers])
        return request


class _ResponsePump:
    """Copies one response to the client and to the tap that records it."""

    def __init__(self, downstream: Downstream, tap: Tap, extra_headers: Headers) -> None:
        self.downstream = downstream
        self._tap = tap
        self._extra_headers = extra_headers

    async def pass_from_connection(self, connection: Connection, parsed: ResponseParser) -> None:
        """Copy a response straight from the server. A stream's chunks then wake no task."""
        connection.on_chunk = self._pass_chunk
        response = Response(parsed.status, parsed.headers, connection)
        await self.pass_response(response, parsed.reason, parsed.take())

    async def pass_response(
        self, response: Response, reason: str = "", first_chunk: bytes = b""
    ) -> None:
        """Copy a response. `first_chunk` is the part of the body that came with the head."""
        headers = response.headers
        outgoing = [*rules.end_to_end(headers), *self._extra_headers]
        self.downstream.begin(response.status, outgoing, reason)
        self._tap.respond(response.status, headers)
        self._pass_chunk(first_chunk)
        async for chunk in response.chunks:
            if not self._pass_chunk(chunk):
                await self.downstream.drain()
                await self._tap.wait_for_room()
        if response.trailers:
            self.downstream.trailers = response.trailers
            self._tap.then(partial(Exchange.add_trailers, trailers=response.trailers))
        is_framed = response.is_framed or self.downstream.has_length or _is_chunked(headers)
        if not is_framed and await self._tap.is_mid_answer():
            raise ConnectionResetError("it closed in the middle of the answer")

    def abort(self, problem: str) -> None:
        """Record a broken call, and tell the client: with a 502 if nothing was sent yet."""
        self._tap.finish("broken", problem)
        if not self.downstream.has_begun:
            raise Refusal(502, problem) from None
        # A clean end would pass part of a response off as all of it.
        self.downstream.abort()

    def _pass_chunk(self, chunk: bytes) -> bool:
        keeps_up = self.downstream.send(chunk)
        return self._tap.feed(chunk) and keeps_up


def _is_chunked(headers: Headers) -> bool:
    return "chunked" in header(headers, "transfer-encoding").lower()
