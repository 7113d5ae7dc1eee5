"""The relay's HTTP client: a pool of connections, and sending a request just as it came."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from mellow.base.addresses import Origin, target_of
from mellow.base.records import Headers, header
from mellow.capture.exchange import Request
from mellow.capture.http import policy
from mellow.capture.http.connection import Connection
from mellow.capture.http.policy import Proxy, basic_credentials
from mellow.capture.http.response_parser import Dropped, NotHttp, ResponseParser, chunk_of
from mellow.capture.http.rules import encode_head
from mellow.capture.http.transport import Response, StreamPair

_IDLE_SECONDS = 7

_IDEMPOTENT = ("GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE")
_EXPECTS_A_BODY = ("POST", "PUT", "PATCH")


async def send_request(
    pool: "Pool", origin: Origin, request: Request, rest: AsyncIterator[bytes] | None
) -> tuple[Connection, ResponseParser]:
    """Send a request, and return its connection and response once the head has arrived.

    `rest` is the part of the body that follows `request.body`. The caller releases the connection.
    """
    body = request.body
    headers = list(request.headers) if rest else list(with_content_length(request))
    if rest and not header(headers, "content-length"):
        headers.append(("Transfer-Encoding", "chunked"))
        body = chunk_of(body)
        rest = _chunked(rest)
    head = _request_head(origin, pool.proxy_for(origin), request, headers)
    reused = pool.take_idle(origin)
    while True:
        connection = reused or await pool.connect(origin)
        try:
            return connection, await connection.send(request.method, head, body, rest=rest)
        except BaseException as error:
            pool.release(origin, connection)
            # The server may have closed an idle connection just as we used it, so try a new one.
            # A model call is a POST, and is never sent twice.
            can_retry = request.method in _IDEMPOTENT and rest is None
            if not (reused and can_retry and isinstance(error, Dropped)):
                raise
            reused = None


@asynccontextmanager
async def fetch_http1(
    pool: "Pool", origin: Origin, request: Request, rest: AsyncIterator[bytes] | None = None
) -> AsyncIterator[Response]:
    """Like `send_request`, but releases the connection itself."""
    connection, parsed = await send_request(pool, origin, request, rest)
    try:
        yield Response(parsed.status, parsed.headers, connection)
    finally:
        pool.release(origin, connection)


class Pool:
    """Keep-alive connections, by server.

    One timer serves them all: each sweep closes the stale connections, and marks the idle ones as
    stale.
    """

    def __init__(self) -> None:
        self.proxy_for = lru_cache(maxsize=256)(policy.proxy_for)
        self._idle: defaultdict[Origin, list[Connection]] = defaultdict(list)
        self._stale: dict[Origin, list[Connection]] = {}
        self._sweep_timer: asyncio.TimerHandle | None = None

    def take_idle(self, origin: Origin) -> Connection | None:
        """An idle connection that is still usable, if there is one."""
        while waiting := self._idle.get(origin) or self._stale.get(origin):
            connection = waiting.pop()
            if policy.is_quiet(connection.transport):
                return connection
            connection.hang_up()
        return None

    async def connect(self, origin: Origin) -> Connection:
        """Open a new connection, through the user's proxy if there is one."""
        connection = Connection()
        proxy = self.proxy_for(origin)
        if origin.scheme == "http":
            await policy.connect(origin, proxy, connection, tunnel=False)
            return connection
        context = await policy.tls_context()
        plain = await policy.connect(origin, proxy, connection, tunnel=True)
        connection.connection_made(await policy.start_tls(plain, connection, origin.host, context))
        return connection

    async def connect_http2(self, origin: Origin, connection: asyncio.Protocol) -> None:
        """Connect an HTTP/2 client. Its connection is not pooled."""
        proxy = self.proxy_for(origin)
        if origin.scheme == "http":
            await policy.connect(origin, proxy, connection, tunnel=True)
            return
        context = await policy.tls_context(protocol="h2")
        plain = await policy.connect(origin, proxy, asyncio.Protocol(), tunnel=True)
        secure = await policy.start_tls(plain, connection, origin.host, context)
        connection.connection_made(secure)
        if secure.get_extra_info("ssl_object").selected_alpn_protocol() != "h2":
            secure.abort()
            raise ConnectionError("it does not speak HTTP/2")

    async def open_tunnel(self, origin: Origin) -> StreamPair:
        """Open a connection for bytes that Mellow passes on without reading."""
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        transport = await policy.connect(origin, self.proxy_for(origin), protocol, tunnel=True)
        loop = asyncio.get_running_loop()
        return StreamPair(reader, asyncio.StreamWriter(transport, protocol, reader, loop))

    def release(self, origin: Origin, connection: Connection) -> None:
        """Keep a connection for the next request, or close it if it cannot be reused."""
        if not connection.end_request():
            connection.hang_up()
            return
        self._idle[origin].append(connection)
        if not self._sweep_timer:
            self._schedule_sweep()

    def close(self) -> None:
        self._close_stale()
        self._close_stale()  # The first call has made the rest stale.

    def _schedule_sweep(self) -> None:
        loop = asyncio.get_running_loop()
        self._sweep_timer = loop.call_later(_IDLE_SECONDS, self._close_stale)

    def _close_stale(self) -> None:
        for connections in self._stale.values():
            for connection in connections:
                connection.transport.abort()
        self._stale = self._idle
        self._idle = defaultdict(list)
        if self._sweep_timer:
            self._sweep_timer.cancel()
            self._sweep_timer = None
        if self._stale:
            self._schedule_sweep()


def with_content_length(request: Request) -> Headers:
    """The request's headers, with a Content-Length that fits its body."""
    declared = header(request.headers, "content-length")
    length = str(len(request.body))
    needs_length = declared or request.body or request.method in _EXPECTS_A_BODY
    if declared == length or not needs_length:
        return request.headers
    others = [pair for pair in request.headers if pair[0].lower() != "content-length"]
    return [*others, ("Content-Length", length)]


def _request_head(
    origin: Origin, proxy: Proxy | None, request: Request, headers: list[tuple[str, str]]
) -> bytes:
    """The encoded head. Adds Host and any credentials to `headers`, in place."""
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
        return encode_head(f"{request.method} {target} HTTP/1.1", headers)
    except NotHttp:
        raise ValueError("a header of the request holds a line break") from None


async def _chunked(rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    async for data in rest:
        yield chunk_of(data)
    yield chunk_of(b"")
