"""The forward proxy for one program: it accepts connections, opens tunnels and reads requests."""

import asyncio
import re
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Protocol

from aiohttp import web

from mellow.base.addresses import Origin, origin_of
from mellow.base.records import Headers, header
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.capture.http.rules import decode_headers, end_to_end
from mellow.ingest.run.endpoint import ProxyEndpoint
from mellow.ingest.run.live import connect_request
from mellow.ingest.server.acceptor import Acceptor
from mellow.ingest.server.downstream import Incoming
from mellow.ingest.server.relay import Relay
from mellow.ingest.server.replies import Refusal
from mellow.ingest.server.requests import ActiveRequests, opens_websocket, web_server
from mellow.ingest.server.tunnel import StreamPair

if TYPE_CHECKING:
    from mellow.ingest.server.http2 import Http2Client, Http2Request

_CONNECT = b"CONNECT "
_LONGEST_HEAD = 16_384
_HEAD_SECONDS = 60
_GRACE_SECONDS = 0.2
_CERTIFICATE_CHECK_SECONDS = 2
"""A client that keeps a connection for longer than this has accepted its certificate."""
_SILENT_SECONDS = 3
"""After this the client is taken to be waiting for a server that speaks first."""
_AUTHORIZATION = re.compile(rb"\r\nproxy-authorization:([^\r]*)", re.IGNORECASE)
_WANTS_NO_REPLY = b"\r\nMellow-Reply: none\r\n"
"""Node's shim must hand over a socket at once, and cannot take our reply out of it later."""
_CAN_BE_READ = b"\r\nMellow-Protocol: h2\r\n"
"""From Node's shim. Other tunnels that hold only HTTP/2 are gRPC's, which has its own roots."""
_HTTP_2_PREFACE = b"PRI * HTTP/2"
_TLS_HANDSHAKE = b"\x16"
_ONLY_HTTP_2 = (b"\0\x10\0\x05\0\x03\x02h2", b"\0\x10\0\x0e\0\x0c\x08grpc-exp\x02h2")
"""The ALPN extension as gRPC clients send it."""
_HTTP = re.compile(rb"[A-Z-]{1,20}(?: /| ?\Z)|OPTIONS \*")
_CHALLENGE = b'407 Proxy Authentication Required\r\nProxy-Authenticate: Basic realm="mellow"'
_UNAUTHORIZED = "This proxy serves only the program that `mellow run` started.\n"
_DISTRUST = (
    "The program hung up on seeing Mellow's certificate. If it has root certificates of its own, "
    "add the file in $MELLOW_AUTHORITY to them."
)


class Responder(Protocol):
    """What answers the program's requests: the real servers, or a recording of them."""

    async def answer(
        self, incoming: Incoming, request: Request, origin: Origin
    ) -> web.StreamResponse: ...

    async def handle_tunnel(self, client: StreamPair, tunnel: Origin) -> None:
        """Handle a tunnel that holds something that Mellow does not read."""


@asynccontextmanager
async def proxying(
    endpoint: ProxyEndpoint, capture: Capture, context: Context, relay: Relay, responder: Responder
) -> AsyncIterator[None]:
    """Serve the proxy while the context lasts. On leaving, every request has its record."""
    proxy = _Proxy(endpoint, capture, context, relay, responder)
    acceptor = ConnectionAcceptor(endpoint, proxy, capture, context)
    try:
        yield
    finally:
        await acceptor.close()
        await proxy.close()


class ConnectionHandlers(Protocol):
    """What handles a connection, once the acceptor knows what it carries."""

    def http_server(self, tunnel: Origin | None) -> Callable[[], asyncio.Protocol]:
        """The protocol factory for HTTP/1 in a tunnel, or for plain proxy requests (None)."""

    def http2_server(self, tunnel: Origin) -> asyncio.Protocol:
        """The protocol for one HTTP/2 connection."""

    async def handle_opaque(self, client: socket.socket, tunnel: Origin) -> None:
        """Handle a tunnel that holds something that Mellow does not read."""

    async def report_distrust(self, tunnel: Origin) -> None:
        """Record that the program rejected Mellow's certificate for this server."""

    def requests_to(self, tunnel: Origin) -> int | None:
        """The number of requests to this server so far.

        None if the program may have reason to open a connection there and not use it.
        """


