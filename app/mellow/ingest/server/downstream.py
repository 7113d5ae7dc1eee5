"""The client's side of one request, whichever protocol carried it.

So the relay and a replay answer an HTTP/1 request, an HTTP/2 stream and a turn on a WebSocket
with the same code.
"""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

from aiohttp import web

from mellow.base.addresses import Origin
from mellow.base.records import Headers
from mellow.capture.exchange import Request
from mellow.capture.http.transport import Response
from mellow.ingest.server.upstream import Pool


class Downstream(web.StreamResponse):
    """A response on its way to the client. A handler returns it when it is done."""

    has_begun = False
    has_length = False
    trailers: Headers = ()
    """They go out with `end`, if the protocol has them."""

    @property
    def is_client_gone(self) -> bool:
        raise NotImplementedError

    def begin(self, status: int, headers: Headers, reason: str = "") -> None:
        """Prepare the head. It goes out with the next `send` at the latest."""
        raise NotImplementedError

    def send(self, data: bytes) -> bool:
        """Send part of the body. Returns False if the client is behind: await `drain` then."""
        raise NotImplementedError

    async def drain(self) -> None:
        raise NotImplementedError

    def end(self) -> None:
        """End the body cleanly."""
        raise NotImplementedError

    def abort(self) -> None:
        """Stop without ending the body, so that the client sees a failure."""
        raise NotImplementedError


class ClientStream(Downstream):
    """A request that is not plain HTTP/1. It knows its way to the server, and to the client."""

    can_be_held = True
    """Whether a breakpoint may hold it."""

    def fetch(
        self, pool: Pool, origin: Origin, request: Request
    ) -> AbstractAsyncContextManager[Response]:
        """Send the request, which may have been edited, to a server."""
        raise NotImplementedError

    def accept_without_server(self) -> bool:
        """Accept a handshake if each request on its socket can find its own server or answer."""
        return False

    def conclude(self, response: web.StreamResponse) -> None:
        """Take what a handler returned. If that is a refusal, it has yet to be sent."""
        if isinstance(response, web.Response) and not self.is_client_gone:
            self.begin(response.status, list(response.headers.items()))
            self.send(response.body if isinstance(response.body, bytes) else b"")
            self.end()


Incoming = web.BaseRequest | ClientStream
"""A request that waits for its response."""

StreamHandler = Callable[[ClientStream, Request], Awaitable[web.StreamResponse]]
