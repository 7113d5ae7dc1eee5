"""Answers the program's requests from the real servers, and records them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from aiohttp import web

from mellow.base.addresses import Origin, origin_of, path_of, target_of
from mellow.base.records import Record, header
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.exchange import Exchange, Request
from mellow.capture.http.rules import connection_problem
from mellow.capture.parent_run import SELF_RECORDED
from mellow.capture.providers import Provider
from mellow.capture.request import RequestCopy
from mellow.dialects.registry import CHAT_APIS
from mellow.ingest.server.downstream import Incoming
from mellow.ingest.server.relay import Relay
from mellow.ingest.server.tunnel import StreamPair, splice


@dataclass(frozen=True, slots=True)
class LiveResponder:
    """Relays each request to the server that it names."""

    capture: Capture
    context: Context
    relay: Relay
    providers: Sequence[Provider]

    def exchange(self, request: Request, copy: RequestCopy, began: int | None = None) -> Exchange:
        """Start a request's record. It goes nowhere if the program, being Mellow, records it."""
        capture = self.capture
        if header(request.headers, SELF_RECORDED):
            capture = Capture.unrecorded(capture.caught_up_masker())
        exchange = capture.exchange_at_once(self.context, request, copy, began=began)
        provider = provider_of(exchange.record, self.providers)
        exchange.record = exchange.record._replace(provider=provider)
        return exchange

    async def answer(
        self, incoming: Incoming, request: Request, origin: Origin
    ) -> web.StreamResponse:
        tap = self.capture.tap(request, partial(self.exchange, request))
        outgoing = replace(
            request, headers=[one for one in request.headers if one[0] != SELF_RECORDED]
        )
        return await self.relay.forward(incoming, outgoing, origin, tap)

    async def handle_tunnel(self, client: StreamPair, tunnel: Origin) -> None:
        """Record that a tunnel was opened, and pass its bytes on unread."""
        request = connect_request(tunnel)
        await self.capture.wait_for_room()
        tap = self.capture.tap(request, partial(self.exchange, request))
        try:
            server = await self.relay.pool.open_tunnel(tunnel)
            tap.respond(200, ())
            tap.finish()
        except (OSError, ValueError) as error:
            tap.finish("broken", connection_problem(tunnel, error))
            return
        finally:
            tap.finish("cancelled", self.relay.why_cancelled)
        try:
            await splice(client, server)
        finally:
            server.writer.close()


def provider_of(call: Record, providers: Sequence[Provider]) -> str | None:
    """The name of the provider that a model call went to, if it is a known one.

    Of several at one address, it is the one whose API the call speaks.
    """
    url = call.url
    if call.kind != "model" or not url:
        return None
    path = path_of(url)

    def speaks(provider: Provider) -> bool:
        return provider.api in CHAT_APIS and path.endswith(CHAT_APIS[provider.api].path)

    found = max((one for one in providers if _serves(one, url)), key=speaks, default=None)
    return found.name if found else None


def _serves(provider: Provider, url: str) -> bool:
    """Whether the URL is under the provider's base URL. All names for loopback count as one."""
    own = provider.origin
    asked = origin_of(url)
    is_same_server = own == asked or (own.is_local and asked.is_local and own.port == asked.port)
    return is_same_server and target_of(url).startswith(target_of(provider.url_for("/")))


def connect_request(tunnel: Origin) -> Request:
    """The request that stands for a tunnel in the log."""
    return Request("CONNECT", f"{tunnel}/")