class ConnectionAcceptor:
    """Accepts the program's connections, answers CONNECT, and starts TLS.

    It works on bare sockets, since starting TLS inside one of aiohttp's handlers leaks the
    connection.
    """

    def __init__(
        self,
        endpoint: ProxyEndpoint,
        handlers: ConnectionHandlers,
        capture: Capture,
        context: Context,
    ) -> None:
        self._endpoint = endpoint
        self._handlers = handlers
        self._loop = asyncio.get_running_loop()
        self._acceptor = Acceptor(endpoint.listener, self._receive, capture, context)

    async def close(self) -> None:
        # The program may have ended over a certificate just now.
        await self._acceptor.close(_GRACE_SECONDS)

    async def _receive(self, client: socket.socket) -> None:
        # The loop is handed a copy, so that this one can always be closed here.
        with client, suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            first_bytes = await self._peek(client)
            # Only part of the word may have arrived.
            if _CONNECT.startswith(first_bytes[: len(_CONNECT)]):
                head = await self._read_head(client)
                tunnel = await self._open_tunnel(client, head)
                await self._serve_tunnel(client, tunnel, reads_http2=_CAN_BE_READ in head)
            else:
                await self._serve_http(client, None)

    async def _open_tunnel(self, client: socket.socket, head: bytes) -> Origin:
        """Answer a CONNECT request, and return the server that it names."""
        credentials = _AUTHORIZATION.search(head)
        if not credentials or not self._endpoint.is_authorized(credentials[1]):
            raise await self._reject(client, _CHALLENGE)
        try:
            tunnel = origin_of(f"https://{head.split()[1].decode('ascii')}")
        except ValueError:
            raise await self._reject(client, b"400 Bad Request") from None
        if _WANTS_NO_REPLY not in head:
            await self._loop.sock_sendall(client, b"HTTP/1.1 200 Connection established\r\n\r\n")
        return tunnel

    async def _reject(self, client: socket.socket, status: bytes) -> OSError:
        """Send an error status, and return the exception that ends the connection."""
        reply = b"HTTP/1.1 %s\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status
        await self._loop.sock_sendall(client, reply)
        return ConnectionAbortedError()

    async def _serve_tunnel(
        self, client: socket.socket, tunnel: Origin, *, reads_http2: bool
    ) -> None:
        """Tell from its first bytes whether a tunnel holds TLS, HTTP or something else."""
        first_bytes = b""
        timeout = None if reads_http2 or tunnel.port in (80, 443) else _SILENT_SECONDS
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                first_bytes = await self._peek(client)
        is_grpc = not reads_http2 and any(alpn in first_bytes for alpn in _ONLY_HTTP_2)
        if first_bytes.startswith(_TLS_HANDSHAKE) and not is_grpc:
            try:
                await self._start_tls(client, tunnel)
            except (OSError, ValueError):
                await self._handlers.report_distrust(tunnel)
        elif reads_http2:
            server = partial(self._handlers.http2_server, tunnel._replace(scheme="http"))
            await self._loop.connect_accepted_socket(server, client.dup())
        elif _HTTP.match(first_bytes):
            await self._serve_http(client, tunnel._replace(scheme="http"))
        else:
            await self._handlers.handle_opaque(client.dup(), tunnel)

    async def _start_tls(self, client: socket.socket, tunnel: Origin) -> None:
        """Serve HTTPS in a tunnel. Raises if the client rejects the certificate.

        wget and Node check it only after the handshake, and then just hang up.
        """
        context = self._endpoint.authority.context_for(tunnel.host)
        requests = self._handlers.requests_to(tunnel)
        waiting = _FirstBytes(self._handlers, tunnel)
        transport, _ = await self._loop.connect_accepted_socket(
            lambda: waiting, client.dup(), ssl=context
        )
        client.close()
        began = self._loop.time()
        try:
            sent_data = await waiting.sent_data
        except asyncio.CancelledError:
            transport.close()
            raise
        is_spare = requests is None or requests != self._handlers.requests_to(tunnel)
        if (
            not sent_data
            and not is_spare
            and self._loop.time() - began < _CERTIFICATE_CHECK_SECONDS
        ):
            raise ConnectionResetError

    async def _serve_http(self, client: socket.socket, tunnel: Origin | None) -> None:
        await self._loop.connect_accepted_socket(self._handlers.http_server(tunnel), client.dup())

    async def _read_head(self, client: socket.socket) -> bytes:
        """Read a request's head and not a byte more: what follows belongs to the tunnel."""
        head = b""
        async with asyncio.timeout(_HEAD_SECONDS):
            while not head.endswith(b"\r\n\r\n"):
                if len(head) > _LONGEST_HEAD:
                    raise ConnectionAbortedError
                available = head + await self._peek(client)
                before, end, _ = available.partition(b"\r\n\r\n")
                head += client.recv(len(before + end) - len(head))
        return head

    async def _peek(self, client: socket.socket) -> bytes:
        """Wait for bytes from the client, and return them without consuming them."""
        while True:
            with suppress(BlockingIOError):
                if waiting := client.recv(_LONGEST_HEAD, socket.MSG_PEEK):
                    return waiting
                raise ConnectionResetError
            readable = asyncio.Event()
            self._loop.add_reader(client.fileno(), readable.set)
            try:
                await readable.wait()
            finally:
                self._loop.remove_reader(client.fileno())


