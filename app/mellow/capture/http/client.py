"""httpx, set up for the requests that Mellow makes itself. It is slow to import.

httpx builds the requests and httpcore pools the connections. The connections themselves and the
reading of responses are the relay's, so that the two cannot disagree.
"""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterable, AsyncIterator
from contextvars import ContextVar
from typing import Any, Self, cast

import httpcore
import httpx

from mellow.base.addresses import Origin, origin_of
from mellow.capture.http import policy
from mellow.capture.http.connection import Connection
from mellow.capture.http.response_parser import Dropped, ResponseParser, chunk_of

_KEPT_CONNECTIONS = 20
_IDLE_SECONDS = 5

# httpx logs each whole URL at INFO, which the debug plugins need on, and a URL may hold a key.
_is_sending = ContextVar("is_sending", default=False)
logging.getLogger("httpx").addFilter(lambda _: not _is_sending.get())


class Client(httpx.AsyncClient):
    """The httpx client for Mellow's own requests.

    A failure of the network is an OSError, which `connection_problem` can explain.
    """

    def __init__(self, *, verify: bool = True, connect_anew: bool = False) -> None:
        super().__init__(
            transport=Transport(verify=verify, connect_anew=connect_anew),
            trust_env=False,
            event_hooks={"response": [_hide_location]},
        )

    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        before = _is_sending.set(True)
        try:
            return await super().send(request, **options)
        finally:
            _is_sending.reset(before)


async def _hide_location(response: httpx.Response) -> None:
    """Removes Location, since httpx fails on an odd one even when it follows no redirect."""
    response.headers.pop("location", None)


class Transport(httpx.AsyncBaseTransport):
    """Sends requests by the rules of `policy`, with a pool for each server."""

    def __init__(self, *, verify: bool = True, connect_anew: bool = False) -> None:
        self._verify = verify
        self._kept = 0 if connect_anew else _KEPT_CONNECTIONS
        self._pools: dict[Origin, tuple[httpcore.AsyncConnectionPool, policy.Proxy | None]] = {}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url = request.url
        origin = origin_of(f"{url.scheme}://{url.netloc.decode('ascii')}")
        pool, proxy = self._pools.get(origin) or await self._add_pool(origin)
        headers = request.headers.raw
        extensions = dict(request.extensions)
        target = extensions.pop("target", url.raw_path)
        if proxy and proxy.forwards(origin):
            target = str(origin).encode() + target
            headers += [(name.encode(), value.encode()) for name, value in proxy.headers]
        address = httpcore.URL(
            scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=target
        )
        outgoing = httpcore.Request(
            request.method, address, headers=headers, content=request.stream, extensions=extensions
        )
        try:
            response = await pool.handle_async_request(outgoing)
        except httpcore.ProtocolError as error:
            raise httpx.ProtocolError(str(error)) from error
        received = response.extensions["network_stream"].get_extra_info("headers")
        return httpx.Response(
            response.status,
            headers=[(n.encode(), v.encode("utf-8", "surrogateescape")) for n, v in received],
            stream=_Body(response),
            extensions={"headers_as_sent": received},
        )

    async def aclose(self) -> None:
        for pool, _ in self._pools.values():
            await pool.aclose()

    async def _add_pool(
        self, origin: Origin
    ) -> tuple[httpcore.AsyncConnectionPool, policy.Proxy | None]:
        proxy = policy.proxy_for_own_request(origin)
        context = None
        if origin.scheme == "https":
            context = await policy.tls_context(verify=self._verify)
        pool = httpcore.AsyncConnectionPool(
            ssl_context=context,
            max_connections=None,
            max_keepalive_connections=self._kept,
            keepalive_expiry=_IDLE_SECONDS,
            network_backend=_Backend(origin, proxy),
        )
        return self._pools.setdefault(origin, (pool, proxy))


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: httpcore.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in cast(AsyncIterable[bytes], self._response.stream):
            yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()


class _Backend(httpcore.AsyncNetworkBackend):
    """Opens the connections to one server. httpcore knows nothing of the proxy."""

    def __init__(self, origin: Origin, proxy: policy.Proxy | None) -> None:
        self._origin = origin
        self._proxy = proxy

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: object = None,
    ) -> "_Stream":
        connection = Connection()
        tunnel = self._origin.scheme == "https"
        await policy.connect(self._origin, self._proxy, connection, tunnel=tunnel, timeout=timeout)
        return _Stream(connection)


class _Stream(httpcore.AsyncNetworkStream):
    """A `Connection` as httpcore wants it.

    httpcore's parser is strict, so it reads each response rewritten as a bare status line and
    a chunked body. The real headers are in `get_extra_info("headers")`.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._response: ResponseParser | None = None
        self._is_idle = True
        self._is_head_read = False
        self._is_reusable = True

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if not buffer:
            return
        if self._is_idle:
            method = buffer.partition(b" ")[0].decode()
            self._response = self._connection.expect_response(method)
            self._is_idle = False
            self._is_head_read = False
        # After a close, `read` gives the server's early response, or else the error.
        if self._connection.is_open:
            self._connection.write(buffer)
            async with asyncio.timeout(timeout):
                await self._connection.drain()

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        """All that has arrived. To httpcore, `max_bytes` is only a buffer size."""
        response = self._response
        if response is None or self._is_idle:
            raise Dropped
        async with asyncio.timeout(timeout):
            while not self._has_unread(response):
                await self._connection.wait_for_data()
        data = self._rewrite(response)
        if response.is_over:
            self._is_idle = True
            self._is_reusable = self._connection.end_request()
        return data

    async def aclose(self) -> None:
        self._connection.hang_up()

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> Self:
        connection = self._connection
        async with asyncio.timeout(timeout):
            secure = await policy.start_tls(
                connection.transport, connection, server_hostname or "", ssl_context
            )
        connection.connection_made(secure)
        return self

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":  # Which to httpcore means that it cannot be reused.
            return not (self._is_reusable and policy.is_quiet(self._connection.transport))
        if info == "headers" and self._response:
            return self._response.headers
        return None

    def _has_unread(self, response: ResponseParser) -> bool:
        if not self._is_head_read:
            return bool(response.status)
        return response.is_over or any(response.body)

    def _rewrite(self, response: ResponseParser) -> bytes:
        """Take the unread part of the response, in the form that httpcore reads."""
        data = b""
        body = response.take()
        if not self._is_head_read:
            self._is_head_read = True
            data = b"HTTP/1.1 %d\r\n" % response.status
            if response.is_over and not body:
                return data + b"Content-Length: 0\r\n\r\n"
            data += b"Transfer-Encoding: chunked\r\n\r\n"
        if body:
            data += chunk_of(body)
        if response.is_over:
            data += chunk_of(b"")
        return data
