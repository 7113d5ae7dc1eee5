"""Answers the program from the servers that it asked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from aiohttp import web

from mellow.base.addresses import Origin, origin_of, target_of
from mellow.base.records import Record, header
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.events.bus import Bus
from mellow.capture.exchange import Exchange, Request
from mellow.capture.http.rules import connection_problem
from mellow.capture.parent_run import SELF_RECORDED
from mellow.capture.providers.provider import Provider
from mellow.capture.request import RequestCopy
from mellow.capture.tap import Tap
from mellow.dialects.registry import CHAT_APIS
from mellow.ingest.server.relay import Relay
from mellow.ingest.server.tunnel import End, splice


def provider_of(call: Record, providers: Sequence[Provider]) -> str | None:
    """Of several at one address, the one whose API the call speaks."""
    if call.kind != "model" or not (url := call.url):
        return None
    path = target_of(url).partition("?")[0]

    def speaks(provider: Provider) -> bool:
        return provider.api in CHAT_APIS and path.endswith(CHAT_APIS[provider.api].path)

    found = max((one for one in providers if _serves(one, url)), key=speaks, default=None)
    return found.name if found else None


def _serves(provider: Provider, url: str) -> bool:
    own, asked = provider.origin, origin_of(url)
    is_there = own == asked or (own.is_local and asked.is_local and own.port == asked.port)
    return is_there and target_of(url).startswith(target_of(provider.url_for("/")))


@dataclass(frozen=True, slots=True)
class LiveResponder:
    capture: Capture
    context: Context
    relay: Relay
    providers: Sequence[Provider]

    def exchange(self, request: Request, copy: RequestCopy, began: int | None = None) -> Exchange:
        is_recorded = header(request.headers, SELF_RECORDED)
        # Nobody listens to a new bus.
        capture = Capture(Bus(), self.capture.masker) if is_recorded else self.capture
        exchange = capture.exchange_at_once(self.context, request, copy, began=began)
        provider = provider_of(exchange.record, self.providers)
        exchange.record = exchange.record._replace(provider=provider)
        return exchange

    async def answer(
        self, incoming: web.BaseRequest, request: Request, origin: Origin
    ) -> web.StreamResponse:
        tap = Tap(
            self.capture.taps,
            lambda began: self.exchange(request, self.capture.read(request), began),
        )
        onward = replace(
            request, headers=[one for one in request.headers if one[0] != SELF_RECORDED]
        )
        return await self.relay.forward(incoming, onward, origin, tap)

    async def carry(self, client: End, tunnel: Origin) -> None:
        exchange = await self.capture.exchange(self.context, connect_request(tunnel))
        try:
            server = await self.relay.pool.unparsed(tunnel)
            exchange.respond(200, ())
            exchange.finish()
        except (OSError, ValueError) as error:
            exchange.finish("broken", connection_problem(tunnel, error))
            return
        finally:
            exchange.finish("cancelled", self.relay.why_cancelled)
        try:
            await splice(client, server)
        finally:
            server.writer.close()


def connect_request(tunnel: Origin) -> Request:
    """What stands for a tunnel in the log."""
    return Request("CONNECT", f"{tunnel}/")
