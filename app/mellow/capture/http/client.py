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
from mellow.capture.http.response_parser import Dropped, NotHttp, ResponseParser, chunk_of

_KEPT_CONNECTIONS = 20
_IDLE_SECONDS = 5

# httpx logs each whole URL at INFO, which the debug plugins need on, and a URL may hold a key.
_is_sending = ContextVar("is_sending", default=False)
logging.getLogger("httpx").addFilter(lambda _: not _is_sending.get())


class Client(httpx.AsyncClient):
    """A failure of the network is an OSError, which `connection_problem` can explain."""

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
    """httpx would fail on an odd Location, even though it is not asked to follow it."""
    response.headers.pop("location", None)


class Transport(httpx.AsyncBaseTransport):
    """Sends requests by the rules of `network`, with a pool for each server."""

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
        stream = _Stream()
        tunnel = self._origin.scheme == "https"
        await policy.connect(self._origin, self._proxy, stream, tunnel=tunnel, timeout=timeout)
        return stream


class _Stream(asyncio.Protocol, httpcore.AsyncNetworkStream):
    """One connection. httpcore's parser is strict, so it is handed each response in tidy form."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._response: ResponseParser | None = None
        self._has_head = False
        self._is_idle = True
        self._error: Exception | None = None
        self._tidied = asyncio.StreamReader()
        self._has_room = asyncio.Event()
        self._has_room.set()

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if self._is_idle and buffer:
            self._response = ResponseParser(buffer.partition(b" ")[0].decode())
            self._is_idle = False
            self._has_head = False
        # After a close, `read` gives the server's early response, or else the error.
        if buffer and not self._transport.is_closing():
            self._transport.write(buffer)
            async with asyncio.timeout(timeout):
                await self._has_room.wait()

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        async with asyncio.timeout(timeout):
            data = await self._tidied.read(max_bytes)
        if not data:
            raise self._error or Dropped()
        self._is_idle = self._response is not None and self._response.is_over
        return data

    async def aclose(self) -> None:
        self._transport.abort()

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> Self:
        async with asyncio.timeout(timeout):
            secure = await policy.start_tls(
                self._transport, self, server_hostname or "", ssl_context
            )
        self._tidied = asyncio.StreamReader()
        self.connection_made(secure)
        return self

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":  # Which to httpcore means that it cannot be reused.
            is_spoilt = self._response is not None and not self._response.keeps_alive
            return is_spoilt or not policy.is_quiet(self._transport)
        if info == "headers" and self._response:
            return self._response.headers
        return None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._tidied.set_transport(transport)

    def data_received(self, data: bytes) -> None:
        response = self._response
        if self._error:
            return
        if response is None or response.is_over:
            self._transport.abort()
            return
        try:
            response.feed(data)
        except NotHttp as error:
            self._error = error
            self._transport.abort()
        self._pass_on(response)

    def connection_lost(self, error: Exception | None) -> None:
        response = self._response
        if response and not (response.is_over or error or self._error):
            response.feed_eof()
            self._pass_on(response)
        self._error = self._error or Dropped()
        self._tidied.feed_eof()
        self._has_room.set()

    def pause_writing(self) -> None:
        self._has_room.clear()

    def resume_writing(self) -> None:
        self._has_room.set()

    def _pass_on(self, response: ResponseParser) -> None:
        if not response.status:
            return
        tidy = b""
        if not self._has_head:
            self._has_head = True
            tidy = b"HTTP/1.1 %d\r\n" % response.status
            if response.is_over and not response.body:
                self._tidied.feed_data(tidy + b"Content-Length: 0\r\n\r\n")
                return
            tidy += b"Transfer-Encoding: chunked\r\n\r\n"
        if body := response.take():
            tidy += chunk_of(body)
        if response.is_over:
            tidy += chunk_of(b"")
        self._tidied.feed_data(tidy)
