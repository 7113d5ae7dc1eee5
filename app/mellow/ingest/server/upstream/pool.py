"""Sends a request as it came, on a pooled connection."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from mellow.base.addresses import Origin, target_of
from mellow.base.records import Headers, header
from mellow.capture.exchange import Request
from mellow.capture.http import policy
from mellow.capture.http.policy import Proxy, basic_credentials
from mellow.capture.http.response_parser import Dropped, NotHttp, ResponseParser, chunk_of
from mellow.ingest.server.heads import spelled
from mellow.ingest.server.tunnel import End
from mellow.ingest.server.upstream.connection import Connection

_IDLE_SECONDS = 7

_IDEMPOTENT = ("GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE")
_EXPECTS_A_BODY = ("POST", "PUT", "PATCH")


class Pool:
    def __init__(self) -> None:
        self.proxy_for = lru_cache(maxsize=256)(policy.proxy_for)
        self._idle: defaultdict[Origin, list[Connection]] = defaultdict(list)
        self._stale: dict[Origin, list[Connection]] = {}
        self._sweep: asyncio.TimerHandle | None = None

    def idle(self, origin: Origin) -> Connection | None:
        while waiting := self._idle.get(origin) or self._stale.get(origin):
            connection = waiting.pop()
            if policy.is_quiet(connection.transport):
                return connection
            connection.hang_up()
        return None

    async def connect(self, origin: Origin) -> Connection:
        connection = Connection()
        proxy = self.proxy_for(origin)
        if origin.scheme == "http":
            await policy.connect(origin, proxy, connection, tunnel=False)
            return connection
        context = await policy.tls_context()
        plain = await policy.connect(origin, proxy, connection, tunnel=True)
        connection.connection_made(await policy.start_tls(plain, connection, origin.host, context))
        return connection

    async def unparsed(self, origin: Origin) -> End:
        """A connection for bytes that Mellow does not read."""
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        transport = await policy.connect(origin, self.proxy_for(origin), protocol, tunnel=True)
        loop = asyncio.get_running_loop()
        return End(reader, asyncio.StreamWriter(transport, protocol, reader, loop))

    def release(self, origin: Origin, connection: Connection) -> None:
        if not connection.end_request():
            connection.hang_up()
            return
        self._idle[origin].append(connection)
        self._sweep = self._sweep or self._sweep_later()

    def close(self) -> None:
        self._close_stale()
        self._close_stale()  # The first call has made the rest stale.

    def _sweep_later(self) -> asyncio.TimerHandle:
        return asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._close_stale)

    def _close_stale(self) -> None:
        for connections in self._stale.values():
            for connection in connections:
                connection.transport.abort()
        self._stale, self._idle = self._idle, defaultdict(list)
        if self._sweep:
            self._sweep.cancel()
        self._sweep = self._sweep_later() if self._stale else None


async def ask(
    pool: Pool, origin: Origin, request: Request, rest: AsyncIterator[bytes] | None
) -> tuple[Connection, ResponseParser]:
    """`rest` is the body after `request.body`. The caller releases the connection."""
    headers, body = list(request.headers if rest else _with_length(request)), request.body
    if rest and not header(headers, "content-length"):
        headers.append(("Transfer-Encoding", "chunked"))
        body, rest = chunk_of(body), _chunked(rest)
    head = _head(origin, pool.proxy_for(origin), request, headers)
    idle = pool.idle(origin)
    while True:
        connection = idle or await pool.connect(origin)
        try:
            return connection, await connection.ask(request.method, head, body, rest=rest)
        except BaseException as error:
            pool.release(origin, connection)
            # The server may have closed it just then. A model call is never sent twice.
            is_harmless = request.method in _IDEMPOTENT and rest is None
            if not (idle and is_harmless and isinstance(error, Dropped)):
                raise
            idle = None


def _with_length(request: Request) -> Headers:
    given, length = header(request.headers, "content-length"), str(len(request.body))
    if given == length or not (given or request.body or request.method in _EXPECTS_A_BODY):
        return request.headers
    others = [pair for pair in request.headers if pair[0].lower() != "content-length"]
    return [*others, ("Content-Length", length)]


def _head(
    origin: Origin, proxy: Proxy | None, request: Request, headers: list[tuple[str, str]]
) -> bytes:
    target = target_of(request.url)
    if not header(headers, "host"):
        headers.insert(0, ("Host", origin.authority))
    if "@" in request.url and not header(headers, "authorization"):
        url = urlsplit(request.url)
        if url.username:
            credentials = basic_credentials(unquote(url.username), unquote(url.password or ""))
            headers.append(("Authorization", credentials))
    if proxy and proxy.forwards(origin):
        target = f"{origin}{target}"
        headers += proxy.headers
    try:
        return spelled(f"{request.method} {target} HTTP/1.1", headers)
    except NotHttp:
        raise ValueError("a header of the request holds a line break") from None


async def _chunked(rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    async for data in rest:
        yield chunk_of(data)
    yield chunk_of(b"")
