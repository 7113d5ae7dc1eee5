"""Sends the requests that Mellow makes itself, and records each."""

import asyncio
import re
import string
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from mellow.base.addresses import Origin, origin_of, target_of
from mellow.base.records import Entry, Headers, Kind, Record
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.exchange import Exchange, OnText, Request
from mellow.capture.http.policy import CONNECT_SECONDS
from mellow.capture.http.rules import IDLE_AFTER_END_SECONDS, connection_problem
from mellow.capture.http.transport import Response, SendHook
from mellow.capture.worker import run_steps
from mellow.dialects.conversation import Reply

if TYPE_CHECKING:
    import httpx

OnChunk = Callable[[Record, bytes], Awaitable[None]]

DEFAULT_TIMEOUT = 600
_CANCELLED = "Cancelled by the user."
_DOT_SEGMENT = re.compile(r"[^?]*/\.\.?(?:[/?]|$)")
_PHASES = {"connection.connect_tcp.complete": "connect", "connection.start_tls.complete": "TLS"}


@dataclass(frozen=True, slots=True)
class SendOptions:
    """The user's choices for sending a request."""

    timeout: float = DEFAULT_TIMEOUT
    """How many seconds the server may stay silent."""
    follow_redirects: bool = False
    check_certificate: bool = True


class Sent(NamedTuple):
    """The result of a request.

    Only the entry is masked. The rest is for the model or the next request, never for a screen.
    """

    entry: Entry
    body: bytes
    reply: Reply | None
    headers: Headers


class Sender:
    """Sends and records requests, with a pooled client for each server."""

    def __init__(self, capture: Capture, send_hook: SendHook | None = None) -> None:
        self.capture = capture
        self._send_hook = send_hook
        self._clients: dict[tuple[Origin, bool, bool], httpx.AsyncClient] = {}

    async def send(
        self,
        context: Context,
        request: Request,
        *,
        provider: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        check_certificate: bool = True,
        connect_anew: bool = False,
        kind: Kind | None = None,
        on_start: Callable[[Record], None] | None = None,
        on_chunk: OnChunk | None = None,
        on_text: OnText | None = None,
    ) -> Sent:
        """Sends a request with just the given headers, and follows no redirect.

        A failure of the network is not raised: it is in the record.
        """
        import httpx

        origin = origin_of(request.url)
        client = self.client_for(origin, check_certificate, connect_anew)
        exchange = await self.capture.exchange(context, request, provider=provider, kind=kind)
        exchange.on_text = on_text
        worker = self.capture.taps.worker
        headers: Headers = ()
        try:
            if on_start:
                on_start(exchange.record)
            fetch = partial(_fetch, client, exchange, timeout)
            held = self._send_hook(exchange, request, fetch) if self._send_hook else None
            async with held or fetch(request) as response:
                headers = response.headers
                await _read_response(response, exchange, on_chunk)
            await run_steps(exchange.finishing(worker))
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            await run_steps(exchange.finishing(worker, "broken", connection_problem(origin, error)))
        except asyncio.CancelledError:
            await run_steps(exchange.finishing(worker, "cancelled", _CANCELLED))
            raise
        finally:
            entry = exchange.finish("cancelled", _CANCELLED)
        return Sent(entry, exchange.response_body, exchange.reply, headers)

    def client_for(
        self, origin: Origin, check_certificate: bool = True, connect_anew: bool = False
    ) -> "httpx.AsyncClient":
        """The client for a server. What is sent on it directly is not recorded."""
        # Imported late: the dashboard's first frame should not wait for it.
        from mellow.capture.http.client import Client

        key = (origin, check_certificate, connect_anew)
        if key not in self._clients:
            self._clients[key] = Client(verify=check_certificate, connect_anew=connect_anew)
        return self._clients[key]

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()


@asynccontextmanager
async def _fetch(
    client: "httpx.AsyncClient", exchange: Exchange, timeout: float, request: Request
) -> AsyncIterator[Response]:
    import httpx

    async def trace(event: str, _: object) -> None:
        if event in _PHASES:
            exchange.end_phase(_PHASES[event])

    limits = httpx.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS))
    outgoing = httpx.Request(
        request.method,
        request.url,
        headers=[(n.encode(), v.encode("utf-8", "surrogateescape")) for n, v in request.headers],
        content=request.body or None,
        extensions={"timeout": limits.as_dict(), "trace": trace},
    )
    # httpx would resolve /a/../b, and a replay must send what was sent.
    target = target_of(request.url)
    if _DOT_SEGMENT.match(target):
        outgoing.extensions["target"] = quote(target, safe=string.punctuation).encode()
    response = await client.send(outgoing, stream=True)
    try:
        headers = response.extensions["headers_as_sent"]
        yield Response(response.status_code, headers, response.aiter_raw())
    finally:
        await response.aclose()


async def _read_response(response: Response, exchange: Exchange, on_chunk: OnChunk | None) -> None:
    """Feeds the response to the exchange. Times out if it stays open after its last event."""
    exchange.respond(response.status, response.headers)
    async with asyncio.timeout(None) as idle:
        async for chunk in response.chunks:
            exchange.feed(chunk)
            if on_chunk:
                await on_chunk(exchange.record, chunk)
            if exchange.has_ended:
                idle.reschedule(asyncio.get_running_loop().time() + IDLE_AFTER_END_SECONDS)