class _Proxy:
    """The `ConnectionHandlers` that read requests and pass them to a `Responder`."""

    def __init__(
        self,
        endpoint: ProxyEndpoint,
        capture: Capture,
        context: Context,
        relay: Relay,
        responder: Responder,
    ) -> None:
        self._endpoint = endpoint
        self._capture = capture
        self._context = context
        self._responder = responder
        self._requests = ActiveRequests(capture, relay, context, "http")
        self._servers: dict[Origin | None, web.Server] = {}
        self._http2_clients: list[Http2Client] = []
        self._abandoned: set[Origin | None] = set()

    def http_server(self, tunnel: Origin | None) -> web.Server:
        if tunnel not in self._servers:
            self._servers[tunnel] = web_server(partial(self._handle, tunnel), self._capture)
        return self._servers[tunnel]

    def http2_server(self, tunnel: Origin) -> asyncio.Protocol:
        # Imported late: few programs need it.
        from mellow.ingest.server.http2 import Http2Client

        client = Http2Client(
            tunnel, lambda one: self._requests.run(self._answer_http2(tunnel, one))
        )
        self._http2_clients = [one for one in self._http2_clients if not one.is_closed]
        self._http2_clients.append(client)
        return client.protocol

    async def handle_opaque(self, client: socket.socket, tunnel: Origin) -> None:
        reader, writer = await asyncio.open_connection(sock=client)
        try:
            await self._responder.handle_tunnel(StreamPair(reader, writer), tunnel)
        finally:
            writer.close()

    async def report_distrust(self, tunnel: Origin) -> None:
        exchange = await self._capture.exchange(self._context, connect_request(tunnel))
        exchange.record = exchange.record._replace(locality="local")
        exchange.finish("broken", _DISTRUST)

    def requests_to(self, tunnel: Origin) -> int | None:
        server = self.http_server(tunnel)
        # Node connects again as soon as it has given a request up, and Go dials ahead.
        if tunnel in self._abandoned or server.connections:
            return None
        return server.requests_count

    async def close(self) -> None:
        await self._requests.shut_down(_GRACE_SECONDS)
        for client in self._http2_clients:
            client.close()
        for server in self._servers.values():
            server.pre_shutdown()
        await asyncio.gather(*(one.shutdown(_GRACE_SECONDS) for one in self._servers.values()))

    async def _handle(self, tunnel: Origin | None, incoming: web.BaseRequest) -> web.StreamResponse:
        received = decode_headers(incoming.raw_headers)
        credentials = header(received, "proxy-authorization").encode("utf-8", "surrogateescape")
        if not tunnel and not self._endpoint.is_authorized(credentials):
            challenge = {"Proxy-Authenticate": 'Basic realm="mellow"'}
            return web.Response(status=407, headers=challenge, text=_UNAUTHORIZED)
        try:
            return await self._requests.run(self._answer(tunnel, incoming, received))
        except asyncio.CancelledError:
            self._abandoned.add(tunnel)
            raise

    async def _answer(
        self, tunnel: Origin | None, incoming: web.BaseRequest, received: Headers
    ) -> web.StreamResponse:
        target = incoming.raw_path
        url = target
        if tunnel and target.startswith("/"):
            url = f"{tunnel}{target}"
        try:
            origin = origin_of(url)
        except ValueError:
            raise Refusal(400, "The proxy takes only whole http and https URLs.") from None
        request = Request(incoming.method, url, _headers_to_forward(received, origin))
        if opens_websocket(incoming):
            answer = partial(self._responder.answer, origin=origin)
            return await self._requests.serve_socket(incoming, request, answer)
        request = await self._requests.read_body(request, incoming)
        return await self._responder.answer(incoming, request, origin)

    async def _answer_http2(self, tunnel: Origin, stream: "Http2Request") -> web.StreamResponse:
        if not stream.target.startswith("/"):
            raise Refusal(400, "Over HTTP/2, the proxy takes only requests for a path.")
        headers = _headers_to_forward(stream.received, tunnel)
        request = Request(stream.method, f"{tunnel}{stream.target}", headers)
        request = await self._requests.read_http2_body(request, stream)
        return await self._responder.answer(stream, request, tunnel)


class _FirstBytes(asyncio.Protocol):
    """Hands a connection to its server once the client has sent something."""

    def __init__(self, handlers: ConnectionHandlers, tunnel: Origin) -> None:
        self.sent_data: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._handlers = handlers
        self._tunnel = tunnel

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        agreed = self._transport.get_extra_info("ssl_object").selected_alpn_protocol()
        if agreed == "h2" or data.startswith(_HTTP_2_PREFACE):
            handler = self._handlers.http2_server(self._tunnel)
        else:
            handler = self._handlers.http_server(self._tunnel)()
        self._transport.set_protocol(handler)
        handler.connection_made(self._transport)
        handler.data_received(data)
        if not self.sent_data.done():
            self.sent_data.set_result(True)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.sent_data.done():
            self.sent_data.set_result(False)


def _headers_to_forward(received: Headers, origin: Origin) -> Headers:
    """The request's headers, without those that are meant for the proxy.

    Host is dropped if the URL implies it, so that the request still works once its URL is edited.
    """
    if header(received, "host").lower() == origin.authority:
        return end_to_end(received, "expect", "host")
    return end_to_end(received, "expect")
