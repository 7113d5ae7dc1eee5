"""Passes one request upstream and its response back, byte for byte and as it arrives."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import replace
from functools import partial

from aiohttp import web

from mellow.base.addresses import Origin
from mellow.base.records import Headers, header
from mellow.capture.exchange import Request
from mellow.capture.http import rules
from mellow.capture.http.response_parser import ResponseParser
from mellow.capture.http.transport import Response
from mellow.capture.tap import Tap
from mellow.core import Core
from mellow.ingest.server.raw_response import RawResponse
from mellow.ingest.server.replies import Refusal
from mellow.ingest.server.run_token import RunToken, note_route
from mellow.ingest.server.tunnel import splice
from mellow.ingest.server.upstream.connection import Connection
from mellow.ingest.server.upstream.pool import Pool, ask


class Relay:
    def __init__(self, core: Core, run_key: RunToken | None = None) -> None:
        """Only `mellow run` gives a key."""
        self.is_stopping = False
        self.pool = Pool()
        self._core, self._run_key = core, run_key

    @property
    def why_cancelled(self) -> str:
        if not self.is_stopping:
            return "Cancelled by client."
        return "The program ended." if self._run_key else "Mellow's server was stopped."

    async def forward(
        self,
        incoming: web.BaseRequest,
        request: Request,
        origin: Origin,
        tap: Tap,
        added: Headers = (),
    ) -> RawResponse:
        """`request.body` is as much as has been read; any more is taken from `incoming`.

        The client gets the `added` headers too, and the record does not.
        """
        held = None
        try:
            way = _Way(RawResponse(incoming), tap, added)
            rest = None if incoming.content.at_eof() else incoming.content.iter_any()
            can_wait = self._core.bridge.breakpoints and not rest and not _is_upgrade(request)
            if can_wait and (held := self._past_breakpoints(origin, tap, request)):
                async with held as response:
                    await way.pass_on(response)
            else:
                connection, answer = await self._ask(origin, tap, request, rest)
                try:
                    await way.pass_straight(connection, answer, request)
                finally:
                    self.pool.release(origin, connection)
            tap.finish()
            way.outlet.end()
        except Exception as error:
            error.__traceback__ = None  # It is in a cycle that would keep the body in memory.
            if not way.outlet.is_abandoned:
                way.break_off(rules.connection_problem(origin, error))
        finally:
            tap.finish("cancelled", self.why_cancelled)
            if held:  # What the server saw or said is a record too, and both must go in one batch.
                tap.caught_up()
        return way.outlet

    def _past_breakpoints(
        self, origin: Origin, tap: Tap, request: Request
    ) -> AbstractAsyncContextManager[Response] | None:
        exchange = tap.caught_up()
        # What another process records has passed the breakpoints there.
        if exchange.record.id not in self._core.bus.in_flight:
            return None
        return self._core.detour(exchange, request, partial(self._fetch, origin, tap))

    async def _ask(
        self, origin: Origin, tap: Tap, request: Request, rest: AsyncIterator[bytes] | None
    ) -> tuple[Connection, ResponseParser]:
        for_own_gateway = await self._run_key.headers_for(origin) if self._run_key else ()
        if for_own_gateway:
            request = replace(request, headers=[*request.headers, *for_own_gateway])
        connection, answer = await ask(self.pool, origin, request, rest)
        if for_own_gateway:
            note_route(tap.caught_up(), answer.headers)
        return connection, answer

    @asynccontextmanager
    async def _fetch(self, origin: Origin, tap: Tap, request: Request) -> AsyncIterator[Response]:
        connection, answer = await self._ask(origin, tap, request, None)
        try:
            yield _response(connection, answer)
        finally:
            self.pool.release(origin, connection)


class _Way:
    """From the server's answer to the client, and to the record."""

    def __init__(self, outlet: RawResponse, tap: Tap, added: Headers) -> None:
        self.outlet, self._tap, self._added = outlet, tap, added

    async def pass_straight(
        self, connection: Connection, answer: ResponseParser, request: Request
    ) -> None:
        response = _response(connection, answer)
        if answer.status == 101 and _is_upgrade(request):
            self.outlet.begin(answer.status, response.headers, answer.reason)
            self._tap.respond(answer.status, response.headers)
            self._tap.finish()  # A WebSocket's record is its handshake.
            await splice(self.outlet.unparsed(), connection.unparsed())
        else:
            connection.shortcut = self._pass_chunk
            await self.pass_on(response, answer.reason, answer.take())

    async def pass_on(self, response: Response, reason: str = "", arrived: bytes = b"") -> None:
        status, headers, chunks = response
        self.outlet.begin(status, [*rules.end_to_end(headers), *self._added], reason)
        self._tap.respond(status, headers)
        self._pass_chunk(arrived)
        async for chunk in chunks:
            if not self._pass_chunk(chunk):
                await self.outlet.flushed()
        has_sure_end = self.outlet.has_length or _is_chunked(headers)
        if not has_sure_end and self._tap.caught_up().is_mid_answer:
            raise ConnectionResetError("it closed in the middle of the answer")

    def break_off(self, problem: str) -> None:
        self._tap.finish("broken", problem)
        exchange = self._tap.caught_up()
        if not self.outlet.has_begun:
            raise Refusal(502, exchange.finish().record.error or "") from None
        self.outlet.break_off()  # A clean end would pass part of a response off as all of it.

    def _pass_chunk(self, chunk: bytes) -> bool:
        has_room = self.outlet.send(chunk)
        self._tap.feed(chunk)
        return has_room


def _response(connection: Connection, answer: ResponseParser) -> Response:
    return Response(answer.status, answer.headers, connection)


def _is_upgrade(request: Request) -> bool:
    return bool(header(request.headers, "upgrade"))


def _is_chunked(headers: Headers) -> bool:
    return "chunked" in header(headers, "transfer-encoding").lower()
