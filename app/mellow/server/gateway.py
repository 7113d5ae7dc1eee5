"""The server's routes."""

import asyncio
import re
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

import orjson
from aiohttp import web

from mellow import __version__, settings
from mellow.addresses import is_loopback
from mellow.capture.capture import Capture
from mellow.capture.context import Context
from mellow.capture.exchange import Request
from mellow.capture.relaying import decode_headers, end_to_end
from mellow.capture.requests import RequestCopy
from mellow.capture.tap import Tap
from mellow.core import Core
from mellow.errors import UsageError
from mellow.events.bus import Bus
from mellow.records import Headers, Kind
from mellow.server.access import INTAKE, Presented, check_browser_rules, is_plainly_no_browser
from mellow.server.handling import Handling
from mellow.server.handover import KEY_HEADER, is_recorded_by_run, route_header
from mellow.server.keys import KeyRing
from mellow.server.refusal import Refusal
from mellow.server.relay import Relay
from mellow.server.replies import Health, anthropic_model_list, openai_model_list
from mellow.server.routing import address, api_of
from mellow.text import visible_json

if TYPE_CHECKING:
    from mellow.server.api.dispatch import Api

_GATEWAY = Context("gateway")
_API = Context("api")
_MODEL_LIST_SECONDS = 2
_RELAYED = re.compile(
    r"/(?:p|api|v1beta)/|/v1/(?!(?:agents|activity|events|identity|traces)(?:/|$))"
)
# An OpenTelemetry SDK posts these beside its spans. They must not be relayed to a provider.
_OTHER_SIGNALS = ("/v1/logs", "/v1/metrics")
_ONLY_TRACES = "Only traces are taken. Set OTEL_LOGS_EXPORTER and OTEL_METRICS_EXPORTER to none."
_UNREAD = RequestCopy(b"", "it was refused before its body was read")


class Gateway:
    def __init__(self, core: Core, relay: Relay, url: str) -> None:
        self._core, self._relay, self._url = core, relay, url
        self._keys = KeyRing(core.home)
        self._api: Api | None = None
        self._handling = Handling(core.capture, relay, _GATEWAY, "api")

    async def handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        return await self._handling.of(self._dispatch(incoming))

    async def wind_down(self, grace: float) -> None:
        await self._handling.wind_down(grace)

    async def _own_routes(self) -> "Api":
        # Not at the start, which should be quick, and not on the loop, which may be relaying.
        if self._api is None:
            module = await asyncio.to_thread(import_module, "mellow.server.api.dispatch")
            self._api = module.Api(self._core, self._keys, lambda: self._relay.why_cancelled)
        return self._api

    async def _dispatch(self, incoming: web.BaseRequest) -> web.StreamResponse:
        received = decode_headers(incoming.raw_headers)
        if not is_plainly_no_browser(incoming.headers):
            self._check_browser_rules(incoming, received)
        target = incoming.raw_path if incoming.raw_path.startswith("/") else "/*"
        presented = Presented.of(received, target)
        method, path = incoming.method, presented.target.partition("?")[0]
        is_a_look = method in ("GET", "HEAD")
        if path == "/health" and is_a_look:
            return _health()

        headers = end_to_end(presented.headers, "host", "expect", KEY_HEADER)
        request, copy = Request(method, self._url + presented.target, headers), _UNREAD
        is_relayed = _RELAYED.match(path)
        is_of_a_run = is_relayed and is_recorded_by_run(self._core.home, incoming.headers)
        # Nobody listens to a new bus.
        capture = Capture(Bus(), self._core.capture.masker) if is_of_a_run else self._core.capture
        try:
            caller = presented.caller(self._keys, is_local=is_loopback(incoming.remote or ""))
            caller.check_route(method, path)
            if path == "/" and is_a_look:
                return _health()  # The ollama command asks this before anything else.
            if path == "/v1/models" and is_a_look:
                return await self._list_models(api_of(path, headers))
            if (method, path) == INTAKE:
                return await self._take_spans(request, incoming)
            if method == "POST" and path in _OTHER_SIGNALS:
                raise Refusal(404, _ONLY_TRACES)
            api = None if is_relayed else await self._own_routes()
            route = api and api.route_for(method, path)
            request = await self._handling.with_body(request, incoming)
            if api and route:
                return await api.answer(route, incoming, request, caller)
            copy = self._core.capture.read(request)
            provider, outgoing = await address(self._core, request, presented, copy.model, caller)
        except (Refusal, UsageError) as error:
            refusal = error if isinstance(error, Refusal) else Refusal(503, str(error))
            await _record_refusal(capture, _GATEWAY if is_relayed else _API, request, copy, refusal)
            raise refusal from None
        opening = partial(capture.exchange_at_once, _GATEWAY, outgoing, copy, provider.name, None)
        added = route_header(provider) if is_of_a_run else ()
        tap = Tap(self._core.capture.taps, opening)
        return await self._relay.forward(incoming, outgoing, provider.origin, tap, added)

    async def _take_spans(self, request: Request, incoming: web.BaseRequest) -> web.Response:
        intake = await asyncio.to_thread(import_module, "mellow.server.intake")
        response: web.Response = await intake.take_spans(
            self._core, request.headers, lambda: self._handling.with_body(request, incoming)
        )
        return response

    def _check_browser_rules(self, incoming: web.BaseRequest, headers: Headers) -> None:
        own_address, port, *_ = incoming.get_extra_info("sockname", ("", 0))
        try:
            check_browser_rules(headers, self._core.settings.current().server, own_address, port)
        except Refusal as refusal:
            # Not a record: any web page could otherwise fill the disk.
            self._core.capture.notice(f"Refused a request. {refusal}", "warning")
            raise

    async def _list_models(self, api: settings.Api) -> web.Response:
        listings = await self._core.catalogue.listings(_MODEL_LIST_SECONDS)
        if api == "anthropic":
            return _json(anthropic_model_list(listings))
        return _json(openai_model_list(listings))


async def _record_refusal(
    capture: Capture, context: Context, request: Request, copy: RequestCopy, refusal: Refusal
) -> None:
    """So that "my request never arrived" has a row that says why."""
    kind: Kind = "model" if copy.dialect and copy.model else "api"
    refusal.record_in(await capture.exchange(context, request, copy=copy, kind=kind))


def _health() -> web.Response:
    return _json(Health("ok", __version__))


def _json(document: object) -> web.Response:
    body = visible_json(orjson.dumps(document).decode()).encode()
    return web.Response(body=body, content_type="application/json")
